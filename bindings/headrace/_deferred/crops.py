"""A Compose's random crop, and the flips after it. torchvision takes longer to draw their numbers
than C takes to resize, so C draws the same ones from torch's generator."""

import copy
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from headrace import _core
from headrace._compat.pillow import derive
from headrace._deferred import pillow
from headrace._ops import recipe, routine
from headrace._ops.steps import called_functions, is_stock_function

_FOLLOWERS = ("RandomHorizontalFlip", "RandomVerticalFlip")
_PACKAGE = "torchvision.transforms"
_METHODS = ("__call__", "forward", "get_params", "make_params", "transform")
_PATIENCE = 16  # calls without a change, after which it pays to study the steps
_TRIALS = 4


def _may_change_unseen(field: Any) -> bool:
    """As a tensor may, that schedules an augmentation from shared memory."""
    if isinstance(field, list | tuple):
        return any(map(_may_change_unseen, field))
    return isinstance(field, torch.Tensor | np.ndarray)


class _Run:
    """Some steps as they were at one moment. It does not hold the first, which is its key."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self.followers = list(steps[1:])
        self._fields = list(map(vars, steps))
        self._copies = [
            {
                name: copy.copy(one) if isinstance(one, list | dict) else one
                for name, one in own.items()
            }
            for own in self._fields
        ]
        self._owners: list[Any] = []
        self._names: list[str] = []
        self._functions: list[Any] = []
        self._shared = Image.MAX_IMAGE_PIXELS, called_functions()
        self._calls = 0
        self._routine: _core.Routine | None = None

    def is_current(self, followers: Sequence[Any]) -> bool:
        try:
            return (
                list(followers) == self.followers
                and self._fields == self._copies
                and list(map(getattr, self._owners, self._names)) == self._functions
                and self._shared == (Image.MAX_IMAGE_PIXELS, called_functions())
            )
        except (AttributeError, RuntimeError, ValueError):  # an array has no truth value
            return False

    def _study(self, steps: Sequence[Any]) -> None:
        for owner, name in itertools.product(map(type, steps), _METHODS):
            if hasattr(owner, name):
                self._owners.append(owner)
                self._names.append(name)
                self._functions.append(getattr(owner, name))
        prefix = recipe.split(*steps)
        is_plain = not any(
            _may_change_unseen(one)
            for own in self._fields
            for name, one in own.items()
            if not name.startswith("_")
        )
        if is_plain and not prefix.rest and all(map(is_stock_function, self._functions)):
            self._routine = _core.image_routine(prefix.recipe)
            with torch.random.fork_rng([]):
                if not all(self._agrees(steps, seed) for seed in range(_TRIALS)):
                    self._routine = None

    def _agrees(self, steps: Sequence[Any], seed: int) -> bool:
        """Another torchvision may draw in another way."""
        image = Image.frombytes("RGB", (83, 61), bytes(n * n % 251 for n in range(3 * 83)) * 61)
        torch.default_generator.manual_seed(seed)
        ours, state = self._draw(image), torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        for step in steps:
            image = step(image)
        return ours is None or (ours == image and torch.equal(state, torch.get_rng_state()))

    def _draw(self, image: Any) -> Any:
        core = self._routine and pillow.recorded(image, loads=False, least=1)
        drawn = core and self._routine and self._routine.draw(core.size, routine.torchs_state())
        if not (core and drawn):
            return None
        moves, draws = drawn
        routine.advance_torch(draws)
        for move in moves:
            core = core.then(move, (move.width, move.height))
        return derive(image, core)

    def apply(self, first: Any, image: Any) -> Any:
        self._calls += 1
        if self._calls == _PATIENCE:
            self._study([first, *self.followers])
        return self._draw(image)


_runs: weakref.WeakKeyDictionary[Any, _Run] = weakref.WeakKeyDictionary()


def _follows(step: Any) -> bool:
    return type(step).__name__ in _FOLLOWERS and type(step).__module__.startswith(_PACKAGE)


def crop(steps: Sequence[Any], place: int, image: Any) -> tuple[Any, int] | None:
    """For an RGB image and the crop at that place: the result, and the place after the steps that
    made it. None if they must be left to torchvision."""
    if threading.current_thread() is not threading.main_thread():
        return None
    first, run = steps[place], _runs.get(steps[place])
    if run is None or not run.is_current(steps[place + 1 : place + 1 + len(run.followers)]):
        run = _runs[first] = _Run([first, *itertools.takewhile(_follows, steps[place + 1 :])])
    result = run.apply(first, image)
    return None if result is None else (result, place + 1 + len(run.followers))

"""What has been recorded: a tree of moves, whose root is a JPEG or some pixels."""

import collections
import threading
import weakref
from collections.abc import Callable
from typing import Any

from PIL import Image

from headrace import _core

IN_C = ""  # among the causes for which an image is left to Pillow

Size = tuple[int, int]

_AS_JPEG = (0, 0)
_MOST_WAITING = 256  # small results that still keep their large sources


def _ignore(cause: str) -> None:
    pass


count: Callable[[str], None] = _ignore  # is told what has become of each image


class Work:
    """Its result never changes. Pixels are RGB, and a grey image has them three times over."""

    __slots__ = ("__weakref__", "depth", "kept_bytes", "recipe", "size", "uses")

    def __init__(self, size: Size, recipe: tuple[Any, ...], depth: int, kept_bytes: int) -> None:
        # One of (pixels,), (JPEG, its mode) and (parent, move). Any thread may replace it.
        self.recipe = recipe
        self.size, self.depth, self.kept_bytes, self.uses = size, depth, kept_bytes, 0

    @classmethod
    def of_jpeg(cls, data: bytes, mode: str, size: Size) -> "Work":
        return cls(size, (data, mode), 0, len(data))

    @classmethod
    def of_pixels(cls, pixels: bytes, size: Size) -> "Work":
        return cls(size, (pixels,), 0, len(pixels))

    def then(self, move: _core.Move, size: Size) -> "Work":
        if self.depth == _core.MAX_MOVES:
            self.pixels()
        work = Work(size, (self, move), self.depth + 1, self.kept_bytes)
        if 3 * size[0] * size[1] < self.kept_bytes:
            _waiting.append(weakref.ref(work))
            _make_oldest()
        return work

    def undecoded(self) -> tuple[bytes, str] | None:
        recipe = self.recipe
        return recipe if len(recipe) == 2 and type(recipe[0]) is bytes else None

    def pixels(self) -> bytes:
        """They are kept."""
        if len(recipe := self.recipe) == 1:
            return recipe[0]  # type: ignore[no-any-return]
        pixels: bytes = self._render()
        self.recipe, self.depth, self.kept_bytes = (pixels,), 0, len(pixels)
        return pixels

    def floats(
        self, mean: tuple[float, ...], deviation: tuple[float, ...], grey: bool = False
    ) -> Any:
        if self.uses:
            self.pixels()
        return self._render(mean, deviation, grey)

    def _render(self, *finish: Any) -> Any:
        """What an earlier result has also needed is made whole, and kept."""
        moves, work, is_first_use = [], self, not self.uses
        while type((recipe := work.recipe)[0]) is Work:
            work.uses += 1
            moves.append(recipe[1])
            work = recipe[0]
            if work.uses and work.depth:
                work.pixels()
        is_jpeg = len(recipe) == 2
        if is_jpeg and not work.uses and is_first_use:
            is_shared = _habit.begin(work)
            count(IN_C)
        else:
            is_shared = True
        work.uses += 1
        _habit.note(work)
        if is_jpeg and is_shared and work is not self:
            recipe, is_jpeg = (work.pixels(),), False
            work.uses -= 1
            _habit.note(work)
        moves.reverse()
        result = _core.render(recipe[0], _AS_JPEG if is_jpeg else work.size, moves, *finish)
        if result is None:  # the file is damaged, and Pillow makes of it what it can
            work.recipe = (
                decode_with_pillow(recipe[0], recipe[1], work.size).convert("RGB").tobytes(),
            )
            result = _core.render(work.recipe[0], work.size, moves, *finish)
        return result


def decode_with_pillow(data: bytes, mode: str, size: Size) -> Image.Image:
    return Image.frombytes(mode, size, data, "jpeg", mode, "")


class _Habit(threading.local):
    """Whether this thread made several results of its last JPEG, as for several crops."""

    def __init__(self) -> None:
        self._latest, self._is_shared = 0, False

    def begin(self, jpeg: Work) -> bool:
        was_shared, self._latest, self._is_shared = self._is_shared, id(jpeg), False
        return was_shared

    def note(self, root: Work) -> None:
        if id(root) == self._latest:
            self._is_shared = root.uses > 1


_habit = _Habit()
_waiting: collections.deque[weakref.ref[Work]] = collections.deque()


def _make_oldest() -> None:
    """A dataset may keep thumbnails, which must not keep their files."""
    try:
        while len(_waiting) > _MOST_WAITING:
            if (work := _waiting.popleft()()) is not None:
                work.pixels()
    except IndexError:  # another thread has been quicker
        pass

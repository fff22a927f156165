"""Whether a dataset's samples depend on which others their worker has made before."""

import dis
import functools
import inspect
import itertools
import types
from typing import Any

import torch
from torch.utils import data

from headrace._base.decision import Decision
from headrace._plan import changeable, randomness, trial
from headrace._plan.settings import Settings
from headrace._plan.walk import names, users_functions, within_reach

_MAKERS = {"Generator", "Random", "RandomState", "check_random_state", "default_rng", "spawn"}
_SEEDERS = {"get_worker_info", "manual_seed", "seed", "setRNGSeed"}
_ITERATORS: tuple[type, ...] = (itertools.cycle, type(iter([])), type(iter(range(0))))
_NEAREST = 200  # what is further away is some library's own affair


def _is_running(value: Any) -> bool:
    if type(value) is types.GeneratorType:
        return inspect.getgeneratorstate(value) != inspect.GEN_CLOSED
    return type(value) in _ITERATORS


def _unseedable(values: list[Any]) -> Any:
    near = values[:_NEAREST]
    found = [
        one for one in randomness.generators_among(values) if not randomness.can_be_seeded(one)
    ]
    found += [one for one in near if type(one) is torch.quasirandom.SobolEngine]
    if any("next" in names(function) for function in users_functions(near)):
        found += filter(_is_running, near)
    return next(iter(found), None)


@functools.lru_cache(4096)
def _assigns_now_and_then(code: types.CodeType) -> bool:
    """As in `if self.count % 10 == 0: self.size = ...`."""
    parts = list(dis.get_instructions(code))
    for place, part in enumerate(parts):
        if part.argrepr != "%" and part.opname != "BINARY_MODULO":
            continue
        branch = next((one for one in parts[place : place + 5] if "POP_JUMP" in one.opname), None)
        ahead = parts[place : place + 30] if branch is not None else []
        if any(one.opname == "STORE_ATTR" for one in ahead):
            return True
    return False


def _periodic(settings: Settings, values: list[Any]) -> types.FunctionType | None:
    """Where the default collation stacks, a failure shows it for certain."""
    functions = (
        [] if settings.collate_fn is data.default_collate else users_functions(values[:_NEAREST])
    )
    return next((one for one in functions if _assigns_now_and_then(one.__code__)), None)


def _suspicion(values: list[Any]) -> tuple[bool, bool]:
    """Whether the code makes generators; and whether it does that, or may seed one for later."""
    functions = users_functions(values)
    used = {name for function in functions for name in names(function)}
    makes = not _MAKERS.isdisjoint(used)
    return makes, makes or (
        not _SEEDERS.isdisjoint(used) and changeable.changes_anything(functions)
    )


def is_free_of_history(settings: Settings, values: list[Any]) -> Decision[bool]:
    """`values` are within reach of the dataset and of collate_fn."""
    if settings.keeps_state and not settings.whole_batches:
        return Decision(False, "the dataset keeps state from one sample of a batch to the next")
    if (odd := _unseedable(values)) is not None:
        why = f"the dataset holds a {type(odd).__name__} that cannot be seeded for each sample"
        return Decision(False, why)
    if (function := _periodic(settings, values)) is not None:
        return Decision(
            False, f"{function.__qualname__} may keep a choice for the samples that follow"
        )
    makes, is_suspect = _suspicion(values)
    if not is_suspect:
        return Decision(True)
    if changeable.shares_memory(values):  # a trial might use up what the workers should get
        return Decision(not makes, "the dataset makes generators, and cannot be tried beforehand")
    with_collation = _suspicion(within_reach(settings.collate_fn))[1]
    return Decision(
        trial.samples_repeat(settings, with_collation, makes),
        "a sample did not come out the same when it was made again with the same seeds",
    )

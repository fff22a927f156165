"""Lightning offers a loader no hook, so the loader looks at who is calling it."""

import functools
import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from headrace._compat.probe import Probe, find

_LOOP, _FETCHERS = "loops.fit_loop", "loops.fetchers"

PROBES = {
    package: Probe(
        "a run that resumes from a checkpoint starts its epoch afresh, as with torch's loader",
        {
            f"{package}.{_LOOP}": "_FitLoop.on_save_checkpoint "
            "_FitLoop._load_combined_loader_states self._data_fetcher",
            f"{package}.{_FETCHERS}": "_PrefetchDataFetcher.__iter__ _PrefetchDataFetcher.__next__ "
            "self.batches",
        },
    )
    for package in ("lightning.pytorch", "pytorch_lightning")
}


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _imported() -> list[str]:
    return [package for package in PROBES if package in sys.modules]


@functools.cache
def _code(module: str, method: str) -> object:
    return getattr(inspect.unwrap(find(module, method) or object), "__code__", None)


def _caller(module: str, *methods: str) -> Any:
    """The object of which one of the methods is on the stack, or None."""
    codes = [_code(f"{package}.{module}", method) for package in _imported() for method in methods]
    found = (frame for frame in _frames() if any(frame.f_code is code for code in codes))
    return next((frame.f_locals.get("self") for frame in found), None) if codes else None


def is_unknown_caller() -> bool:
    """Whether Lightning's loop is calling, in a version whose purposes cannot be told."""
    for package in _imported():
        if PROBES[package].problem and any(
            str(frame.f_globals.get("__name__")).startswith(f"{package}.loops.")
            for frame in _frames()
        ):
            return not PROBES[package].passes()
    return False


def saving_trainer() -> Any:
    """The trainer that is writing a checkpoint, if one is the caller."""
    return getattr(_caller(_LOOP, "_FitLoop.on_save_checkpoint"), "trainer", None)


def is_loading() -> bool:
    return _caller(_LOOP, "_FitLoop._load_combined_loader_states") is not None


def prefetched_loaders() -> list[Any]:
    """Those whose epochs the caller is beginning. It fetches one batch more than it has used, if
    any of them has no length."""
    fetcher = _caller(_FETCHERS, "_PrefetchDataFetcher.__iter__", "_PrefetchDataFetcher.__next__")
    return [] if fetcher is None else list(fetcher.combined_loader.flattened)


def holds_a_batch(trainer: Any) -> bool:
    return bool(getattr(trainer.fit_loop._data_fetcher, "batches", None))


def ends_epoch(trainer: Any) -> bool:
    """Lightning stops at its own count of batches, without waiting for StopIteration."""
    return bool(trainer.is_last_batch)

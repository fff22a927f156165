"""Lightning offers a loader no hook, so the loader looks at who is calling it."""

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
            f"{package}.{_FETCHERS}": "self.prefetch_batches self.batches",
        },
    )
    for package in ("lightning.pytorch", "pytorch_lightning")
}

_owners: dict[int, int] = {}  # in the order in which they were first saved after an exception


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _imported() -> list[str]:
    return [package for package in PROBES if package in sys.modules]


def _caller(module: str, method: str | None = None) -> Any:
    """The nearest object with a method on the stack that is from that module, and is that one."""
    for package in _imported():
        names = find(f"{package}.{module}", "__dict__")
        function = find(f"{package}.{module}", method) if method else None
        code = getattr(inspect.unwrap(function or object), "__code__", None)
        for frame in _frames():
            if frame.f_globals is names and (method is None or frame.f_code is code):
                return frame.f_locals.get("self")
    return None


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
    fetcher = _caller(_FETCHERS)
    return list(fetcher.combined_loader.flattened) if hasattr(fetcher, "prefetch_batches") else []


def name_after_exception(trainer: Any, owner: object) -> str | None:
    """None if every rank is saving. After an exception some may not be, and then it is a name for
    the owner's state at this step."""
    if not any(frame.f_code.co_name == "on_exception" for frame in _frames()):
        return None
    return f"{trainer.global_step}/{_owners.setdefault(id(owner), len(_owners))}"


def _is_within_step(trainer: Any) -> bool:
    progress = trainer.fit_loop.epoch_loop.batch_progress.current
    return bool(progress.ready > progress.processed)


def holds_a_batch(trainer: Any) -> bool:
    """One that it has fetched, and will want again after resuming."""
    return bool(getattr(trainer.fit_loop._data_fetcher, "batches", None)) or _is_within_step(
        trainer
    )


def ends_epoch(trainer: Any) -> bool:
    """Lightning stops at its own count of batches, without waiting for StopIteration."""
    return bool(trainer.is_last_batch) and not _is_within_step(trainer)

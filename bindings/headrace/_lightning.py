"""Checkpoints under Lightning, which asks every rank for its loader's state and writes only the
first rank's. It offers a loader no hook, so the loader looks at who is asking."""

import inspect
from typing import Any

import torch.distributed

from headrace import _checkpoint, _inspect, _randomness

_FRAMES_SEARCHED = 24


def _caller_in(module: str, method: str | None = None) -> Any:
    frame = inspect.currentframe()
    for _ in range(_FRAMES_SEARCHED):
        frame = frame.f_back if frame else None
        name = str(frame.f_globals.get("__name__")) if frame else ""
        if (
            frame
            and "lightning" in name
            and name.endswith(module)
            and method in (None, frame.f_code.co_name)
        ):
            return frame.f_locals.get("self")
    return None


def saving_trainer() -> Any:
    """The Lightning trainer that is writing a checkpoint, if one is the caller."""
    return getattr(_caller_in(".loops.fit_loop", "on_save_checkpoint"), "trainer", None)


def reads_ahead() -> bool:
    """Lightning fetches one batch more than it has used if any of its loaders has no length."""
    fetcher = _caller_in(".loops.fetchers")
    return hasattr(fetcher, "prefetch_batches") and any(
        _inspect.length(loader) is None for loader in fetcher.combined_loader.flattened
    )


def holds_a_batch(trainer: Any) -> bool:
    return bool(getattr(trainer.fit_loop._data_fetcher, "batches", None))


def is_loading() -> bool:
    return _caller_in(".loops.fit_loop", "_load_combined_loader_states") is not None


def ends_epoch(trainer: Any) -> bool:
    """Lightning stops at its own count of batches, without waiting for StopIteration."""
    return bool(trainer.is_last_batch)


def of_all_ranks(state: Any) -> list[Any]:
    states = [state] * _inspect.world_size()
    if len(states) > 1:
        torch.distributed.all_gather_object(states, state)
    return states


def gather(state: _checkpoint.State) -> _checkpoint.State:
    states = of_all_ranks({**state, "lightning": True})
    return _checkpoint.bundle(states) if len(states) > 1 else states[0]


def prepare_next_epoch(loader: Any, state: _checkpoint.State) -> None:
    """On resuming, Lightning makes its iterator before it calls set_epoch."""
    if state.get("lightning") and state["epoch"] and state["epoch"]["finished"]:
        starts = state["epoch"]["start"]["samplers"]
        epochs = [{"epoch": start["epoch"] + 1} if "epoch" in start else {} for start in starts]
        _randomness.load_samplers(loader, epochs)

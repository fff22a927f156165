"""Checkpoints under Lightning, which asks every rank for its loader's state and writes only the
first rank's. It offers a loader no hook, so the loader looks at who is asking."""

import inspect
from typing import Any

import torch.distributed

from headrace import _checkpoint, _inspect, _randomness

_FRAMES_SEARCHED = 8


def saving_trainer() -> Any:
    """The Lightning trainer that is writing a checkpoint, if one is the caller."""
    frame = inspect.currentframe()
    for _ in range(_FRAMES_SEARCHED):
        frame = frame.f_back if frame else None
        if (
            frame is not None
            and frame.f_code.co_name == "on_save_checkpoint"
            and frame.f_globals.get("__name__", "").endswith(".loops.fit_loop")
        ):
            return frame.f_locals["self"].trainer
    return None


def ends_epoch(trainer: Any) -> bool:
    """Lightning stops at its own count of batches, without waiting for StopIteration."""
    return bool(trainer.is_last_batch)


def gather(state: _checkpoint.State) -> _checkpoint.State:
    state = {**state, "lightning": True}
    if _inspect.world_size() == 1:
        return state
    states: list[Any] = [None] * _inspect.world_size()
    torch.distributed.all_gather_object(states, state)
    return _checkpoint.bundle(states)


def prepare_next_epoch(loader: Any, state: _checkpoint.State) -> None:
    """On resuming, Lightning makes its iterator before it calls set_epoch."""
    if state.get("lightning") and state["epoch"] and state["epoch"]["finished"]:
        starts = state["epoch"]["start"]["samplers"]
        epochs = [{"epoch": start["epoch"] + 1} if "epoch" in start else {} for start in starts]
        _randomness.load_samplers(loader, epochs)

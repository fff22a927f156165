"""States under Lightning, which asks every rank for its loader's and writes only the first's."""

from typing import Any

from headrace._base.ranks import of_all_ranks
from headrace._compat import lightning
from headrace._epoch import checkpoint, sampler_state
from headrace._epoch.state import LoaderState
from headrace._plan.settings import Settings


def save(settings: Settings, state: LoaderState, trainer: Any) -> checkpoint.State:
    ends, is_ahead = lightning.ends_epoch(trainer), lightning.holds_a_batch(trainer)
    own = state.loaded or checkpoint.save(settings, state.cursor, ends, is_ahead)
    states = of_all_ranks(
        {**own, "lightning": True}, lightning.name_after_exception(trainer, state)
    )
    return checkpoint.bundle(states) if len(states) > 1 else states[0]


def prepare_next_epoch(settings: Settings, loaded: checkpoint.State) -> None:
    """On resuming, Lightning makes its iterator before it calls set_epoch."""
    if loaded.get("lightning") and loaded["epoch"] and loaded["epoch"]["finished"]:
        starts = loaded["epoch"]["start"]["samplers"]
        epochs = [{"epoch": start["epoch"] + 1} if "epoch" in start else {} for start in starts]
        sampler_state.load_samplers(settings, epochs)

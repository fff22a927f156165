"""The format of DataLoader.state_dict(), and the checks on loading one."""

from collections.abc import Mapping
from typing import Any

from torch.utils import data

from headrace._base.arguments import length
from headrace._base.generators import export_globals, save_globals
from headrace._base.ranks import world_size
from headrace._compat.warning import warn
from headrace._epoch.cursor import Cursor
from headrace._epoch.sampler_state import load_samplers, save_samplers
from headrace._plan import samplers
from headrace._plan.decide import engine_for_dataset
from headrace._plan.decisions import Engine, Order
from headrace._plan.settings import Settings

FORMAT = "headrace loader state"
VERSION = 2

State = dict[str, Any]

_EPOCH_FIELDS = {
    "base_seed": int,
    "number": int,
    "finished": bool,
    "batches": int,
    "frontier": int,
    "missing": list,
    "checksum": int,
    "start": dict,
}


def _identity(settings: Settings) -> dict[str, Any]:
    """What must be the same for the state's positions to mean the same."""
    batches: Any = settings.batch_sampler
    return {
        "dataset": type(settings.dataset).__name__,
        "dataset length": length(settings.dataset),
        "batch size": getattr(batches, "batch_size", None),
        "drop_last": getattr(batches, "drop_last", False),
        "number of batches": None if settings.is_stream else length(settings.index_sampler),
    }


def _torch_workers(settings: Settings) -> int | None:
    """The worker count, where it decides what is delivered."""
    counts = settings.is_stream or engine_for_dataset(settings)[0].value is Engine.BOUND
    return int(settings.num_workers) if counts else None


def save(
    settings: Settings, cursor: Cursor | None, finished: bool = False, one_back: bool = False
) -> State:
    """With `finished`, the epoch counts as over even if batches are left. With `one_back`, the
    last batch counts as not delivered."""
    epoch = cursor and ((one_back and cursor.before_last) or cursor.save(finished, one_back))
    is_bound = cursor is not None and cursor.order is Order.TORCH and settings.num_workers > 0
    workers = int(settings.num_workers) if is_bound or settings.is_stream else None
    state = {
        "format": FORMAT,
        "version": VERSION,
        "identity": _identity(settings),
        "rank": samplers.own_rank(settings),
        "order": (cursor.order if cursor else Order.STRICT).value,
        "torch_workers": workers,
        "epoch": epoch,
        "samplers": save_samplers(settings),
    }
    if cursor is not None and cursor.is_of_job:
        state |= {"epoch": None, "job": epoch}
    if cursor is None and not settings.num_workers:
        state["globals"] = export_globals(save_globals())
    return state


def progress(state: State) -> State | None:
    """It has `batches` and `finished`, whether a daemon fed that epoch or not."""
    return state["epoch"] or state.get("job")


def as_loaded(settings: Settings, state: State | None) -> Settings:
    """With what it takes to go on as that state's run would have."""
    if not state or not (epoch := state["epoch"]):
        return settings
    goes_on = not epoch["finished"]
    return settings.replace(
        seeds_batches=goes_on and not epoch.get("by_sample"),
        has_first_seeds=(goes_on or settings.persistent_workers)
        and epoch.get("first_seeds", False),
        whole_batches=goes_on and epoch.get("whole_batches", False),
        keeps_state=epoch.get("keeps_state", False),
    )


def _without(fields: State, unwanted: str) -> State:
    return {name: value for name, value in fields.items() if name != unwanted}


def as_finished(state: State) -> State:
    """The global generators that it holds are not those of the epoch's end, so it loses them."""
    epoch = state["epoch"] and {**_without(state["epoch"], "globals"), "finished": True}
    job = {"job": {**state["job"], "finished": True}} if "job" in state else {}
    return {**_without(state, "globals"), "epoch": epoch, **job}


def before_iterating(settings: Settings, state: State) -> State:
    """Unless the state's epoch is to go on, puts the samplers where that epoch left them."""
    epoch = progress(state)
    if (
        epoch
        and not epoch["finished"]
        and epoch["batches"] == state["identity"]["number of batches"]
    ):
        # Nothing is left of it, and set_epoch shows that the program has gone on to the next.
        pairs = zip(save_samplers(settings), epoch.get("start", state)["samplers"], strict=False)
        if any(now.get("epoch", 0) > then.get("epoch", 0) for now, then in pairs):
            state = as_finished(state)
    if not state["epoch"] or state["epoch"]["finished"]:
        load_samplers(settings, state["samplers"], epochs=False)
    return state


def bundle(states: list[State | None]) -> State:
    """Every rank's state in one, for a framework that writes only the first rank's."""
    return {"format": FORMAT, "version": VERSION, "ranks": states}


def _check_format(state: object) -> None:
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise ValueError("this is not a state from headrace.DataLoader.state_dict()")
    if state.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"the loader state has version {state.get('version')!r}, and this Headrace reads "
            f"versions up to {VERSION}; upgrade Headrace"
        )


def _check_fields(fields: object, kinds: Mapping[str, Any]) -> None:
    for name, kind in kinds.items():
        if not isinstance(fields, Mapping) or not isinstance(fields.get(name, ...), kind):
            raise ValueError(
                f"the loader state is damaged: {name!r} is missing or of the wrong type"
            )


def _from_version_1(state: State) -> State:
    """A stream's state was taken after every batch, and was not loaded once its epoch was over."""
    epoch = state["epoch"] and {**state["epoch"], "first_seeds": True}
    if epoch and epoch["finished"]:
        epoch.pop("dataset", None)
    if epoch and "workers" in epoch:
        kept = ["globals"] if epoch["finished"] else ["globals", "dataset", "ended"]
        epoch["workers"] = [
            {name: one[name] for name in kept if name in one}
            | {"again": [0 if epoch["finished"] or "dataset" in one else one["batches"]]}
            | {"errors": one["batches"]}
            for one in epoch["workers"]
        ]
    return {**state, "version": VERSION, "epoch": epoch}


def _is_for_any_rank(settings: Settings, state: State) -> bool:
    """Positions in a DistributedSampler's own order mean the same on every rank."""
    epoch = state["epoch"]
    return epoch is None or (
        state["order"] in (Order.STRICT.value, Order.TORCH.value)
        and not epoch["missing"]
        and "workers" not in epoch
        and type(samplers.key_sampler(settings)) is data.DistributedSampler
    )


def _as_far_as(settings: Settings, state: State) -> State:
    """For a rank whose own state is lost: as many of its sampler's batches as that one has had."""
    epoch, size = state["epoch"], state["identity"]["batch size"]
    if not epoch or epoch["finished"]:
        return {**state, "epoch": epoch and {name: epoch[name] for name in _EPOCH_FIELDS}}
    if settings.is_stream or "workers" in epoch or (settings.batched and not size):
        raise ValueError(f"the loader state is only that of rank {state['rank']}")
    if state["order"] not in (Order.STRICT.value, Order.TORCH.value):
        warn(
            f"there is only the loader state of rank {state['rank']}, so this rank skips as many "
            "of its sampler's batches; if it had moved samples, some are repeated or left out"
        )
    place = {"frontier": epoch["batches"] * (size or 1), "missing": []}
    return {**state, "epoch": _without(epoch, "lead") | place}


def accept(settings: Settings, given: Mapping[str, Any], any_rank: bool = False) -> State:
    """This rank's state, checked against the loader. With `any_rank`, another rank's will do."""
    _check_format(given)
    rank = samplers.own_rank(settings)
    if "ranks" in given:
        ranks, world = len(given["ranks"]), world_size()
        if ranks != world:
            raise ValueError(f"the loader state is of {ranks} ranks, and this job has {world}")
        given, any_rank = given["ranks"][rank] or given["ranks"][0], True
    state = dict(given)
    optional = type(None)
    _check_fields(state, {"identity": dict, "rank": int, "order": str, "samplers": list})
    _check_fields(state, {"epoch": (dict, optional), "torch_workers": (int, optional)})
    if state["epoch"] is not None:
        _check_fields(state["epoch"], _EPOCH_FIELDS)
    if "job" in state:
        _check_fields(state["job"], {"number": int, "batches": int, "finished": bool})
    if state.get("version") == 1:
        state = _from_version_1(state)
    for name, ours in _identity(settings).items():
        if (theirs := state["identity"].get(name)) != ours:
            raise ValueError(
                f"the loader state is from another loader: its {name} was {theirs!r}, "
                f"and this one's is {ours!r}"
            )
    if state["rank"] != rank and any_rank:
        state = _as_far_as(settings, state)
    elif state["rank"] != rank and not _is_for_any_rank(settings, state):
        raise ValueError(
            f"the loader state belongs to rank {state['rank']}, and this is rank {rank}; "
            "save and load each rank's own"
        )
    if state["rank"] != rank:  # each rank has its own
        state = _without(state, "globals")
        state["epoch"] = state["epoch"] and _without(state["epoch"], "globals")
    epoch = state["epoch"]
    if epoch and state["torch_workers"] != _torch_workers(as_loaded(settings, state)):
        if not epoch["finished"]:
            raise ValueError(
                'an epoch in "torch" order, or of an IterableDataset, resumes only in that order '
                f"with the same num_workers; the state's was {state['torch_workers']!r}"
            )
        state["epoch"] = {
            name: epoch[name] for name in (*_EPOCH_FIELDS, "keeps_state") if name in epoch
        }
    return state

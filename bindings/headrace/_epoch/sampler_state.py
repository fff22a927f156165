"""Saving and restoring what decides a sampler's keys."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

from headrace._base.arguments import is_stateful
from headrace._base.generators import (
    Snapshot,
    export_globals,
    globals_preserved,
    import_globals,
    save_globals,
)
from headrace._plan import samplers
from headrace._plan.settings import Settings


def _owners(settings: Settings) -> list[Any]:
    return [settings, *samplers.chain(settings)]


def save_samplers(settings: Settings) -> list[Snapshot]:
    """The loader's generator, and the generator, epoch and state of each sampler in its chain."""
    snapshots = []
    for owner in _owners(settings):
        snapshot: Snapshot = {}
        if isinstance(getattr(owner, "generator", None), torch.Generator):
            snapshot["generator"] = owner.generator.get_state()
        if is_stateful(owner):
            snapshot["state"] = copy.deepcopy(owner.state_dict())
        if hasattr(owner, "set_epoch") and type(getattr(owner, "epoch", None)) is int:
            snapshot["epoch"] = owner.epoch
        snapshots.append(snapshot)
    return snapshots


def load_samplers(settings: Settings, snapshots: list[Snapshot], epochs: bool = True) -> None:
    for owner, snapshot in zip(_owners(settings), snapshots, strict=False):
        if epochs and "epoch" in snapshot and hasattr(owner, "set_epoch"):
            owner.set_epoch(snapshot["epoch"])
        if "state" in snapshot and is_stateful(owner):
            owner.load_state_dict(copy.deepcopy(snapshot["state"]))
        if "generator" in snapshot and getattr(owner, "generator", None) is not None:
            owner.generator.set_state(snapshot["generator"].cpu())


def save_start(settings: Settings) -> Snapshot:
    """What the sampler is about to draw from."""
    stock = samplers.is_stock(samplers.key_sampler(settings))
    return {
        "globals": {"torch": torch.get_rng_state()} if stock else export_globals(save_globals()),
        "samplers": save_samplers(settings),
    }


def load_start(settings: Settings, start: Snapshot) -> None:
    import_globals(start["globals"])
    load_samplers(settings, start["samplers"])


@contextlib.contextmanager
def generators_preserved(settings: Settings) -> Iterator[None]:
    """The global ones, and the loader's."""
    own = settings.generator
    before = None if own is None else own.get_state()
    with globals_preserved():
        yield
    if own is not None and before is not None:
        own.set_state(before)


@contextlib.contextmanager
def back_at(settings: Settings, start: Snapshot) -> Iterator[None]:
    """Within this, the sampler draws as it did then. The caller's random state is not touched."""
    with globals_preserved():
        load_start(settings, start)
        yield

"""Saving and restoring what decides a sampler's keys, in forms that a weights-only load accepts."""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headrace import _inspect

Snapshot = dict[str, Any]


def seed_globals(seed: int) -> None:
    random.seed(seed)
    # NumPy and torch run the same generator on 32 bits of seed, so each gets its own half.
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)


def save_globals() -> tuple[Any, ...]:
    """The three global generators, in a form that is quick to take and to pickle."""
    return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()


def load_globals(saved: tuple[Any, ...]) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])
    torch.set_rng_state(torch.from_numpy(saved[2]))


def _pack(words: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(words, np.uint32).view(np.int32))


def _unpack(words: torch.Tensor) -> Any:
    return words.cpu().numpy().view(np.uint32)


def export_globals(saved: tuple[Any, ...]) -> Snapshot:
    (version, words, gauss), (name, keys, *rest), torch_state = saved
    return {
        "python": [version, _pack(words), gauss],
        "numpy": [name, _pack(keys), *rest],
        "torch": torch.from_numpy(torch_state),
    }


def import_globals(exported: Snapshot) -> None:
    """Generators that the snapshot leaves out stay as they are."""
    if "python" in exported:
        version, words, gauss = exported["python"]
        random.setstate((version, tuple(_unpack(words).tolist()), gauss))
        name, keys, *rest = exported["numpy"]
        np.random.set_state((name, _unpack(keys), *rest))
    torch.set_rng_state(exported["torch"].cpu())


@contextlib.contextmanager
def globals_preserved() -> Iterator[None]:
    saved = save_globals()
    try:
        yield
    finally:
        load_globals(saved)


def is_stateful(value: object) -> bool:
    return all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict"))


def has_own_state(dataset: object) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset) and is_stateful(dataset)


def unpin_state(dataset: object) -> None:
    """Once it has resumed. A Hugging Face stream would start every later epoch there too."""
    if hasattr(dataset, "_starting_state_dict"):
        dataset._starting_state_dict = None


def save_samplers(loader: Any) -> list[Snapshot]:
    """The loader's generator, and the generator, epoch and state of each sampler in its chain."""
    snapshots = []
    for owner in (loader, *_inspect.sampler_chain(loader)):
        snapshot: Snapshot = {}
        if isinstance(getattr(owner, "generator", None), torch.Generator):
            snapshot["generator"] = owner.generator.get_state()
        if owner is not loader and is_stateful(owner):
            snapshot["state"] = copy.deepcopy(owner.state_dict())
        if hasattr(owner, "set_epoch") and type(getattr(owner, "epoch", None)) is int:
            snapshot["epoch"] = owner.epoch
        snapshots.append(snapshot)
    return snapshots


def load_samplers(loader: Any, snapshots: list[Snapshot], epochs: bool = True) -> None:
    for owner, snapshot in zip((loader, *_inspect.sampler_chain(loader)), snapshots, strict=False):
        if epochs and "epoch" in snapshot and hasattr(owner, "set_epoch"):
            owner.set_epoch(snapshot["epoch"])
        if "state" in snapshot and is_stateful(owner):
            owner.load_state_dict(copy.deepcopy(snapshot["state"]))
        if "generator" in snapshot and getattr(owner, "generator", None) is not None:
            owner.generator.set_state(snapshot["generator"].cpu())


def save_start(loader: Any) -> Snapshot:
    """What the sampler is about to draw from."""
    stock = _inspect.is_stock(_inspect.key_sampler(loader))
    return {
        "globals": {"torch": torch.get_rng_state()} if stock else export_globals(save_globals()),
        "samplers": save_samplers(loader),
    }


@contextlib.contextmanager
def back_at(loader: Any, start: Snapshot) -> Iterator[None]:
    """Within this, the sampler draws as it did then. The caller's random state is not touched."""
    with globals_preserved():
        import_globals(start["globals"])
        load_samplers(loader, start["samplers"])
        yield

"""From a user's loader to a dataset of the daemon."""

import functools
import hashlib
import itertools
import sys
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import data

from headrace import _core, _inspect, _target
from headrace._daemon.servants import BatchServant, SampleServant
from headrace._loader import ON_ERROR, DataLoader
from headrace._plan import make_plan
from headrace._randomness import seed_globals
from headrace._session import Session
from headrace._transport import describe_key

NO_KEYS = (0, b"", b"", b"")
# A sampler with a generator of its own may not draw an epoch twice, and a job may ask twice.
_EPOCHS_KEPT = 3
_LARGEST_NUMBER = 2**62
_FOR_ONE_TRAINER = ("device", "profile", "record", "replay", "remote")


def _digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest(), "little")


def _pack(keys: Sequence[Any]) -> tuple[int, bytes, bytes, bytes]:
    """The fields of an hr_key_list."""
    if isinstance(keys, range) and keys == range(len(keys)):
        return len(keys), b"", b"", b""
    if all(type(key) is int and 0 <= key < 2**63 for key in keys):
        return len(keys), array("q", keys).tobytes(), b"", b""
    numbers, names = zip(*map(describe_key, keys), strict=True)
    ends = array("Q", itertools.accumulate(map(len, names)))
    return len(keys), array("q", numbers).tobytes(), ends.tobytes(), b"".join(names)


def _fetches_samples(loader: DataLoader[Any]) -> bool:
    """Whether a __getitems__, if there is one, is known to give a list of samples."""
    dataset = loader.dataset
    while type(dataset) is data.Subset:
        dataset = dataset.dataset
    return (
        not _inspect.fetches_batches(dataset)
        or loader.collate_fn is data.default_collate
        or type(dataset) is getattr(sys.modules.get("datasets"), "Dataset", None)
    )


def _fixed_keys(loader: DataLoader[Any], sampler: Any) -> Sequence[Any] | None:
    """The keys of every epoch, if the sampler does no more than to shuffle them."""
    kind = type(sampler)
    if kind in (list, tuple, range):
        return sampler  # type: ignore[no-any-return]
    if kind is data.SequentialSampler:
        return range(len(sampler))
    if _inspect.has_generator(loader):
        return None
    if kind is data.RandomSampler and not sampler.replacement:
        return range(len(sampler)) if len(sampler) == len(sampler.data_source) else None
    return list(sampler.indices) if kind is data.SubsetRandomSampler else None


def _checked(given: object) -> DataLoader[Any]:
    loader = _target.as_headrace(given)
    if isinstance(loader.dataset, data.IterableDataset | data.MapDataPipe):
        raise ValueError("an IterableDataset or a DataPipe has no keys by which to share it")
    if getattr(_inspect.key_sampler(loader), "num_replicas", 1) > 1:
        raise ValueError("its sampler draws only one rank's shard; jobs take their own shards")
    for name in _FOR_ONE_TRAINER:
        if getattr(loader, name) is not None:
            raise ValueError(f"{name}= is for one trainer's loader, not for one that is served")
    return loader


class Offer:
    def __init__(self, given: object, workers: int, seed: int) -> None:
        self._loader = loader = _checked(given)
        loader._profiled = False
        self._seed, self._on_error = seed, ON_ERROR.index(loader.on_error)
        self._whole = not (
            type(loader.batch_sampler) is data.BatchSampler and _fetches_samples(loader)
        )
        if self._whole and self._on_error:
            raise ValueError("its batches are made whole, so on_error can only be 'raise'")
        loader.num_workers, loader.on_error = workers, "raise"  # the daemon applies it for each job
        loader.order = "strict" if loader.order == "torch" else loader.order
        self._sampler = loader._index_sampler if self._whole else _inspect.key_sampler(loader)
        generators = (getattr(part, "generator", None) for part in _inspect.sampler_chain(loader))
        self._generators = [
            (one, one.initial_seed()) for one in generators if isinstance(one, torch.Generator)
        ]
        self.draw = functools.lru_cache(_EPOCHS_KEPT)(self._draw)
        self._plan, self._job = make_plan(loader)
        if self._whole and self._job is not None:
            self._plan, self._job = replace(self._plan, _process_reason="batches are whole"), None
        servant = BatchServant if self._whole else SampleServant
        self.session = Session(loader, self._plan, seed >> 1, None, None, servant)

    def _draw(self, epoch: int) -> tuple[int, bytes, bytes, bytes]:
        """By the seed and the epoch alone, so that a job can go on after a restart."""
        seed_globals(_digest(self._seed, epoch))
        for generator, first in self._generators:
            generator.manual_seed(_digest(self._seed, epoch, first))
        for part in _inspect.sampler_chain(self._loader):
            if callable(getattr(part, "set_epoch", None)):
                part.set_epoch(epoch - 1)
        listed = self._whole and self._loader.batch_sampler is not None
        return _pack([list(key) if listed else key for key in self._sampler])

    def add_to(self, daemon: _core.Daemon, name: str, weight: float) -> None:
        loader, sampler = self._loader, self._sampler
        fixed = _fixed_keys(loader, sampler)
        shuffles = _inspect.only_shuffles(sampler)
        interchangeable = fixed is not None or getattr(sampler, "replacement", False)
        batches = loader.batch_sampler
        size = getattr(batches, "batch_size", None)
        daemon.add(
            name=name,
            runtime=self.session.start(loader, self._job),
            keys=self.draw(1) if fixed is None else _pack(fixed),
            drawn=fixed is None,
            shuffled=fixed is not None and shuffles,
            free_order=shuffles and interchangeable and self._plan.order == "samples",
            whole=self._whole,
            collate=self._plan._python_collation,
            drop_last=bool(getattr(batches, "drop_last", False)),
            batch_size=size if isinstance(size, int) else 1,
            on_error=self._on_error,
            max_errors=min(loader.max_errors, _LARGEST_NUMBER),
            max_delay=min(loader.max_delay, _LARGEST_NUMBER),
            fingerprint=_digest(_inspect.identify(loader.dataset)),
            weight=weight,
        )

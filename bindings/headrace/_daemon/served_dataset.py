"""From a user's loader to a dataset of the daemon."""

import functools
import hashlib
import itertools
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import data

from headrace import _core
from headrace._base.arguments import length
from headrace._base.decision import Decision
from headrace._base.generators import seed_globals
from headrace._base.transport import describe_key
from headrace._daemon.drawer import Drawer
from headrace._daemon.worker_loops import BatchLoop, SampleLoop
from headrace._plan import datasets, descriptions, samplers
from headrace._plan.decide import decide, require_engine
from headrace._plan.decisions import Native, Order
from headrace._plan.options import NEEDING_KEYS
from headrace._plan.settings import Settings
from headrace._plan.trial import is_seen_to_be_random
from headrace._runtime.session import Session

# A sampler with a generator of its own may not draw an epoch twice, and a job may ask twice.
_EPOCHS_KEPT = 3
_LARGEST_NUMBER = 2**62


def _digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest(), "little")


def _pack(keys: Sequence[Any]) -> _core.KeyList:
    if isinstance(keys, range) and keys == range(len(keys)):
        return _core.KeyList(len(keys), b"", b"", b"")
    if all(type(key) is int and 0 <= key < 2**63 for key in keys):
        return _core.KeyList(len(keys), array("q", keys).tobytes(), b"", b"")
    numbers, names = zip(*map(describe_key, keys), strict=True)
    ends = array("Q", itertools.accumulate(map(len, names)))
    return _core.KeyList(len(keys), array("q", numbers).tobytes(), ends.tobytes(), b"".join(names))


def _fixed_keys(settings: Settings, sampler: Any) -> Sequence[Any] | None:
    """The keys of every epoch, if the sampler does no more than to shuffle them."""
    kind = type(sampler)
    if kind in (list, tuple, range):
        return sampler  # type: ignore[no-any-return]
    if kind is data.SequentialSampler:
        return range(len(sampler))
    if samplers.has_generator(settings):
        return None
    if kind is data.RandomSampler and not sampler.replacement:
        return range(len(sampler)) if len(sampler) == len(sampler.data_source) else None
    return list(sampler.indices) if kind is data.SubsetRandomSampler else None


def _check(settings: Settings) -> None:
    if isinstance(settings.dataset, data.IterableDataset | data.MapDataPipe):
        raise ValueError("an IterableDataset or a DataPipe has no keys by which to share it")
    if getattr(samplers.key_sampler(settings), "num_replicas", 1) > 1:
        raise ValueError("its sampler draws only one rank's shard; jobs take their own shards")
    for name in ("device", *NEEDING_KEYS):
        if getattr(settings.options, name) is not None:
            raise ValueError(f"{name}= is for one trainer's loader, not for one that is served")


class ServedDataset:
    def __init__(self, given: Settings, workers: int, seed: int, keep: bool) -> None:
        _check(given)
        self._seed, self._options, self._keep = seed, given.options, keep
        self._description = descriptions.description_of(given)
        self._whole = type(
            given.batch_sampler
        ) is not data.BatchSampler or descriptions.is_made_whole(given)
        if keep and is_seen_to_be_random(given, self._whole):
            raise ValueError("its samples are random, and --keep would give each epoch the same")
        self.drawer: Drawer | None = None
        if self._whole and given.options.tolerant:
            raise ValueError("its batches are made whole, so on_error can only be 'raise'")
        self._settings = settings = given.replace(
            num_workers=workers,
            on_error="raise",  # the daemon applies it for each job
            order="strict" if given.options.order == "torch" else given.options.order,
            profiled=False,
            is_served=True,
        )
        require_engine(settings, "serving")
        self._sampler = settings.index_sampler if self._whole else samplers.key_sampler(settings)
        generators = (getattr(part, "generator", None) for part in samplers.chain(settings))
        self._generators = [
            (one, one.initial_seed()) for one in generators if isinstance(one, torch.Generator)
        ]
        self._draws = functools.lru_cache(_EPOCHS_KEPT)(self._draw)
        decisions, self._native = decide(settings)
        if self._whole and self._native is not None:
            decisions = replace(decisions, native=Decision(Native.PROCESSES, "batches are whole"))
            self._native = None
        self._decisions = decisions
        loop = BatchLoop if self._whole else SampleLoop
        # Its seeds must be the same after a restart, whatever worker_init_fn does.
        self.session = Session(settings, decisions, seed >> 1, loop=loop, salts=[])

    def _draw(self, epoch: int) -> _core.KeyList:
        """By the seed and the epoch alone, so that a job can go on after a restart."""
        seed_globals(_digest(self._seed, epoch))
        for generator, first in self._generators:
            generator.manual_seed(_digest(self._seed, epoch, first))
        for part in samplers.chain(self._settings):
            if callable(getattr(part, "set_epoch", None)):
                part.set_epoch(epoch - 1)
        listed = self._whole and self._settings.batched
        return _pack([list(key) if listed else key for key in self._sampler])

    def add_to(self, daemon: _core.Daemon, name: str, weight: float) -> None:
        settings, sampler = self._settings, self._sampler
        history = _core.History(length(settings.dataset) or 0)
        fixed = _fixed_keys(settings, sampler)
        shuffles = samplers.only_shuffles(sampler)
        interchangeable = fixed is not None or getattr(sampler, "replacement", False)
        batches = settings.batch_sampler
        size = getattr(batches, "batch_size", None)
        is_free = bool(
            shuffles and interchangeable and self._decisions.order.value is Order.SAMPLES
        )
        runtime = self.session.start(history, self._native)
        keys = self._draws(1) if fixed is None else _pack(fixed)
        self.drawer = Drawer(self._draws, daemon) if fixed is None else None
        daemon.add(
            name=name,
            runtime=runtime,
            keys=keys,
            drawn=fixed is None,
            shuffled=fixed is not None and shuffles,
            free_order=is_free,
            whole=self._whole,
            collate=self._decisions.python_collation,
            drop_last=bool(getattr(batches, "drop_last", False)),
            batch_size=size if isinstance(size, int) else 1,
            on_error=_core.OnError[self._options.on_error.upper()],
            max_errors=min(self._options.max_errors, _LARGEST_NUMBER),
            max_delay=min(self._options.max_delay, _LARGEST_NUMBER),
            fingerprint=_digest(datasets.identify(settings.dataset)),
            weight=weight,
            keep=self._keep,
            alias=self._description.alias(is_free),
            description=str(self._description),
        )

    def close(self) -> None:
        if self.drawer is not None:
            self.drawer.close()
        self.session.resources.close()

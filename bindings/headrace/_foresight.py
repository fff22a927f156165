"""Guessing the next epoch's first batches, so that work on them can start before this one ends.

The guess is made with a copy of the sampler, so it leaves no trace in the user's generators. The
runtime uses only what the real sampler then draws, with the same seeds.
"""

from __future__ import annotations

import copy
import itertools
import multiprocessing
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import data

from headrace import _core
from headrace._changeable import why_it_may_change

if TYPE_CHECKING:
    from headrace._loader import DataLoader

_FORESEEABLE = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)
# A lead takes the whole epoch's keys into memory, and one batch's wait is nothing to such an epoch.
_MOST_KEYS = 1 << 20
_MOST_MISSES = 2


def obstacle(loader: DataLoader[Any]) -> str | None:
    """Why this loader does not work ahead, if it does not."""
    batches: Any = loader.batch_sampler
    if not loader.work_ahead:
        return "work_ahead=False"
    if not loader.persistent_workers:
        return "the workers are not persistent"
    if loader.replay is not None:
        return "the run is replayed"
    if type(batches) is not data.BatchSampler or type(batches.sampler) not in _FORESEEABLE:
        return "the sampler cannot be foreseen"
    if len(batches) * batches.batch_size > _MOST_KEYS:
        return "an epoch is too long to gain by it"
    context = loader.multiprocessing_context or multiprocessing
    method = context.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    roots = (loader.dataset, loader.collate_fn, loader.worker_init_fn)
    reason = why_it_may_change(*roots, pickled=method != "fork")
    return reason and f"the dataset may change, since {reason}"


class Foresight:
    def __init__(self, batches: Any, may_lead: bool, max_delay: int) -> None:
        self._batches = batches
        sampler = batches.sampler
        # Under any permutation the guessed keys are due sooner or later, so they can come first.
        permutes = (
            type(sampler) is data.RandomSampler
            and not sampler.replacement
            and len(sampler) == len(sampler.data_source)
        )
        self._most_lead = _core.most_lead(max_delay) if permutes and may_lead else 0
        # Whichever keys the next epoch drops, the guess is likely to hold some.
        self.loose = bool(
            self._most_lead and batches.drop_last and len(sampler) % batches.batch_size
        )
        self._guessed: list[list[int]] = []
        self._misses = 0
        self._epoch: int | None = None
        self._stride = 1

    def _next_sampler(self) -> Any:
        sampler = copy.copy(self._batches.sampler)
        if type(sampler) is data.DistributedSampler:
            sampler.set_epoch((self._epoch or 0) + self._stride)
        elif type(sampler) is data.RandomSampler:
            generator = torch.Generator()
            generator.set_state((sampler.generator or torch.default_generator).get_state())
            if sampler.generator is None:
                generator.manual_seed(
                    int(torch.empty((), dtype=torch.int64).random_(generator=generator))
                )
            sampler.generator = generator
        return sampler

    def guesses(self) -> Iterator[tuple[list[int], int]]:
        """Each batch and its number. The sampler must have ended its epoch."""
        if self._misses >= _MOST_MISSES:
            return
        batches = copy.copy(self._batches)
        batches.sampler = self._next_sampler()
        blind = self._most_lead and self._batches.sampler.generator is None
        for number, keys in enumerate(
            itertools.islice(batches, self._most_lead if blind else None)
        ):
            if len(self._guessed) <= self._most_lead:
                self._guessed.append(keys)
            yield keys, number

    def begin_epoch(self, first: list[int], begun: int) -> list[int]:
        """Given the sampler's real first batch, returns the keys to put before all others."""
        guessed, self._guessed = self._guessed, []
        epoch = getattr(self._batches.sampler, "epoch", None)
        if epoch is not None and self._epoch is not None:
            self._stride = epoch - self._epoch
        self._epoch = epoch
        if not guessed:
            return []
        if first == guessed[0]:
            self._misses = 0
            return []
        self._misses += not self._most_lead
        return list(itertools.chain(*guessed))[: min(begun, self._most_lead) * len(first)]

"""Guessing the next epoch's first batches, so that work on them can start before this one ends.

The guess is made with a copy of the sampler, so it leaves no trace in the user's generators. The
runtime uses only what the real sampler then draws, with the same seeds.
"""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from headrace import _core

_MOST_MISSES = 2


class NextEpochGuess:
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
            generator = (sampler.generator or torch.default_generator).clone_state()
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

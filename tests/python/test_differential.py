"""Generated programs, under torch's loader and under Headrace's. Where torch gives two runs, ranks
or epochs equal draws, so must Headrace, and likewise for different ones.

HEADRACE_PROGRAMS=500 pytest -k differential is its long form."""

import functools
import itertools
import os
import random
import time
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils import data

from headrace import DataLoader

COUNT = 18


def draws_of_globals():
    return [random.getrandbits(60), int(np.random.randint(2**60)), int(torch.randint(2**60, ()))]


class Plain(data.Dataset):
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return COUNT

    def draws(self):
        return []

    def __getitem__(self, key):
        time.sleep(os.urandom(1)[0] / 200_000)
        return [key, *draws_of_globals(), *self.draws()]


class OwnsFixed(Plain):
    def __init__(self, rank):
        self.python, self.old = random.Random(1), np.random.RandomState(2)
        self.steps = [{"new": np.random.default_rng(3)}, torch.Generator().manual_seed(4)]

    def draws(self):
        new, torchs = self.steps[0]["new"], self.steps[1]
        by_torch = int(torch.randint(2**60, (), generator=torchs))
        by_numpy = [int(self.old.randint(2**60)), int(new.integers(2**60))]
        return [self.python.getrandbits(60), *by_numpy, by_torch]


class OwnsByRank(Plain):
    def __init__(self, rank):
        self.generator = np.random.default_rng(rank)

    def draws(self):
        return [int(self.generator.integers(2**60))]


class OwnsBySeed(OwnsByRank):
    def __init__(self, rank):
        super().__init__(torch.initial_seed())


class OwnsLate(Plain):
    generator = None

    def draws(self):
        if self.generator is None:
            self.generator = random.Random(f"{self.rank} {data.get_worker_info().id}")
        return [self.generator.getrandbits(60)]


class FetchesBatches(OwnsByRank):
    def __getitems__(self, keys):
        return [self[key] for key in keys]


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def reseed_owned(rank, worker):
    info = data.get_worker_info()
    if isinstance(info.dataset, OwnsByRank):
        info.dataset.generator = np.random.default_rng(info.seed)


INITIALISERS = [
    None,
    lambda rank, worker: None,
    lambda rank, worker: np.random.seed(100 + worker),
    lambda rank, worker: seed_all(100 + worker),
    lambda rank, worker: seed_all(10 * rank + worker),
    lambda rank, worker: np.random.seed(torch.initial_seed() % 2**32),
    lambda rank, worker: seed_all((torch.initial_seed() + 10 * rank) % 2**32),
    reseed_owned,
]


class ByEpoch:
    """As timm's RepeatAugSampler, it may give every rank the same keys."""

    def __init__(self, offset):
        self.offset, self.epoch = offset, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return COUNT

    def __iter__(self):
        return iter(random.Random(self.epoch + self.offset).sample(range(COUNT), COUNT))


SAMPLERS = [
    lambda dataset, rank: data.SequentialSampler(dataset),
    lambda dataset, rank: data.RandomSampler(dataset),
    lambda dataset, rank: data.RandomSampler(dataset),
    lambda dataset, rank: data.RandomSampler(
        dataset, generator=torch.Generator().manual_seed(rank)
    ),
    lambda dataset, rank: data.DistributedSampler(dataset, 2, rank),
    lambda dataset, rank: data.DistributedSampler(dataset, 2, rank, shuffle=False),
    lambda dataset, rank: list(range(COUNT))[::-1],
    lambda dataset, rank: ByEpoch(0),
    lambda dataset, rank: ByEpoch(10 * rank),
]


def collate_with_draws(samples):
    drawn = draws_of_globals()
    return [[*sample, *drawn] for sample in samples]


@dataclass
class Program:
    dataset: type
    sampler: int
    initialiser: int
    collate_fn: object
    seeds_by_rank: bool
    reseeds_each_epoch: bool
    options: dict

    def run(self, kind, seed, rank):
        """For each epoch, each key's draws."""
        seed += 100 * rank * self.seeds_by_rank
        seed_all(seed)
        dataset, initialise = self.dataset(rank), INITIALISERS[self.initialiser]
        sampler = SAMPLERS[self.sampler](dataset, rank)
        loader = kind(
            dataset,
            sampler=sampler,
            collate_fn=self.collate_fn,
            worker_init_fn=initialise and functools.partial(initialise, rank),
            **self.options,
        )
        epochs = []
        for epoch in range(2):
            if self.reseeds_each_epoch:
                seed_all(seed)
            getattr(sampler, "set_epoch", int)(epoch)
            epochs.append({key: draws for batch in loader for key, *draws in batch})
        return epochs, draws_of_globals()


def generate(rng):
    collate_fn = rng.choice([list, list, collate_with_draws])
    options = {
        "batch_size": rng.choice([1, 3, 4]),
        "num_workers": rng.choice([1, 2]),
        "persistent_workers": rng.random() < 0.4,
    }
    dataset = rng.choice([Plain, OwnsFixed, OwnsByRank, OwnsBySeed, OwnsLate, FetchesBatches])
    if collate_fn is not list or dataset is FetchesBatches:  # they draw for the batch
        options["in_order"] = True
    choices = rng.randrange(len(SAMPLERS)), rng.randrange(len(INITIALISERS)), collate_fn
    return Program(dataset, *choices, rng.random() < 0.5, rng.random() < 0.3, options)


def equal_keys(first, second, column):
    return {
        key for key in first.keys() & second.keys() if first[key][column] == second[key][column]
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADRACE_PROGRAMS", "16"))))
def test_draws_are_related_as_under_torch(seed):
    program = generate(random.Random(seed))
    theirs, ours = {}, {}
    for run_seed, rank in [(0, 0), (0, 1), (1, 0)]:
        (expected, after), (actual, our_after) = (
            program.run(kind, run_seed, rank) for kind in (data.DataLoader, DataLoader)
        )
        assert our_after == after, program
        assert [epoch.keys() for epoch in actual] == [epoch.keys() for epoch in expected], program
        for epoch in range(2):
            theirs[run_seed, rank, epoch] = expected[epoch]
            ours[run_seed, rank, epoch] = actual[epoch]
    assert program.run(DataLoader, 0, 0)[0] == [ours[0, 0, 0], ours[0, 0, 1]], program
    columns = range(len(next(iter(theirs[0, 0, 0].values()))))
    for pair, column in itertools.product(itertools.combinations(theirs, 2), columns):
        common = theirs[pair[0]].keys() & theirs[pair[1]].keys()
        expected, actual = (
            equal_keys(one[pair[0]], one[pair[1]], column) for one in (theirs, ours)
        )
        # Where only some are equal, that is chance: a key has come to the same place.
        assert actual == common if expected == theirs[pair[0]].keys() else actual <= expected, (
            program,
            pair,
            column,
        )

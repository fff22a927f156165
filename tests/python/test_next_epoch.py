"""Work across the epoch boundary changes when samples are made, and nothing else."""

import dataclasses
import itertools
import multiprocessing
import os
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Computed, Keys, draw_randomness, eventually, flatten
from torch.utils import data

from headrace import DataLoader

pytestmark = pytest.mark.usefixtures("start_method")

COUNT = 50
SAMPLERS = {
    "sequential": dict,
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "replacement": lambda: {"sampler": data.RandomSampler(range(COUNT), True)},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(COUNT), 2, 1)},
}


class Logged(Keys):
    """It adds a byte to a file for each sample that is made."""

    def __init__(self, path):
        self.count, self.path = COUNT, path
        path.touch()

    def __getitem__(self, key):
        with self.path.open("a") as file:
            file.write(".")
        return draw_randomness(key)

    def made(self):
        return os.path.getsize(self.path)


def make(dataset, sampler="shuffle", **options):
    torch.manual_seed(0)
    options = {"num_workers": 2, "persistent_workers": True, "collate_fn": list, **options}
    return DataLoader(dataset, 4, **SAMPLERS[sampler](), **options)


def go_to(loader, epoch, validates):
    getattr(loader.sampler, "set_epoch", abs)(epoch)
    torch.rand(int(validates))


@settings(max_examples=35)
@given(
    sampler=st.sampled_from(list(SAMPLERS)),
    order=st.sampled_from(["samples", "batches", "strict"]),
    drop_last=st.booleans(),
    max_delay=st.sampled_from([0, 1, 6, 64]),
    epochs=st.lists(
        st.tuples(st.integers(0, 2), st.booleans(), st.sampled_from([None, None, 11])),
        min_size=3,
        max_size=4,
    ),
)
def test_every_epoch_is_what_it_would_have_been(sampler, order, drop_last, max_delay, epochs):
    def run(**options):
        loader = make(Computed(COUNT, draw_randomness), sampler, drop_last=drop_last, **options)
        results = []
        for epoch, validates, taken in epochs:
            go_to(loader, epoch, validates)
            batches = list(itertools.islice(loader, taken))
            results += [] if taken else [batches]
        return results, torch.rand(()).item()

    expected, expected_random = run(order="strict", work_ahead=False)
    results, random_after = run(order=order, max_delay=max_delay)
    assert random_after == expected_random
    if sampler == "generator" and any(taken for *_, taken in epochs):
        return  # how far an abandoned sampler was read shows in its generator, as under torch
    for batches, reference in zip(results, expected, strict=True):
        assert order != "strict" or batches == reference
        assert sorted(itertools.chain(*batches)) == sorted(itertools.chain(*reference))
        assert sorted(map(len, batches)) == sorted(map(len, reference))
        due = {sample[0]: number for number, batch in enumerate(reference) for sample in batch}
        assert all(
            number <= due[sample[0]] + max_delay
            for number, batch in enumerate(batches)
            for sample in batch
        )


@pytest.mark.parametrize(
    ("sampler", "order", "validates"),
    [
        *itertools.product(
            ["sequential", "generator", "distributed"], ["samples", "batches", "strict"], [True]
        ),
        ("shuffle", "samples", True),
        ("shuffle", "strict", False),
    ],
)
def test_the_next_epoch_is_begun_and_nothing_is_made_twice(tmp_path, sampler, order, validates):
    dataset = Logged(tmp_path / "made")
    # A window that holds the whole epoch, so that the count is known.
    loader = make(dataset, sampler, order=order, prefetch_factor=20)
    assert "starts before this one ends" in str(loader.plan())
    count = len(loader.sampler)
    for epoch in range(3):
        go_to(loader, epoch, validates)
        assert sum(map(len, loader)) == count
        eventually(lambda: dataset.made() >= (epoch + 2) * count)  # noqa: B023
    assert dataset.made() == 4 * count


class WithEpoch(Keys):
    def set_epoch(self, epoch):
        pass


SHARED = multiprocessing.Value("i")


class ThroughHelper(Keys):
    @property
    def size(self):
        return [SHARED.value for _ in range(2)]


class WithClassAttribute(Keys):
    epoch = SHARED


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


def holding(value):
    dataset = Keys(COUNT)
    dataset.transform = {"steps": [value]}
    return dataset


class Rows(list):
    def __init__(self, scale):
        super().__init__(range(COUNT))
        self.scale = scale


def closing_over(value):
    return Computed(COUNT, lambda key: value.value)


@pytest.mark.parametrize(
    ("dataset", "options", "reason"),
    [
        (data.Subset(WithEpoch(COUNT), range(9)), {}, "WithEpoch has set_epoch"),
        (holding(torch.zeros(1).share_memory_()), {}, "Tensor in shared memory"),
        (holding(np.frombuffer(multiprocessing.RawArray("d", 2))), {}, "in shared memory"),
        (closing_over(multiprocessing.Value("i")), {}, "Synchronized in shared memory"),
        (ThroughHelper(COUNT), {}, "in shared memory"),
        (WithClassAttribute(COUNT), {}, "in shared memory"),
        (Rows(SHARED), {}, "in shared memory"),
        (holding(Slotted(SHARED)), {}, "in shared memory"),
        (Keys(COUNT), {"worker_init_fn": lambda _: SHARED}, "in shared memory"),
        (holding(torch.zeros(1)), {"multiprocessing_context": "spawn"}, "Tensor in shared memory"),
        (Keys(COUNT), {"work_ahead": False}, "work_ahead=False"),
        (Keys(COUNT), {"persistent_workers": False}, "not persistent"),
    ],
)
def test_it_is_off_where_the_dataset_may_change(dataset, options, reason):
    assert reason in str(make(dataset, **options).plan())


@pytest.mark.forked_only
def test_a_change_in_shared_memory_reaches_the_whole_next_epoch():
    value = multiprocessing.Value("i")
    loader = make(closing_over(value))
    for value.value in range(3):
        assert flatten(loader) == [value.value] * COUNT


def into_second_epoch(loader, dataset):
    list(loader)
    eventually(lambda: dataset.made() > COUNT + 8)
    torch.rand(1)
    return iter(loader)


@pytest.mark.parametrize("drop_last", [False, True])
def test_an_epoch_that_early_work_leads_is_resumed_and_replayed(tmp_path, drop_last):
    dataset, log = Logged(tmp_path / "made"), tmp_path / "log"
    loader = make(dataset, drop_last=drop_last, record=log)
    iterator = into_second_epoch(loader, dataset)
    run = [(batch, loader.state_dict()) for batch in iterator]
    batches = [batch for batch, _ in run]
    assert len(run[0][1]["epoch"]["lead"]) > 8
    assert loader.stats().mean_shift > 0
    for cut, workers in ((0, 1), (4, 3), (7, 0)):
        resumed = make(dataset, drop_last=drop_last, num_workers=workers, persistent_workers=False)
        resumed.load_state_dict(run[cut][1])
        rest, expected = (sorted(itertools.chain(*part)) for part in (resumed, batches[cut + 1 :]))
        assert rest == expected if workers else [s[0] for s in rest] == [s[0] for s in expected]
    replayed = make(dataset, drop_last=drop_last, replay=log)
    assert list(into_second_epoch(replayed, dataset)) == batches


def test_samples_that_are_seeded_by_batch_stay_in_their_batch(tmp_path):
    class Batched(Logged):
        def __getitems__(self, keys):
            return [self[key] for key in keys]

    dataset = Batched(tmp_path / "made")
    runs = [
        sorted(into_second_epoch(make(dataset, work_ahead=on), dataset)) for on in (True, False)
    ]
    assert runs[0] == runs[1]


def test_a_failure_in_early_work_belongs_to_its_own_epoch():
    dataset = Computed(COUNT, lambda key: 1 // key + random.random())
    loader = make(dataset, "sequential", on_error="skip", max_errors=1)
    for _ in range(3):
        assert sum(map(len, loader)) == COUNT - 1
        assert [failure.key for failure in loader.errors] == [0]

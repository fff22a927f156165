"""What is delivered when: exactly once, within max_delay, and past a sample that is held."""

import ctypes
import itertools
import logging
import os
import threading
import time

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Computed, Gate, Keys, eventually, flatten
from torch.utils import data

from headrace import DataLoader

pytestmark = pytest.mark.usefixtures("start_method")


def take(iterator, count):
    return [[int(key) for key in next(iterator)] for _ in range(count)]


@settings(max_examples=30)
@given(
    keys=st.lists(st.integers(0, 40), max_size=90),
    batch_size=st.integers(1, 9),
    drop_last=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "num_workers": st.integers(1, 4),
            "order": st.sampled_from(["samples", "batches", "strict"]),
            "max_delay": st.sampled_from([0, 1, 3, 64]),
            "memory_budget": st.sampled_from([None, 1, 2000]),
            "collate_fn": st.sampled_from([None, tuple]),
        }
    ),
)
def test_an_epoch_is_the_keys_that_were_drawn(keys, batch_size, drop_last, options):
    def uneven(key):
        threading.Event().wait(0.004 * (key % 7 == 0))
        return key

    loader = DataLoader(
        Computed(41, uneven), batch_size, sampler=keys, drop_last=drop_last, **options
    )
    drawn = list(loader.batch_sampler)
    batches = []
    for batch in loader:
        batches.append([int(key) for key in batch])
        assert loader.last_keys == batches[-1]
    assert len(batches) == len(loader)
    assert sorted(flatten(batches)) == sorted(flatten(drawn))
    assert loader.stats().longest_delay <= options["max_delay"]
    if options["order"] == "strict":
        assert batches == drawn
    elif options["order"] == "batches":
        assert sorted(batches) == sorted(drawn)
    else:
        assert sorted(map(len, batches)) == sorted(map(len, drawn))


@pytest.mark.parametrize("collate_fn", [None, list])
@pytest.mark.parametrize("order", ["samples", "batches"])
def test_batches_keep_arriving_while_a_sample_is_held(tmp_path, order, collate_fn):
    gate = Gate(tmp_path)
    loader = DataLoader(Keys(120, gate, [13]), 4, num_workers=2, order=order, collate_fn=collate_fn)
    iterator = iter(loader)
    early = flatten(take(iterator, 29))
    assert 13 not in early
    gate.open()
    (last,) = take(iterator, 1)
    assert 13 in last
    assert sorted(early + last) == list(range(120))
    assert next(iterator, None) is None
    assert gate.visits() == 1


@pytest.mark.parametrize("order", ["samples", "batches", "strict"])
def test_a_held_sample_is_waited_for_at_max_delay(tmp_path, order):
    gate = Gate(tmp_path)
    loader = DataLoader(Keys(80, gate, [9]), 4, num_workers=2, order=order, max_delay=5)
    iterator = iter(loader)
    take(iterator, 2 if order == "strict" else 7)
    iterator._settings = iterator._settings.replace(timeout=0.2)
    with pytest.raises(RuntimeError, match=r"timed out after 0\.2 seconds.*sample 9"):
        next(iterator)
    iterator._settings = iterator._settings.replace(timeout=0)
    gate.open()
    assert 9 in next(iterator)


def test_drop_last_drops_the_tail_and_not_the_slow_sample(tmp_path):
    gate = Gate(tmp_path)
    loader = DataLoader(Keys(23, gate, [0]), 4, num_workers=2, order="samples", drop_last=True)
    iterator = iter(loader)
    early = take(iterator, 4)
    gate.open()
    assert sorted(flatten([*early, *iterator])) == list(range(20))


def test_collation_does_not_queue_behind_held_samples(tmp_path):
    gate = Gate(tmp_path)

    # Both workers are held before the first batch is made up by a trade.
    dataset = Computed(6, lambda key: (time.sleep(0.002), Keys(6, gate, [1, 5])[key])[1])
    loader = DataLoader(dataset, 4, num_workers=2, collate_fn=list, order="samples")
    iterator = iter(loader)
    eventually(lambda: gate.visits() == 2)
    assert sorted(next(iterator)) == [0, 2, 3, 4]
    gate.open()
    assert sorted(next(iterator)) == [1, 5]


@pytest.mark.forked_only
def test_work_goes_on_while_the_trainer_holds_the_gil(tmp_path):
    gate = Gate(tmp_path)
    reading, writing = os.pipe()

    def sample(key):
        gate.pass_through()
        if key == 15:
            os.write(writing, b"x")
        threading.Event().wait(0.005)  # too slow to travel in a chunk
        return key

    iterator = iter(DataLoader(Computed(16, sample), 4, num_workers=2))
    gate.open()
    # A call through PyDLL keeps the GIL.
    assert ctypes.PyDLL(None).read(reading, ctypes.create_string_buffer(1), 1) == 1
    assert flatten(iterator) == list(range(16))
    os.close(reading)
    os.close(writing)


def test_an_unknown_sampler_is_read_no_further_ahead_than_under_torch():
    def read_ahead(kind):
        drawn = []

        def endless():
            for key in itertools.count():
                drawn.append(key)
                yield key

        iterator = iter(kind(Keys(0), 3, sampler=endless(), num_workers=2, prefetch_factor=3))
        return [len(drawn) for _ in itertools.islice(iterator, 10)]

    assert read_ahead(DataLoader) == read_ahead(data.DataLoader)


class Shuffler(data.RandomSampler):
    pass


def distributed(**options):
    return data.DistributedSampler(Keys(8), num_replicas=2, rank=0, **options)


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ({"shuffle": True}, "samples"),
        ({"shuffle": True, "in_order": False}, "samples"),
        ({"sampler": data.SubsetRandomSampler([1, 2])}, "samples"),
        ({"sampler": data.WeightedRandomSampler([1, 2], 4)}, "samples"),
        ({"sampler": distributed()}, "samples"),
        ({"batch_sampler": data.BatchSampler(data.RandomSampler(Keys(8)), 2, False)}, "samples"),
        ({"in_order": False}, "batches"),
        ({"batch_sampler": [[0, 1]], "in_order": False}, "batches"),
        ({}, "strict"),
        ({"sampler": distributed(shuffle=False)}, "strict"),
        ({"sampler": Shuffler(Keys(8))}, "strict"),
        ({"shuffle": True, "in_order": True}, "strict"),
        ({"shuffle": True, "batch_size": None}, "strict"),
        ({"shuffle": True, "generator": torch.Generator()}, "strict"),
        ({"sampler": data.RandomSampler(Keys(8), generator=torch.Generator())}, "strict"),
        ({"shuffle": True, "num_workers": 0}, "torch"),
    ],
)
def test_auto_picks_the_order(options, order):
    plan = DataLoader(Keys(8), **{"num_workers": 2, **options}).plan()
    assert plan.order == order
    assert f"order      {order}: " in str(plan)


def test_auto_stays_strict_for_deterministic_and_for_unsharded_jobs(monkeypatch):
    shuffled = DataLoader(Keys(8), shuffle=True, num_workers=2)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
        assert shuffled.plan().order == "strict"
    sharded = DataLoader(Keys(8), sampler=distributed(), num_workers=2)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    for world, order in ((2, "samples"), (4, "strict")):
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda world=world: world)
        assert shuffled.plan().order == "strict"
        assert sharded.plan().order == order


def test_auto_says_once_that_it_moved_a_sample(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("headrace._epoch.notices._has_told_of_moves", False)
    gate = Gate(tmp_path)
    torch.manual_seed(0)
    first = int(next(iter(data.DataLoader(Keys(40), shuffle=True))))
    torch.manual_seed(0)
    loader = DataLoader(Keys(40, gate, [first]), 4, shuffle=True, num_workers=2)
    with caplog.at_level(logging.INFO, "headrace"):
        iterator = iter(loader)
        take(iterator, 5)
        gate.open()
        list(iterator)
        list(loader)
    (record,) = caplog.records
    assert "in_order=True" in record.message

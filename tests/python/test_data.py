"""The user's data arrives as under torch, and is theirs to keep."""

import gc
import multiprocessing
import os
import pickle
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from PIL import Image
from samples import OTHERS, STACKABLE, TABLE, build, structures
from support import Computed, Keys, assert_same, draw_randomness, flatten
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map
from torchvision import tv_tensors

from headrace import DataLoader

pytestmark = pytest.mark.usefixtures("start_method")


def compare_with_torch(make, **options):
    dataset = Computed(7, make)
    expected = list(data.DataLoader(dataset, 3, **options))
    assert_same(list(DataLoader(dataset, 3, num_workers=2, **options)), expected)


@pytest.mark.parametrize("name", STACKABLE)
def test_default_collation_equals_torchs(name):
    make = STACKABLE[name]
    compare_with_torch(make)
    compare_with_torch(lambda key: (make(key), {"inner": make(key)}))


@pytest.mark.parametrize("name", [*STACKABLE, *OTHERS])
def test_collate_fn_gets_the_very_samples(name):
    compare_with_torch({**STACKABLE, **OTHERS}[name], collate_fn=tuple)


@settings(max_examples=25)
@given(structures)
def test_random_structures_collate_as_under_torch(shape):
    compare_with_torch(lambda key: build(shape, key))


@pytest.mark.forked_only
def test_an_extended_collation_table_is_honoured(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, list, lambda batch, **_: len(batch))
    compare_with_torch(lambda key: (key, [key]))


def test_a_batch_keeps_its_memory_format():
    def collate(samples):
        return torch.stack(samples).contiguous(memory_format=torch.channels_last)

    dataset = Computed(4, lambda key: (TABLE + key).reshape(6, 8, 8))
    (batch,) = DataLoader(dataset, 4, num_workers=1, collate_fn=collate)
    assert batch.is_contiguous(memory_format=torch.channels_last)
    assert_same(batch, collate([dataset[key] for key in range(4)]))


def test_a_view_does_not_carry_its_whole_storage():
    everything = torch.zeros(4000, 20, 50)
    dataset = Computed(16, lambda key: tv_tensors.Mask(everything[key]))
    loader = DataLoader(dataset, 4, num_workers=2)
    assert len(list(loader)) == 4
    assert loader.stats().peak_bytes < everything.nbytes / 10


SKIP = object()


@pytest.mark.parametrize(
    ("make", "finish"),
    [
        (lambda key: lambda: key, lambda sample: sample()),
        (lambda key: (lambda: key) if key == 17 else key, lambda s: s() if callable(s) else s),
        (lambda key: (SKIP, key), lambda sample: sample[1] if sample[0] is SKIP else -1),
        (lambda key: Image.new("L", (2, 2), key), lambda image: image.getpixel((0, 0))),
    ],
)
@pytest.mark.forked_only
def test_samples_that_only_their_collate_fn_understands(make, finish):
    loader = DataLoader(
        Computed(50, make), 4, True, num_workers=3, collate_fn=lambda batch: [*map(finish, batch)]
    )
    assert sorted(flatten(loader)) == list(range(50))


class Batched(Keys):
    def __getitems__(self, keys):
        return [(key, len(keys)) for key in keys]


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(7))


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (Batched(7), {"batch_size": 3}),
        (data.Subset(Batched(7), [5, 1, 2]), {"batch_size": 2}),
        (data.Subset(Keys(7), [5, 1, 2]), {"batch_size": 2}),
        (Computed(3, lambda key: (np.arange(key), "a")), {"batch_size": None}),
        (Computed(0, repr), {"sampler": ["a", (1, "b"), 2**70, -3, np.int64(4), torch.tensor(5)]}),
        (Computed(0, len), {"batch_size": None, "sampler": [[1, 2], [3]]}),
        (Keys(9), {"batch_sampler": [[1], [], [8, 2, 2]], "collate_fn": list}),
        (Keys(0), {}),
        (Computed(4, lambda key: np.ones(2, "i4" if key % 2 else "i8")), {"batch_size": 2}),
        (Stream(), {"batch_size": 2}),
    ],
)
def test_other_kinds_of_dataset_and_key(dataset, options):
    expected = list(data.DataLoader(dataset, num_workers=2, **options))
    assert_same(list(DataLoader(dataset, num_workers=2, **options)), expected)


def test_torch_order_has_torchs_seeding():
    dataset = Computed(6, draw_randomness)
    torch.manual_seed(0)
    expected = list(data.DataLoader(dataset, 2, True, num_workers=2))
    torch.manual_seed(0)
    assert_same(list(DataLoader(dataset, 2, True, num_workers=2, order="torch")), expected)


def epochs_of_randomness(seed, keys=range(24), **options):
    torch.manual_seed(seed)
    dataset = Computed(24, draw_randomness)
    loader = DataLoader(dataset, sampler=keys, collate_fn=list, **options)
    return [sorted(sample for batch in loader for sample in batch) for _ in range(2)]


@pytest.mark.parametrize("persistent", [False, True])
def test_scheduling_does_not_change_a_sample(persistent):
    keys = [*range(24), 3, 3]
    expected = epochs_of_randomness(1, keys, num_workers=1, persistent_workers=persistent)
    values = [value for epoch in expected for sample in epoch for value in sample[1:]]
    assert len(set(values)) == len(values)
    for workers, order, size in ((3, "samples", 5), (2, "batches", 2), (4, "strict", 24)):
        random.Random(workers).shuffle(keys)
        options = {"order": order, "batch_size": size, "persistent_workers": persistent}
        assert epochs_of_randomness(1, keys, num_workers=workers, **options) == expected
    assert epochs_of_randomness(2, keys, num_workers=1, persistent_workers=persistent) != expected


def test_ranks_and_collations_have_their_own_seeds():
    def collations(rank, workers):
        torch.manual_seed(0)
        sampler = data.DistributedSampler(Keys(12), 2, rank, shuffle=False)
        loader = DataLoader(
            Keys(12), 2, sampler=sampler, num_workers=workers, collate_fn=lambda _: random.random()
        )
        return list(loader)

    assert collations(0, 1) == collations(0, 3)
    assert len({*collations(0, 1), *collations(1, 1)}) == 6


def test_a_key_that_is_no_integer_is_seeded_by_its_value():
    text = "".join(["sam", "ple"])
    # Equal keys whose pickles differ: one repeats an object, and the other has two.
    first, second, other = (
        epochs_of_randomness(0, [key], num_workers=1)[0][0][1:]
        for key in ((text, text), ("sample", text), ("other", text))
    )
    assert first == second != other


@pytest.mark.parametrize("persistent", [False, True])
def test_the_trainers_randomness_and_the_shuffle_are_torchs(persistent):
    def run(kind):
        torch.manual_seed(5)
        options = {"num_workers": 2, "persistent_workers": persistent, "in_order": True}
        loader = kind(Keys(20), 3, shuffle=True, **options)
        return [(flatten(loader), torch.rand(1).item()) for _ in range(3)]

    assert run(DataLoader) == run(data.DataLoader)


def filled(key):
    return torch.full((50_000,), key), np.full(3, key)


@pytest.mark.parametrize("collate_fn", [None, lambda batch: data.default_collate(batch)])
def test_kept_batches_stay_valid_and_stall_nothing(collate_fn):
    loader = DataLoader(
        Computed(60, filled), 2, num_workers=2, memory_budget=1, collate_fn=collate_fn
    )
    views = [batch[0][1].add_(1).numpy() for batch in loader]
    for batch in loader:
        batch[0].zero_()
    del loader
    gc.collect()
    assert all((view == 2 * index + 2).all() for index, view in enumerate(views))


def test_a_forked_child_keeps_its_batch_while_the_parent_goes_on():
    iterator = iter(DataLoader(Computed(40, filled), 2, num_workers=2))
    batch = next(iterator)[0]
    reading, writing = os.pipe()

    def check(batch):
        os.read(reading, 1)
        os._exit(int(batch.numpy()[1].max() != 1))

    child = multiprocessing.get_context("fork").Process(target=check, args=(batch,))
    child.start()
    del batch
    assert len(list(iterator)) == 19
    os.write(writing, b"x")
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("collate_fn", [None, list])
def test_prepared_data_stays_within_the_budget(collate_fn):
    budget = 8 << 20
    options = {"memory_budget": budget, "prefetch_factor": 50, "collate_fn": collate_fn}
    loader = DataLoader(Computed(200, filled), 2, num_workers=2, **options)
    for _ in loader:
        torch.ones(1_000_000).cumsum(0)
    assert 0 < loader.stats().peak_bytes <= budget
    assert loader.plan().memory_budget == budget


def test_a_loader_pickles_and_its_attributes_suit_a_stock_one():
    loader = DataLoader(Keys(8), 2, True, num_workers=1, persistent_workers=True, max_delay=3)
    list(loader)
    copy = pickle.loads(pickle.dumps(loader))
    assert (copy.max_delay, copy.plan().order, copy.stats().batches) == (3, "samples", 0)
    assert sorted(flatten(copy)) == list(range(8))
    assert isinstance(loader, data.DataLoader)
    assert loader.in_order
    assert loader.in_order is not True


@pytest.mark.parametrize(
    "options",
    [
        {"order": "fast"},
        {"order": "samples", "in_order": True},
        {"native": "yes"},
        {"native": 1},
        {"max_delay": -1},
        {"max_delay": 1.5},
        {"memory_budget": 0},
        {"memory_budget": "2GB"},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DataLoader(Keys(8), **options)

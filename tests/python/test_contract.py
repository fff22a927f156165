"""torch's DataLoader is the specification: the same arguments go to both loaders."""

import inspect
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import build, structures
from support import Computed, Keys, Noisy, assert_same, draw_randomness, flatten
from torch.utils import data

import headrace
from headrace import DataLoader

pytestmark = pytest.mark.usefixtures("start_method")

COUNT = 13
SAMPLERS = {
    "sequential": dict,
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "replacement": lambda: {"sampler": data.RandomSampler(range(COUNT), True, 40)},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(1, COUNT), 9)},
    "subset": lambda: {"sampler": data.SubsetRandomSampler(np.arange(2, 9))},
    "distributed": lambda: {"sampler": data.DistributedSampler(range(COUNT), 3, 1)},
    "list": lambda: {"sampler": [3, 3, 0, 12]},
    "batches": lambda: {"batch_sampler": [[4], [2, 2, 7], [0, 1]]},
}
WRAPPERS = {
    "plain": lambda dataset: dataset,
    "subset": lambda dataset: data.Subset(dataset, range(COUNT)[::-1]),
    "concat": lambda dataset: data.ConcatDataset([data.Subset(dataset, [5, 6]), dataset]),
    "stack": lambda dataset: data.StackDataset(first=dataset, second=dataset),
}
arguments = st.fixed_dictionaries(
    {
        "sampler": st.sampled_from(list(SAMPLERS)),
        "batch_size": st.sampled_from([None, 1, 3, 20]),
        "drop_last": st.booleans(),
        "num_workers": st.integers(0, 3),
        "persistent_workers": st.booleans(),
        "collate_fn": st.sampled_from([None, None, repr]),
    }
)
wrappers = st.sampled_from(list(WRAPPERS))


def two_epochs(kind, dataset, chosen, **extra):
    """Each epoch's batches, and the caller's random state after it."""
    options = {**chosen, "sampler": None, **SAMPLERS[chosen["sampler"]]()}
    options["persistent_workers"] &= options["num_workers"] > 0
    options["drop_last"] &= options["batch_size"] is not None
    if "batch_sampler" in options:
        del options["batch_size"], options["drop_last"]
    if isinstance(dataset, data.IterableDataset):
        options.update(sampler=None, shuffle=None, batch_sampler=None)
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    loader = kind(dataset, **options, **extra)
    return [(list(loader), draw_randomness(0)) for _ in range(2)]


@settings(max_examples=25)
@given(structures, st.none() | wrappers, arguments)
def test_torch_order_is_torchs_bit_for_bit(shape, wrapper, chosen):
    augmented = Computed(COUNT, lambda key: (build(shape, key), draw_randomness(key)))
    dataset = WRAPPERS[wrapper](augmented) if wrapper else Noisy(COUNT)
    expected = two_epochs(data.DataLoader, dataset, chosen)
    assert_same(two_epochs(DataLoader, dataset, chosen, order="torch"), expected)


@settings(max_examples=25)
@given(structures, wrappers, arguments)
def test_strict_order_is_torchs_and_leaves_the_same_random_state(shape, wrapper, chosen):
    dataset = WRAPPERS[wrapper](Computed(COUNT, lambda key: build(shape, key)))
    expected = two_epochs(data.DataLoader, dataset, chosen)
    assert_same(two_epochs(DataLoader, dataset, chosen, order="strict", native=False), expected)


@settings(max_examples=25)
@given(st.sampled_from(["samples", "batches", "auto"]), wrappers, arguments)
def test_the_other_orders_deliver_the_same_samples(order, wrapper, chosen):
    dataset = WRAPPERS[wrapper](Keys(COUNT))
    batched = chosen["batch_size"] is not None or chosen["sampler"] == "batches"
    chosen["collate_fn"] = list if batched else lambda sample: [sample]

    def samples(epochs):
        return [(sorted(repr(s) for batch in e for s in batch), len(e), rng) for e, rng in epochs]

    expected = samples(two_epochs(data.DataLoader, dataset, chosen))
    assert samples(two_epochs(DataLoader, dataset, chosen, order=order)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": -1},
        {"num_workers": "2"},
        {"timeout": -1},
        {"timeout": 1},
        {"batch_size": 0},
        {"prefetch_factor": 2},
        {"prefetch_factor": 0, "num_workers": 1},
        {"persistent_workers": True},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "drop_last": True},
        {"batch_size": None, "drop_last": True},
        {"multiprocessing_context": "fork"},
        {"multiprocessing_context": "thread", "num_workers": 1},
        {"sampler": 5, "num_workers": 1},
        {"dataset": Noisy(3), "shuffle": True},
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_wrong_arguments_fail_as_under_torch(options):
    errors = []
    for kind in (data.DataLoader, DataLoader):
        with pytest.raises((ValueError, TypeError, AssertionError)) as caught:
            list(kind(**{"dataset": Keys(4), **options}))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] in (errors[1], (errors[1][0], ""))  # torch 2.6 has one bare assertion


def test_every_argument_of_torchs_is_taken_in_its_place():
    ours, theirs = (inspect.signature(kind).parameters for kind in (DataLoader, data.DataLoader))
    assert [(p.name, p.kind) for p in ours.values()][: len(theirs)] == [
        (p.name, p.kind) for p in theirs.values()
    ]


def test_attributes_are_read_at_iter_and_frozen_as_under_torch():
    dataset = Computed(4, abs)
    loader = DataLoader(dataset, 2, num_workers=1)
    first = iter(loader)
    dataset.make, loader.collate_fn, loader.num_workers = str, tuple, 2
    assert list(loader) == [("0", "1"), ("2", "3")]
    assert loader.plan().workers == 2
    assert flatten(first) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="should not be set"):
        loader.batch_size = 3


def test_a_persistent_loader_returns_the_same_iterator():
    loader = DataLoader(Keys(4), num_workers=1, persistent_workers=True)
    assert iter(loader) is iter(loader)
    assert len(iter(loader)) == 4


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize("order", ["strict", "torch"])
def test_the_start_method_changes_no_sample(method, order):
    def run(context):
        torch.manual_seed(0)
        dataset = Computed(6, draw_randomness)
        return list(
            DataLoader(dataset, 2, num_workers=1, order=order, multiprocessing_context=context)
        )

    assert_same(run(method), run("fork"))


@pytest.mark.parametrize("keys", [[5, 0, 5], [-1, np.int64(2)]])
def test_a_tensor_dataset_is_gathered_by_batch(keys):
    dataset = data.TensorDataset(torch.randn(4, 3, 6).permute(2, 0, 1), torch.arange(6) > 2)
    loader = DataLoader(dataset, 2, sampler=keys, num_workers=2)
    assert_same(list(loader), list(data.DataLoader(dataset, 2, sampler=keys)))
    assert "gathered by batch" in str(loader.plan())
    with pytest.raises(IndexError, match=r"keys \[0, 6\]"):
        list(DataLoader(dataset, 2, sampler=[0, 6], num_workers=1))


@pytest.mark.parametrize("size", [8, 100_000])
@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_views_in_a_batch_stay_views_in_torch_order(size, strategy):
    def collate(samples):
        torch.multiprocessing.set_sharing_strategy(strategy)
        whole = torch.stack(samples)
        return whole, whole[:, 0]

    ((whole, column),) = DataLoader(
        [torch.zeros(size)] * 2, 2, num_workers=1, collate_fn=collate, order="torch"
    )
    whole += 1
    assert (column.tolist(), column.stride()) == ([1, 1], (size,))


def test_torchs_profiler_still_sees_the_loader():
    iterator = iter(DataLoader(Keys(2), num_workers=1))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        next(iterator)
    assert any("enumerate(DataLoader)" in event.name for event in profiler.events())


class OwnIteration(DataLoader):
    def __iter__(self):
        yield from super().__iter__()


class Counting(data.IterableDataset):
    count = 0

    def __iter__(self):
        while True:
            self.count += 1
            yield self.count


class Pinnable:
    def __init__(self, samples):
        self.pinned = False

    def pin_memory(self):
        self.pinned = True
        return self


@pytest.mark.skipif(torch.__version__ < "2.7", reason="torch 2.6 does not warn")
def test_pinning_honours_a_batchs_own_method_and_warns_without_an_accelerator(monkeypatch):
    loader = DataLoader(Keys(2), num_workers=1, pin_memory=True, collate_fn=Pinnable)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="pin_memory"):
        assert [batch.pinned for batch in loader] == [False, False]
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    assert [batch.pinned for batch in loader] == [True, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(Computed(30, draw_randomness), 4, True, num_workers=2),
        lambda: DataLoader(Computed(9, draw_randomness), None, True, num_workers=2),
        lambda: DataLoader(Keys(30), 4, num_workers=2, collate_fn=lambda _: Pinnable([])),
        lambda: DataLoader(Keys(30), 4, True, num_workers=2, generator=torch.Generator()),
        lambda: DataLoader(Computed(30, draw_randomness), 4, True),
        lambda: DataLoader(Noisy(30), 4, num_workers=2),
        lambda: OwnIteration(Keys(30), 4, True, num_workers=2),
        lambda: DataLoader(Counting(), 4),
    ],
)
def test_verify_passes_and_leaves_no_trace(make):
    loader = make()
    generator = loader.generator or torch.default_generator
    before = generator.get_state()
    result = headrace.verify(loader, batches=5)
    assert result, str(result)
    assert result.batches == 5
    assert torch.equal(generator.get_state(), before)
    assert loader.stats().batches == 0


def test_verify_says_what_differs():
    dataset = Computed(8, lambda key: {"key": key, "noise": np.random.default_rng().random(2)})
    result = headrace.verify(DataLoader(dataset, num_workers=1))
    assert not result
    assert "batch 0 (keys [0]): batch['noise'] has other values" in str(result)
    assert "batch['key']" not in str(result)


@pytest.mark.parametrize("dataset", [[], Computed(4, lambda _: 1 / 0)])
def test_verify_is_false_if_it_compared_nothing(dataset):
    result = headrace.verify(DataLoader(dataset, 2, num_workers=1))
    assert not result
    assert "Nothing was compared" in str(result)


def test_verify_says_what_it_did_not_see():
    result = headrace.verify(DataLoader(Computed(6, lambda key: 1 / key), 2, num_workers=1))
    assert result
    for text in ("all 2 batches", "1 batches raised", "cannot see later batches"):
        assert text in str(result)

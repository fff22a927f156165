"""Streams and torch's order on the runtime, against torch's loader and torchdata's."""

import itertools
import multiprocessing
import os
import random
import signal
import threading
import time
import types

import numpy as np
import pytest
import torch
from support import (
    Computed,
    Gate,
    Keys,
    Shards,
    Stateful,
    assert_same,
    draw_randomness,
    eventually,
    flatten,
    workers,
)
from torch.utils import data

from headrace import DataLoader
from headrace._worker.steps import CAN_TRACE


class Costly(Stateful):
    """Its state is taken only now and then."""

    def state_dict(self):
        time.sleep(0.003)
        return super().state_dict()


class Counter:
    def __init__(self, stream):
        self.stream, self.keys, self.done = stream, stream.keys(), 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.done == len(self.keys):
            raise StopIteration
        self.done += 1
        return self.stream.load(self.keys[self.done - 1])

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class StateInIterator(Shards):
    def __iter__(self):
        return Counter(self)


class CountsVisits(Shards):
    visits = 0

    def load(self, key):
        self.visits += 1
        return *super().load(key), self.visits


STREAMS = (Shards, Stateful, Costly, StateInIterator, CountsVisits)


def outcomes(batches, most=None):
    found, batches = [], iter(batches)
    while len(found) != most:
        try:
            found.append(next(batches))
        except KeyError:
            found.append("an error")
        except StopIteration:
            break
    return found


def with_breaks(loader, breaks):
    found = []
    for number, most in enumerate(breaks, 1):
        batches = iter(loader)
        found.append([outcomes(batches, most), torch.rand(())])
        if number == len(breaks) or not loader.persistent_workers:
            batches._shutdown_workers()  # torch's take seconds to end in a garbage collection
    return found


def generate(rng, errors=True):
    count = rng.randint(1, 3)
    sizes = [rng.choice([0, 1, 7, 12, 40]) for _ in range(count)]
    bad = rng.sample([2, 5, 1000, 1006, 2011], rng.choice([0, 0, 2]) * errors)
    size = rng.choice([None, 1, 3, 4])
    options = {
        "num_workers": count,
        "drop_last": size is not None and rng.random() < 0.4,
        "persistent_workers": rng.random() < 0.6,
        "prefetch_factor": rng.choice([1, 2, 3]),
    }
    return (sizes, bad, rng.choice([0, 0.02])), size, options


@pytest.mark.parametrize("seed", range(40))
def test_a_generated_stream_gives_torchs_batches(seed):
    rng = random.Random(seed)
    arguments, size, options = generate(rng)
    stream, breaks = rng.choice(STREAMS), [rng.choice([None, None, 0, 1, 9]) for _ in range(3)]
    if options["persistent_workers"] and options["num_workers"] > 1 and breaks[:2] != [None] * 2:
        # If a shard ends near a break, what torch's other workers still make depends on timing.
        arguments, breaks = ([100] * 3, *arguments[1:]), [rng.choice([0, 1, 5]), 2, None]

    def run(kind):
        torch.manual_seed(seed)
        return with_breaks(kind(stream(*arguments), size, **options), breaks)

    assert_same(run(DataLoader), run(data.DataLoader))


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_dataset_in_torch_order_gives_torchs_batches(seed):
    rng = random.Random(seed)
    (_, bad, stall), size, options = generate(rng)
    dataset = Computed(rng.choice([1, 30, 90]), Shards([], bad, stall).load)
    breaks = [rng.choice([None, 0, 2, 14]) for _ in range(3)]

    def run(kind, **more):
        torch.manual_seed(seed)
        return with_breaks(kind(dataset, size, True, **options, **more), breaks)

    assert_same(run(DataLoader, order="torch"), run(data.DataLoader))


@pytest.mark.parametrize("seed", range(40))
def test_a_generated_stream_resumes_at_any_batch(seed, tmp_path):
    rng = random.Random(seed)
    arguments, size, options = generate(rng, errors=False)
    options = options if seed % 5 else {}
    stream, earlier = STREAMS[seed % 4], rng.randrange(2)

    def make():
        generator = torch.Generator().manual_seed(seed)
        return DataLoader(stream(*arguments), size, generator=generator, **options)

    first = make()
    for _ in range(earlier):
        list(first)
    batches, most = iter(first), rng.choice([0, 1, 2, 5, 11, 100])
    is_over = len(outcomes(batches, most)) < most
    torch.save(first.state_dict(), tmp_path / "state")
    at_save = torch.get_rng_state()
    expected = [*([] if is_over else [list(batches)]), list(first)]
    second = make()
    second.load_state_dict(torch.load(tmp_path / "state"))
    torch.set_rng_state(at_save)
    actual = [list(second) for _ in expected]
    if not options and is_over:  # the caller's own generators are the caller's to restore
        actual, expected = ([[b[0], *b[4:]] for b in one[0]] for one in (actual, expected))
    assert_same(actual, expected)


@pytest.mark.parametrize("stream", [Stateful, StateInIterator])
@pytest.mark.parametrize("count", [0, 2])
def test_a_state_is_loaded_as_torchdata_loads_it(stream, count):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def run(kind):
        first, second = (kind(stream([9, 14]), 2, num_workers=count) for _ in range(2))
        outcomes(first, 3)
        second.load_state_dict(first.state_dict())
        return [[[batch[0], *batch[4:]] for batch in second] for _ in range(2)]

    assert_same(run(DataLoader), run(StatefulDataLoader))


def resumed(make, loader):
    other = make()
    other.load_state_dict(loader.state_dict())
    return other


class Shuffled(Shards):
    def __iter__(self):
        return iter(random.sample(self.keys(), len(self.keys())))


def test_a_second_resume_goes_on_with_the_generators_of_the_first():
    def make():
        return DataLoader(Shuffled([12, 12]), 2, num_workers=2, persistent_workers=True)

    first = make()
    outcomes(first, 3)
    second = resumed(make, first)
    list(second)
    batches = iter(second)
    outcomes(batches, 3)
    third = resumed(make, second)
    assert flatten(third) == flatten(batches)


class Rewinds(Shards):
    """It begins anew, unless a state has just been loaded."""

    done = start = 0

    def __iter__(self):
        start, self.start = self.start, 0
        for self.done, key in enumerate(self.keys()[start:], start + 1):  # noqa: B020
            yield key

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


@pytest.mark.parametrize(("count", "most"), [(0, None), (2, None), (1, 1), (2, 1), (2, 3)])
def test_a_state_from_the_start_of_a_later_epoch_gives_all_of_it(count, most):
    def make():
        return DataLoader(Rewinds([20, 20]), 2, num_workers=count, persistent_workers=count > 0)

    first = make()
    outcomes(first, most)
    batches = iter(first)
    assert flatten(resumed(make, first)) == flatten(batches)


@pytest.mark.parametrize("count", [0, 2])
def test_a_stream_resumes_after_an_error_that_was_caught(count):
    def make(bad=(2,)):
        return DataLoader(Shards([12, 12], bad), 2, num_workers=count)

    first = make()
    batches = iter(first)
    assert "an error" in outcomes(batches, 4)
    with pytest.raises(KeyError):
        list(resumed(lambda: make((0, 2)), first))
    second = resumed(make, first)
    assert flatten(batch[0] for batch in second) == flatten(batch[0] for batch in batches)


@pytest.mark.parametrize(("count", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_shuffled_data_pipe_is_as_under_torch_and_resumes(count, persistent):
    def make(kind=DataLoader):
        pipe = data.datapipes.iter.IterableWrapper(range(40)).shuffle().sharding_filter()
        return kind(pipe, 2, num_workers=count, persistent_workers=persistent)

    def epochs(kind):
        torch.manual_seed(0)
        loader = make(kind)
        return [flatten(loader) for _ in range(2)]

    assert epochs(DataLoader) == epochs(data.DataLoader)
    first = make()
    batches = iter(first)
    outcomes(batches, 5)
    assert flatten(resumed(make, first)) == flatten(batches)


class CountsEpochs(Shards):
    epoch = 0

    def __iter__(self):
        for key in self.keys():
            yield self.load(key)[0], self.epoch
        self.epoch += 1


def test_a_stream_that_changes_as_it_ends_is_not_read_to_its_end_in_vain():
    def run(kind):
        loader = kind(CountsEpochs([30], stall=0.3), 1, num_workers=1, persistent_workers=True)
        return outcomes(loader, 25), outcomes(loader, 2)

    assert_same(run(DataLoader), run(data.DataLoader))


def test_collate_fn_may_end_a_stream():
    def collate(samples):
        return next(iter([sample[0] for sample in samples if sample[0] != 4]))

    def run(kind):
        return list(kind(Shards([9, 9]), 1, num_workers=2, collate_fn=collate))

    assert run(DataLoader) == run(data.DataLoader)


class Locked:
    def __init__(self, key):
        self.key, self.lock = key, threading.Lock()


@pytest.mark.parametrize("order", ["auto", "torch"])
def test_a_batch_is_pickled_as_multiprocessing_would(order):
    multiprocessing.reduction.register(Locked, lambda locked: (Locked, (locked.key,)))
    loader = DataLoader(Computed(4, Locked), 2, num_workers=1, collate_fn=list, order=order)
    assert [one.key for batch in loader for one in batch] == [0, 1, 2, 3]


def test_views_at_one_address_and_linked_objects_arrive_whole():
    def make(_):
        table, nodes = np.arange(8), [types.SimpleNamespace() for _ in range(40)]
        for node in nodes:
            node.others = nodes.copy()
        return torch.from_numpy(table[:2]), torch.from_numpy(table), nodes

    loader = DataLoader(Computed(1, make), None, num_workers=1, order="torch")
    ((part, whole, nodes),) = loader
    assert (part.tolist(), whole.tolist(), len(nodes)) == ([0, 1], [*range(8)], 40)


class Asked(Shards):
    """Each sample is how often its state has been taken."""

    states = 0

    def __iter__(self):
        return (self.states for _ in self.keys())

    def state_dict(self):
        self.states += 1
        time.sleep(0.05)
        return {}

    def load_state_dict(self, state):
        pass


def test_a_costly_state_is_seldom_taken():
    assert max(DataLoader(Asked([200]), None, num_workers=1)) < 5


class Held(Shards):
    def __init__(self, sizes, gate, held):
        super().__init__(sizes)
        self.gate, self.held = gate, held

    def load(self, key):
        if key in self.held:
            self.gate.pass_through()
        return key


def test_ready_streams_overtake_a_stalled_one(tmp_path):
    gate = Gate(tmp_path)
    batches = iter(DataLoader(Held([4, 200], gate, {0}), 2, num_workers=2, in_order=False))
    assert flatten(itertools.islice(batches, 100)) == list(range(1000, 1200))
    gate.open()
    assert flatten(batches) == [0, 1, 2, 3]


@pytest.mark.parametrize("count", [2, 3])
def test_ready_streams_go_on_when_a_stalled_ones_tasks_fill_the_window(tmp_path, count):
    gate = Gate(tmp_path)
    stream = Held([4, 400, 30][:count], gate, {0})
    batches = iter(DataLoader(stream, 2, num_workers=count, in_order=False, timeout=60))
    taken = [next(batches)]
    batches._answer(types.SimpleNamespace(batches=100))  # as after a long stall
    taken += itertools.islice(batches, sum(stream.sizes[1:]) // 2 - 1)
    gate.open()
    assert sorted(flatten(taken)) == [*range(1000, 1400), *range(2000, 2030)][: 2 * len(taken)]
    assert flatten(batches) == [0, 1, 2, 3]


class Large(Held):
    def load(self, key):
        return torch.full([1 << 18], super().load(key), dtype=torch.int32)


@pytest.mark.parametrize(("budget", "held"), [(1, 0), (8, 0), (3, 5)])
def test_ready_streams_overtake_under_a_tight_budget(tmp_path, budget, held):
    gate = Gate(tmp_path)
    options = {"in_order": False, "timeout": 60, "memory_budget": budget << 20}
    loader = DataLoader(Large([8, 30, 30], gate, {held}), None, num_workers=3, **options)
    keys = (int(batch[0]) for batch in loader)
    ready = [*range(held), *range(1000, 1030), *range(2000, 2030)]
    assert sorted(itertools.islice(keys, len(ready))) == ready
    gate.open()
    assert list(keys) == list(range(held, 8))


def test_ready_streams_overtake_one_that_stalls_on_its_way_to_a_resumed_place(tmp_path):
    def make(held, in_order):
        stream = Held([100, 100], gate, held)
        return DataLoader(stream, 1, num_workers=2, in_order=in_order, timeout=60)

    gate = Gate(tmp_path)
    first = make((), True)
    outcomes(first, 20)
    batches = iter(resumed(lambda: make({0}, False), first))
    assert flatten(itertools.islice(batches, 90)) == list(range(1010, 1100))
    gate.open()
    assert flatten(batches) == list(range(10, 100))


@pytest.mark.parametrize(("sizes", "factor"), [([0, 300], 2), ([0, 300, 300], 3), ([0, 0, 300], 2)])
def test_a_break_long_after_a_shards_end_leaves_the_generators_as_torch_does(sizes, factor):
    def run(kind):
        torch.manual_seed(0)
        options = {"num_workers": len(sizes), "prefetch_factor": factor, "persistent_workers": True}
        return with_breaks(kind(Shards(sizes), 1, **options), [30] * 4)

    assert_same(run(DataLoader), run(data.DataLoader))


@pytest.mark.parametrize(
    ("dataset", "in_order"),
    [
        *itertools.product([Costly([99, 99]), Shards([99, 99])], [True, False]),
        (Computed(99, draw_randomness), True),
    ],
)
def test_a_resumed_epoch_that_is_left_at_once_does_not_rewind_the_workers(dataset, in_order):
    def make():
        options = {"num_workers": 2, "persistent_workers": True, "order": "torch"}
        return DataLoader(dataset, 1, **options)

    def by_key(loader):
        return sorted(loader, key=lambda batch: int(batch[0]))

    first = make()
    outcomes(first, 40)
    second = resumed(make, first)
    second.in_order = in_order
    iter(second)
    assert_same(by_key(second), by_key(first))


class Tells(Shards):
    """It leaves a file for each sample that it has read."""

    def __init__(self, folder):
        super().__init__([400], stall=0.3)
        self.folder = folder

    def load(self, key):
        (self.folder / str(key)).touch()
        return super().load(key)[0]


def test_workers_run_further_ahead_after_a_stall(tmp_path):
    batches = iter(DataLoader(Tells(tmp_path), 1, num_workers=1))
    for _ in range(20):
        next(batches)
    eventually((tmp_path / "25").exists)


def test_a_stream_that_follows_shared_state_is_read_no_further_than_under_torch(tmp_path):
    stream = Tells(tmp_path)
    stream.level = multiprocessing.Value("i", 0)
    loader = DataLoader(stream, 1, num_workers=1)
    for taken, _ in enumerate(itertools.islice(loader, 30), 1):
        assert not (tmp_path / str(taken + 2)).exists()
    assert "shared memory" in str(loader.plan())


def test_the_budget_holds_the_workers_back():
    class Heavy(Shards):
        def load(self, key):
            super().load(key)
            return torch.zeros(1 << 20, dtype=torch.uint8)

    loader = DataLoader(Heavy([60, 60], stall=0.2), 1, num_workers=2, memory_budget=6 << 20)
    assert len(list(loader)) == 120
    assert 1 << 20 <= loader.stats().peak_bytes <= 9 << 20


@pytest.mark.parametrize("seed", range(6))
def test_a_killed_worker_never_shortens_an_epoch(seed):
    rng = random.Random(seed)

    def make():
        return DataLoader(Stateful([30, 41]), 2, num_workers=2, persistent_workers=seed % 2)

    expected = [batch[0].tolist() for batch in make()]
    loader, seen = make(), []
    batches = iter(loader)
    seen += outcomes(batches, rng.randrange(len(expected)))
    os.kill(rng.choice(batches._workers).pid, signal.SIGKILL)
    try:
        seen.extend(batches)
    except RuntimeError as error:
        assert "was killed by SIGKILL" in str(error)  # noqa: PT017
        loader.load_state_dict(loader.state_dict())
        seen += loader
    assert [batch[0].tolist() for batch in seen] == expected


@pytest.mark.parametrize("order", ["auto", "torch"])
def test_other_libraries_can_stop_the_workers(order):
    loader = DataLoader(Keys(40), 2, num_workers=2, persistent_workers=True, order=order)
    batches = iter(loader)
    handles = batches._workers
    assert {one.pid for one in handles} <= {one.pid for one in workers()}
    handles[0].terminate()
    handles[0].join()
    assert [one.is_alive() for one in handles] == [False, True]
    assert [one.exitcode for one in handles] == [-signal.SIGTERM, None]
    batches._shutdown_workers()
    assert not workers()
    with pytest.raises(RuntimeError, match="shut down"):
        next(batches)
    assert flatten(loader) == list(range(40))


class ThreadProcess(threading.Thread):
    """As in MONAI's ThreadDataLoader."""

    pid = exitcode = None


class Threads(multiprocessing.context.ForkContext):
    Process = ThreadProcess


def test_thread_workers_are_left_to_torch():
    loader = DataLoader(Keys(8), 2, num_workers=1, multiprocessing_context=Threads())
    assert "torch's own iterator" in str(loader.plan())
    with pytest.raises(ValueError, match="its workers are threads"):
        loader.state_dict()
    loader.on_error = "skip"
    with pytest.raises(ValueError, match="on_error='skip' cannot work"):
        iter(loader)


def test_a_stream_is_measured_and_reported():
    loader = DataLoader(Shards([6, 5], stall=0.1), 2, num_workers=2)
    list(loader)
    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.slowest) == (11, 6, [])
    assert stats.sample_seconds >= 0.2
    assert any("load" in step or "__iter__" in step for step in stats.steps) == CAN_TRACE
    assert "a batch;" in loader.report()
    assert 'order="samples"' not in loader.report()


@pytest.mark.parametrize("stream", [False, True])
def test_a_loader_without_workers_is_told_what_they_would_gain(stream):
    def load(key):
        time.sleep(0.005)
        return key

    class Slow(Shards):
        def __iter__(self):
            return map(load, range(40))

    loader = DataLoader(Slow([]) if stream else Computed(40, load), 4)
    for _ in loader:
        time.sleep(0.01)
    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.epochs) == (40, 10, 1)
    assert stats.wait_seconds >= 0.2
    assert "num_workers=" in loader.report()

"""state_dict, load_state_dict and the order log."""

import contextlib
import io
import itertools
import json
import random
import resource
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Computed, Gate, Keys, Noisy, Stateful, assert_same, draw_randomness, flatten
from torch.utils import data

from headrace import DataLoader
from headrace._worker import bound

pytestmark = pytest.mark.usefixtures("start_method")

FORMATS = Path(__file__).with_name("formats")


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def uneven(key):
    time.sleep(0.02 * (key % 9 == 4))
    return draw_randomness(key)


class PythonShuffler:
    def __len__(self):
        return 23

    def __iter__(self):
        return iter(random.sample(range(23), 23))


class OwnRandomness(PythonShuffler):
    def __init__(self):
        self.rng = random.Random(random.random())

    def __iter__(self):
        return iter(self.rng.sample(range(23), 23))


class StatefulSampler(OwnRandomness):
    def state_dict(self):
        return {"rng": self.rng.getstate()}

    def load_state_dict(self, state):
        self.rng.setstate(state["rng"])


SAMPLERS = [
    dict,
    lambda: {"shuffle": True},
    lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(random.getrandbits(9))},
    lambda: {"sampler": data.RandomSampler(range(5), True, 23)},
    lambda: {"sampler": data.DistributedSampler(range(23), 2, 1)},
    lambda: {"sampler": PythonShuffler()},
    lambda: {"sampler": StatefulSampler()},
]


@settings(max_examples=25)
@given(
    sampler=st.sampled_from(SAMPLERS),
    order=st.sampled_from(["samples", "batches", "strict", "torch", "inline"]),
    persistent=st.booleans(),
    batch_size=st.sampled_from([1, 4]),
    cuts=st.lists(st.integers(0, 7), min_size=1, max_size=3),
)
def test_a_resumed_epoch_has_the_same_samples(sampler, order, persistent, batch_size, cuts):
    def make(seed, workers):
        seed_everything(seed)
        options = {"num_workers": 2 if order == "torch" else workers, "order": order}
        options = {} if order == "inline" else {**options, "persistent_workers": persistent}
        return DataLoader(Computed(23, uneven), batch_size, collate_fn=list, **options, **sampler())

    def second_epoch(loader):
        list(loader)
        getattr(loader.sampler, "set_epoch", abs)(1)
        return iter(loader)

    expected = list(second_epoch(make(0, 2)))
    loader = make(0, 2)
    iterator = second_epoch(loader)
    batches = []
    for restart, cut in enumerate(cuts, 1):
        batches += itertools.islice(iterator, min(cut, len(loader) - len(batches)))
        state = stored(loader.state_dict())
        loader = make(restart, restart)
        loader.load_state_dict(state)
        iterator = iter(loader)
    batches += iterator
    if order in ("samples", "batches"):
        assert sorted(map(len, batches)) == sorted(map(len, expected))
        assert sorted(itertools.chain(*batches)) == sorted(itertools.chain(*expected))
    else:
        assert batches == expected
    assert len(list(loader)) == len(loader)


@pytest.mark.parametrize("workers", [0, 3])
def test_a_sample_that_was_late_comes_first_after_resuming(tmp_path, workers):
    gate = Gate(tmp_path)
    loader = DataLoader(Keys(42, gate, [1]), 4, num_workers=2, order="samples")
    iterator = iter(loader)
    early = flatten(itertools.islice(iterator, 6))
    state = stored(loader.state_dict())
    gate.open()
    resumed = DataLoader(Keys(42), 4, num_workers=workers, order="samples")
    resumed.load_state_dict(state)
    rest = list(resumed)
    assert 1 in rest[0]
    assert list(map(len, rest)) == [4, 4, 4, 4, 2]
    assert sorted(early + flatten(rest)) == list(range(42))


@pytest.mark.parametrize("options", [{}, {"order": "torch"}, {"num_workers": 0}])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("taken", [2, None])
def test_later_epochs_are_those_of_the_unbroken_run(options, persistent, taken):
    def make():
        chosen = {"num_workers": 2, "in_order": True, **options}
        chosen["persistent_workers"] = persistent and chosen["num_workers"] > 0
        return DataLoader(Computed(12, draw_randomness), 3, True, collate_fn=list, **chosen)

    seed_everything(0)
    loader = make()
    iterator = iter(loader)
    list(itertools.islice(iterator, taken))
    state, generators = stored(loader.state_dict()), (random.getstate(), np.random.get_state())
    torch_generator = torch.get_rng_state()
    expected = ([list(iterator)] if taken else []) + [list(loader), list(loader)]
    resumed = make()
    resumed.load_state_dict(state)
    random.setstate(generators[0])
    np.random.set_state(generators[1])
    torch.set_rng_state(torch_generator)
    assert [list(resumed) for _ in expected] == expected


class Seekable(Noisy):
    """It resumes by its own state, and counts the samples that it makes in a file."""

    def __init__(self, count, gate):
        super().__init__(count)
        self.gate, self.done = gate, 0

    def __iter__(self):
        for key in self.keys()[self.done :]:
            self.done += 1
            self.gate.pass_through()
            yield draw_randomness(key)
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


def always_take_snapshots(_):
    """Otherwise the clock decides how many samples a resume makes again."""
    bound._FREE_SECONDS = 1e9


@pytest.mark.parametrize("seekable", [False, True])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (3, True)])
def test_an_iterable_dataset_resumes_at_every_batch(tmp_path, seekable, workers, persistent):
    def make(folder):
        (tmp_path / folder).mkdir()
        gate = Gate(tmp_path / folder)
        gate.open()
        dataset = Seekable(17, gate) if seekable else Noisy(17)
        options = {"num_workers": workers, "persistent_workers": persistent, "collate_fn": list}
        return DataLoader(dataset, 2, worker_init_fn=always_take_snapshots, **options), gate

    loader, _ = make("whole")
    list(loader)
    run = [(batch, stored(loader.state_dict())) for batch in loader]
    for index, (_, state) in enumerate(run):
        resumed, gate = make(str(index))
        resumed.load_state_dict(state)
        rest = list(resumed)
        assert rest == [batch for batch, _ in run[index + 1 :]]
        assert gate.visits() == seekable * sum(map(len, rest))
    assert sum(map(len, resumed)) == 17


def test_torch_order_resumes_when_its_batches_came_out_of_order(tmp_path):
    gate = Gate(tmp_path)
    options = {"num_workers": 2, "order": "torch", "in_order": False}
    loader = DataLoader(Keys(20, gate, [0]), 2, **options)
    iterator = iter(loader)
    early = flatten(itertools.islice(iterator, 3))
    state = stored(loader.state_dict())
    gate.open()
    resumed = DataLoader(Keys(20), 2, **options)
    resumed.load_state_dict(state)
    assert sorted(early + flatten(resumed)) == list(range(20))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_a_resumed_hugging_face_stream_is_whole_in_later_epochs(options):
    import datasets

    def make():
        stream = datasets.Dataset.from_dict({"key": range(20)}).to_iterable_dataset()
        return DataLoader(stream, 4, **options)

    loader = make()
    loader.load_state_dict(state_of(make()))
    assert [flatten(batch["key"] for batch in loader) for _ in range(2)] == [
        [*range(4, 20)],
        [*range(20)],
    ]


@pytest.mark.parametrize(("epoch", "batches"), [(0, 0), (1, 5)])
def test_after_the_last_batch_set_epoch_says_which_epoch_is_meant(epoch, batches):
    loader, resumed = sharded(0), sharded(0)
    list(itertools.islice(loader, len(loader)))
    resumed.load_state_dict(loader.state_dict())
    resumed.sampler.set_epoch(epoch)
    assert len(list(resumed)) == batches
    assert resumed.sampler.epoch == epoch


def test_a_state_follows_the_iterator_in_use():
    loader = DataLoader(Keys(20), 2)
    iterator = iter(loader)
    next(iterator), next(iter(loader)), next(iterator)
    loader.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="next iterator"):
        next(iterator)
    assert flatten(loader) == list(range(4, 20))


def test_a_state_is_small_whatever_the_datasets_size():
    loader = DataLoader(Keys(1_000_000), 64, True, num_workers=2)
    list(itertools.islice(loader, 200))
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    assert file.tell() < 20_000


def state_of(loader):
    next(iter(loader))
    return loader.state_dict()


def sharded(rank, **options):
    sampler = data.DistributedSampler(Keys(20), 2, rank)
    return DataLoader(Keys(20), 2, sampler=sampler, num_workers=1, **options)


@pytest.mark.parametrize(
    ("make", "change", "text"),
    [
        (lambda: DataLoader(Keys(21), 2), {}, "dataset length was 20, and this one's is 21"),
        (lambda: DataLoader(Computed(20, abs), 2), {}, "dataset was 'Keys'"),
        (lambda: DataLoader(Keys(20), 4), {}, "batch size was 2, and this one's is 4"),
        (lambda: DataLoader(Keys(20), 2), {}, "number of batches was 5"),
        (lambda: sharded(1), {}, "belongs to rank 0, and this is rank 1"),
        (lambda: sharded(0, order="torch"), {}, "same num_workers"),
        (lambda: sharded(0), {"version": 3}, "version 3.*upgrade"),
        (lambda: sharded(0), {"format": None}, "not a state from headrace"),
        (lambda: sharded(0), {"epoch": {}}, "damaged: 'base_seed'"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(make, change, text):
    state = {**state_of(sharded(0)), **change}
    with pytest.raises(ValueError, match=text):
        make().load_state_dict(state)


def test_a_strict_state_serves_every_rank_of_a_distributed_sampler():
    other = sharded(1, in_order=True)
    expected = list(other)[1:]
    other.load_state_dict(state_of(sharded(0, in_order=True)))
    assert_same(list(other), expected)


def test_a_sampler_that_cannot_repeat_itself_is_an_error():
    loader = DataLoader(Keys(23), 4, sampler=OwnRandomness(), num_workers=1)
    loader.load_state_dict(state_of(loader))
    with pytest.raises(ValueError, match="does not draw the keys that it drew before"):
        iter(loader)


def logged_run(workers=3, epochs=2, **options):
    torch.manual_seed(0)
    dataset = Computed(30, uneven)
    options = {"collate_fn": lambda samples: (samples, random.random()), **options}
    loader = DataLoader(dataset, 4, True, num_workers=workers, **options)
    return [list(loader) for _ in range(epochs)], loader


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("order", ["samples", "batches"])
def test_a_replayed_run_is_the_recorded_one(tmp_path, order, persistent):
    log = tmp_path / "order-{rank}.jsonl"
    options = {"order": order, "persistent_workers": persistent}
    logged_run(record=log, **options)
    _, loader = logged_run(epochs=0, record=log, **options)
    gate, held = Gate(tmp_path), tmp_path / "held"

    def hold_the_first(key):
        with contextlib.suppress(FileExistsError):
            held.touch(exist_ok=False)
            gate.pass_through()
        return draw_randomness(key)

    loader.dataset.make = hold_the_first
    iterator = iter(loader)
    early = list(itertools.islice(iterator, 4))
    gate.open()
    recorded = [early + list(iterator), list(loader)]
    assert loader.stats().moved_samples
    assert logged_run(1, replay=log, **options)[0] == recorded
    with pytest.raises(ValueError, match=r"order-0\.jsonl has no record of this epoch"):
        logged_run(1, 3, replay=log, **options)


def test_a_log_goes_on_across_a_crash_and_a_resume(tmp_path):
    log = tmp_path / "order.jsonl"
    _, loader = logged_run(epochs=0, record=log)
    iterator = iter(loader)
    batches = list(itertools.islice(iterator, 3))
    state = loader.state_dict()
    next(iterator)
    log.write_bytes(log.read_bytes() + b'{"epoch": "0-')
    with pytest.raises(ValueError, match="ends before this epoch does"):
        logged_run(epochs=1, replay=log)
    loader.load_state_dict(state)
    batches += loader
    replayed, loader = logged_run(epochs=1, replay=log)
    assert replayed == [batches]
    loader.load_state_dict(state)
    assert list(loader) == batches[3:]


def test_a_wrong_log_is_named_and_never_written_to(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("precious")
    for option in ("record", "replay"):
        with pytest.raises(ValueError, match=r"notes\.txt is not a Headrace order log"):
            logged_run(**{option: notes})
    assert notes.read_text() == "precious"
    lines = (FORMATS / "order_log_1.jsonl").read_text().splitlines()

    def changed(**fields):
        return json.dumps({**json.loads(lines[2]), **fields})

    for line, text in (
        ("<html>", "this is not a batch"),
        (changed(keys=[0]), "this is not a batch"),
        (changed(number=2**64), "this is not a batch"),
        (changed(keys=[0] * 4), "the sampler did not draw these keys"),
    ):
        notes.write_text("\n".join([*lines[:2], line, *lines[3:]]))
        with pytest.raises(ValueError, match=rf"notes\.txt, line 3: {text}"):
            list(first_format_loader(replay=notes))


@pytest.mark.forked_only
@pytest.mark.parametrize("room", [0, 10, 60, 200])
def test_a_short_write_leaves_the_order_log_whole(tmp_path, room):
    log, limits = tmp_path / "log", resource.getrlimit(resource.RLIMIT_FSIZE)
    header = (FORMATS / "seeds_2.jsonl").read_text().splitlines()[0]
    log.write_text(f"{header}\n{' ' * 2**24}\n")  # the limit holds for shared memory too
    batches, got = iter(first_format_loader(record=log)), []
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + room, limits[1]))
    try:
        with pytest.raises(OSError, match="log"):
            got.extend(batches)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    got.extend(batches)
    assert len(got) == 4
    assert list(first_format_loader(replay=log)) == got


def first_format_loader(**options):
    """What wrote the files in formats/, with one key held back."""
    generator = torch.Generator().manual_seed(0)
    dataset = Computed(16, lambda key: (key, random.randrange(100)))
    options = {"num_workers": 2, "order": "samples", "collate_fn": list, **options}
    return DataLoader(dataset, 4, True, generator=generator, **options)


FIRST_FORMAT_BATCHES = [
    [(11, 6), (0, 65), (13, 94), (2, 9)],
    [(6, 13), (9, 90), (10, 90), (15, 93)],
    [(14, 27), (4, 72), (12, 76), (8, 79)],
    [(5, 14), (1, 42), (3, 27), (7, 5)],
]


@pytest.mark.parametrize(
    "saved", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")]
)
def test_an_order_log_of_version_1_replays(tmp_path, saved):
    log = tmp_path / "log"
    log.write_bytes(saved((FORMATS / "order_log_1.jsonl").read_text()).encode())
    assert list(first_format_loader(replay=log)) == FIRST_FORMAT_BATCHES


def test_a_state_of_version_1_resumes():
    loader = first_format_loader()
    loader.load_state_dict(torch.load(FORMATS / "state_1.pt", weights_only=True))
    assert sorted(itertools.chain(*loader)) == sorted(itertools.chain(*FIRST_FORMAT_BATCHES[2:]))


KINDS_OF_STATE = {
    "led by early work": (Computed(40, draw_randomness), {"shuffle": True}),
    "torch": (Computed(40, draw_randomness), {"shuffle": True, "order": "torch"}),
    "stream": (Noisy(40), {}),
    "stream with a state": (Stateful([17, 26]), {}),
    "inline": (
        Computed(40, draw_randomness),
        {"shuffle": True, "num_workers": 0, "persistent_workers": False},
    ),
}


def loader_of_kind(kind, **extra):
    dataset, options = KINDS_OF_STATE[kind]
    options = {"num_workers": 2, "persistent_workers": True, **options, **extra}
    return DataLoader(dataset, 4, collate_fn=list, **options)


@pytest.mark.parametrize("kind", KINDS_OF_STATE)
@pytest.mark.parametrize("version", [1, 2])
def test_each_kind_of_state_of_each_version_resumes(kind, version):
    """The file has, for each: a state from the second epoch, and the batches that followed it."""
    state, rest = torch.load(FORMATS / f"states_{version}.pt", weights_only=True)[kind]
    assert state["version"] == version
    loader = loader_of_kind(kind)
    loader.load_state_dict(state)
    assert sorted(itertools.chain(*loader)) == sorted(itertools.chain(*rest))


def test_an_order_log_of_version_1_with_a_lead_replays():
    _, rest = torch.load(FORMATS / "states_1.pt", weights_only=True)["led by early work"]
    torch.manual_seed(0)
    loader = loader_of_kind("led by early work", replay=FORMATS / "order_log_1_lead.jsonl")
    list(loader)
    torch.rand(1)
    assert list(loader)[2:] == rest

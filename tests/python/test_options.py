"""Headrace's options: they may change between epochs, and they reach every copy of a loader."""

import copy
import functools
import inspect
import itertools
import os
import pickle
import random

import pytest
import stand_ins
import torch
from PIL import Image
from support import Computed, Keys, flatten
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

import headrace
from headrace import DataLoader
from headrace._cli.target import settings_of
from headrace._loader import loader_with
from headrace._plan import overrides
from headrace._plan.options import OPTIONS, Options

pytestmark = pytest.mark.usefixtures("start_method")

ORDERS = ["auto", "torch"]
CHANGED = {
    "order": "strict",
    "native": False,
    "channels_last": True,
    "on_error": "skip",
    "max_errors": 3,
    "max_delay": 5,
    "memory_budget": 1 << 22,
    "profile": "costs",
    "device": "cpu",
    "work_ahead": False,
    "record": "order.jsonl",
    "replay": "earlier.jsonl",
    "connect": "ipc://socket",
}

persistent = functools.partial(DataLoader, num_workers=2, persistent_workers=True)


def fifth_fails(key):
    if key == 5:
        raise OSError("a bad row")
    return key


def own_process(_):
    return os.getpid()


@pytest.fixture
def changed():
    """Another value than the default, for every option."""
    return CHANGED | {"remote": headrace.ray.Workers(2)}


@pytest.fixture(autouse=True)
def own_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("options"))


@pytest.mark.parametrize("order", ORDERS)
def test_on_error_may_change_from_any_value_to_any_other(order):
    loader = persistent(Computed(12, fifth_fails), 4, order=order)
    for on_error in ("skip", "raise", "replace", "skip", "replace", "raise", "skip"):
        loader.on_error = on_error
        if on_error == "raise":
            with pytest.raises(OSError, match="a bad row"):
                list(loader)
            assert loader.errors == []
            continue
        keys = flatten(loader)
        (failure,) = loader.errors
        assert failure.key == 5
        stand_in = [] if on_error == "skip" else [failure.replacement]
        assert keys == [*range(5), *stand_in, *range(6, 12)]


@pytest.mark.parametrize("order", ORDERS)
def test_max_errors_changes_and_the_workers_stay(order):
    loader = persistent(Computed(12, fifth_fails), 4, order=order, on_error="skip")
    first = iter(loader)
    assert len(flatten(first)) == 11
    loader.max_errors = 0
    assert iter(loader) is first
    with pytest.raises(OSError, match="max_errors=0"):
        list(first)


def test_deferral_can_be_turned_off_between_epochs_in_torchs_order(root):
    rows = Computed(2, lambda _: Image.open(root / "a/0.jpg").resize((8, 8)).tobytes())
    loader = persistent(rows, order="torch")
    list(loader)
    loader.native = False
    list(loader)
    assert loader.stats().images_in_c == 2


@pytest.mark.parametrize(("dataset", "workers"), [(range(3), 0), (data.ChainDataset([]), 1)])
def test_patched_actors_are_not_given_to_a_loader_that_cannot_have_them(
    dataset, workers, monkeypatch
):
    monkeypatch.setattr(overrides, "_given", {"remote": headrace.ray.Workers(1)})
    with pytest.warns(UserWarning, match="is not given to the loader"):
        loader = DataLoader(dataset, num_workers=workers)
    assert len(list(loader)) == len(dataset)


def test_the_plan_follows_each_change(root):
    steps = tv.Compose([tv.Resize((8, 8)), tv.ToTensor()])
    loader = persistent(datasets.ImageFolder(root, steps), 2, True)
    for name, value, words in [
        ("max_delay", 3, "more than 3 batches late"),
        ("memory_budget", 1 << 22, "a budget of 4 MiB"),
        ("work_ahead", False, "work_ahead=False"),
        ("native", False, "native=False"),
        ("order", "batches", "batches: as asked"),
        ("order", "torch", "torch: as asked"),
        ("order", "auto", "only shuffles"),
        ("in_order", True, "strict: in_order=True"),
    ]:
        assert len(list(loader)) == 3
        assert words not in str(loader.plan())
        setattr(loader, name, value)
        assert len(list(loader)) == 3
        assert words in str(loader.plan())


@pytest.mark.parametrize("order", ORDERS)
def test_the_layout_and_the_device_change(order, tmp_path, monkeypatch):
    cuda = stand_ins.Cuda(tmp_path)
    cuda.install(monkeypatch)
    loader = persistent([torch.ones(3, 80, 80)] * 4, 2, order=order)
    assert all(batch.is_contiguous() for batch in loader)
    loader.channels_last = True
    assert [batch.stride(1) for batch in loader] == [1, 1]
    loader.device = "cuda"
    batches = list(loader)
    assert len(cuda._targets) == 2
    cuda.finish()
    assert all(batch.eq(1).all() for batch in batches)


def test_files_are_taken_up_between_epochs():
    def second_epoch(**options):
        torch.manual_seed(0)
        loader = persistent(Keys(16), 4, True)
        list(loader)
        vars(loader).update(options, max_delay=9)  # new workers for both, as replay takes them
        return flatten(loader), loader.plan().order

    recorded, _ = second_epoch(record="order.jsonl", profile="costs")
    assert os.path.getsize("costs")
    assert second_epoch(replay="order.jsonl") == (recorded, "strict")


def test_a_bad_value_is_refused_and_can_be_mended():
    loader = persistent(Keys(8), 4)
    list(loader)
    for name, value, text in (("max_delay", -1, "max_delay"), ("native", True, "cannot run in C")):
        before = getattr(loader, name)
        setattr(loader, name, value)
        with pytest.raises(ValueError, match=text):
            iter(loader)
        setattr(loader, name, before)
        assert flatten(loader) == list(range(8))


class OwnGenerator(Keys):
    def __getitem__(self, key):
        return self.rng.getrandbits(60)


def seed_own_generator(_):
    info = data.get_worker_info()
    info.dataset.rng = random.Random(info.seed)


@pytest.mark.parametrize("order", ["strict", "torch"])
def test_new_workers_do_not_repeat_the_draws_of_the_old(order):
    loader = persistent(OwnGenerator(8), 2, order=order, worker_init_fn=seed_own_generator)
    draws = []
    for on_error in ("raise", "skip", "raise"):
        loader.on_error = on_error
        draws += flatten(loader)
    assert len(set(draws)) == 24


def test_a_subclass_may_finish_its_sampler_after_the_constructor():
    class Late(DataLoader):
        def __init__(self):
            super().__init__(Keys(4), 2, num_workers=1)
            self.batches = [[3, 2], [1]]

        _index_sampler = property(lambda self: self.batches)

    assert flatten(Late()) == [3, 2, 1]
    assert inspect.getsource(DataLoader).startswith("class DataLoader")


class ShufflesAtOnce:
    def __init__(self):
        self.rng = random.Random(0)

    def __iter__(self):
        return iter([[key] for key in self.rng.sample(range(12), 12)])


@pytest.mark.parametrize(("workers", "order"), [(0, "auto"), (1, "auto"), (1, "torch")])
def test_a_sampler_that_draws_in_iter_is_asked_as_often_on_resuming(workers, order):
    first, second = (
        DataLoader(Keys(12), batch_sampler=ShufflesAtOnce(), num_workers=workers, order=order)
        for _ in range(2)
    )
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert flatten(second) == flatten(batches)


class Counted(data.Sampler):
    """It has a state, and goes on from it, as torchdata's samplers do."""

    done = start = 0

    def __iter__(self):
        start, self.start = self.start, 0
        for self.done in range(start + 1, 41):
            yield self.done - 1

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


@pytest.mark.parametrize("order", ORDERS)
def test_a_change_after_an_early_break_loses_no_sample(order):
    loader = persistent(Keys(40), 2, sampler=Counted(), order=order)
    old = iter(loader)
    next(old)
    loader.on_error = "skip"
    assert flatten(loader) == list(range(40))
    with pytest.raises(RuntimeError, match="options have changed"):
        next(old)


@pytest.mark.parametrize("order", ORDERS)
def test_torchs_own_attributes_act_as_under_torch(order):
    def processes(loader):
        first = set(flatten(loader))
        loader.collate_fn, loader.num_workers = len, 1
        return [batch.shape for batch in loader], set(flatten(loader)) == first

    make = functools.partial(Computed, 4, own_process)
    theirs = data.DataLoader(make(), 2, num_workers=1, persistent_workers=True)
    ours = persistent(make(), 2, num_workers=1, order=order, worker_init_fn=id)
    assert processes(ours) == processes(theirs)


def test_any_changes_keep_each_sample_once():
    rng = random.Random(0)
    choices = {
        "order": ["auto", "strict", "batches", "torch"],
        "on_error": ["raise", "skip"],
        "max_delay": [0, 9],
        "work_ahead": [True, False],
        "record": [None],
    }
    loader = persistent(Keys(21), 4, True)
    for _ in range(12):
        name = rng.choice(list(choices))
        setattr(loader, name, rng.choice(choices[name]))
        list(itertools.islice(loader, rng.randrange(3)))
        assert sorted(flatten(loader)) == list(range(21))


def options_of(loader):
    return {name: getattr(loader, name) for name in OPTIONS}


def test_every_option_is_an_argument_and_reaches_every_copy(changed):
    from lightning.pytorch.utilities.data import _update_dataloader

    assert changed.keys() == set(OPTIONS) == Options(**changed).differences(Options())
    assert set(OPTIONS) <= inspect.signature(DataLoader).parameters.keys()
    loader = DataLoader(Keys(8), 2, num_workers=1, **changed)
    for other in (
        copy.copy(loader),
        loader_with(settings_of(loader)),
        _update_dataloader(loader, data.SequentialSampler(range(8))),
    ):
        assert options_of(other) == changed
    again = pickle.loads(pickle.dumps(loader))
    assert options_of(again) | {"remote": loader.remote} == changed
    with pytest.raises(TypeError, match="unexpected keyword argument 'max_delays'"):
        DataLoader(Keys(8), max_delays=1)


def test_accelerate_keeps_every_option_when_it_skips_batches(changed):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    headrace.attach(accelerator)
    prepared = accelerator.prepare(DataLoader(Keys(8), 2, num_workers=1, **changed))
    assert options_of(prepared.base_dataloader) == changed
    with pytest.warns(UserWarning, match="no loader state for batch 1"):
        rest = accelerator.skip_first_batches(prepared, 1).base_dataloader
    assert options_of(rest) == changed | {"replay": None}  # a log cannot be skipped in
    assert len(rest) == 3

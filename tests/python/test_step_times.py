"""The timing of a Python worker's steps: what it names, and that the user's code never notices."""

import contextlib
import gc
import signal
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest
import torch
from support import Computed, import_monai
from torch.utils import data
from torchvision import transforms as tv
from torchvision.transforms import v2

from headrace import DataLoader
from headrace._worker import steps


class Port:
    def __init__(self):
        self.seconds, self.traces = {}, 0

    def add_step_time(self, name, seconds):
        self.seconds[name.decode()] = self.seconds.get(name.decode(), 0) + seconds

    def discount(self, seconds):
        self.traces += 1


class Rows(data.Dataset):
    def __init__(self, transform, sample=None):
        self.transform, self.sample = transform, sample

    def __len__(self):
        return 8

    def __getitem__(self, key):
        return self.transform(key if self.sample is None else self.sample)


@pytest.fixture(autouse=True)
def no_other_tracer():
    if sys.gettrace() is not None or not steps.CAN_TRACE:
        pytest.skip("steps are not timed under a debugger, coverage or Python 3.10")
    yield
    assert sys.gettrace() is None


def times_of(dataset, calls=3):
    port = Port()
    load = steps.timed(port, dataset.__getitem__)
    for key in range(calls):
        load(key)
    return port


def costliest(dataset):
    """The costly step takes at least 20 ms, and all others microseconds."""
    seconds = times_of(dataset).seconds
    return max(seconds, key=seconds.get)


def pause(value):
    time.sleep(0.02)
    return value


class Slow(torch.nn.Module):
    def forward(self, value):
        return pause(value)


class Cheap:
    def __call__(self, value):
        return value


class Declines:
    def __call__(self, value):
        raise KeyError


class Forgiving(Rows):
    def __getitem__(self, key):
        try:
            Declines()(key)
        except KeyError:
            time.sleep(0)
        return self.transform(key)


class OwnLine(Rows):
    def __getitem__(self, key):
        value = Cheap()(key)
        time.sleep(0.02)
        return Cheap()(value)

    LINE = __getitem__.__code__.co_firstlineno + 2


class Crops(Rows):
    def __getitem__(self, key):
        return [one(key) for one in self.transform]


class Recovers(Rows):
    def __getitem__(self, key):
        with contextlib.suppress(KeyError):
            self.transform(key)
        time.sleep(0.02)

    LINE = __getitem__.__code__.co_firstlineno + 3


class FallsBack(Rows):
    def __getitem__(self, key):
        try:
            Declines()(key)
        except KeyError:
            pause(key)


def count():
    yield from range(8)


def read(key, transform=None):
    time.sleep(0.02)


class Reads(Rows):
    def __getitem__(self, key):
        return read(next(self.sample))


@pytest.mark.parametrize(
    ("dataset", "name"),
    [
        (Rows(tv.Compose([Cheap(), Slow(), Cheap()])), "Slow"),
        (Rows(v2.Compose([Cheap(), v2.RandomApply([Slow()], 1)])), "Slow"),
        (Rows(torch.nn.Sequential(torch.nn.Identity(), Slow())), "Slow"),
        (Rows(tv.Compose([tv.Lambda(pause), Cheap()])), "pause"),
        (data.Subset(Rows(Slow()), range(8)), "Slow"),
        (Forgiving(tv.Compose([Cheap(), Slow()])), "Slow"),
        (Recovers(tv.Compose([Declines()])), f"Recovers.__getitem__, line {Recovers.LINE}"),
        (FallsBack(None), "Declines, and what follows"),
        (Reads(None, count()), "read"),
        (Crops([Cheap(), Slow()]), "Slow"),
        (
            OwnLine(None),
            f"OwnLine.__getitem__, line {OwnLine.LINE}",
        ),
    ],
)
def test_the_costly_step_is_named(dataset, name):
    assert costliest(dataset) == name


def test_within_monai():
    import_monai()
    from monai import transforms
    from monai.data import Dataset

    class SlowCrop(transforms.MapTransform):
        def __call__(self, sample):
            return pause(sample)

    inner = transforms.OneOf([SlowCrop("image")])
    cheap = transforms.Identityd("image")
    chain = transforms.Compose([cheap, inner, cheap])
    assert costliest(Dataset([{"image": torch.zeros(1, 4, 4)}] * 3, chain)) == "SlowCrop"


def test_within_albumentations(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # it would ask the network
    import albumentations

    class SlowBlur(albumentations.ImageOnlyTransform):
        def apply(self, image, **_):
            return pause(image)

    class Photos(Rows):
        def __getitem__(self, key):
            return self.transform(image=np.zeros((4, 4, 3), np.uint8))["image"]

    inner = albumentations.OneOf([SlowBlur(p=1)], p=1)
    assert costliest(Photos(albumentations.Compose([albumentations.NoOp(), inner]))) == "SlowBlur"


def test_a_traced_sample_stands_for_those_that_are_not():
    port = Port()
    load = steps.timed(port, Rows(lambda _: time.sleep(0.0002)).__getitem__)
    for key in range(1000):
        load(key)
    assert 8 <= port.traces < 200
    assert sum(port.seconds.values()) >= 0.0002 * 800


def test_a_long_loop_in_a_dataset_is_not_traced_to_its_end():
    class Loops(Rows):
        def __getitem__(self, key):
            for _ in range(5000):
                tracer = sys.gettrace()
            seen.append(tracer)
            return pause(key)

    seen = []
    assert costliest(Loops(None)).endswith(", and what follows")
    assert seen == [None] * 3


def test_a_step_that_keeps_its_frame_does_not_bring_the_tracer_back_later():
    kept = []
    assert costliest(Rows(tv.Compose([lambda key: kept.append(sys._getframe()), Slow()]))).endswith(
        ", and what follows"
    )
    kept.clear()
    assert sys.gettrace() is None


def test_the_users_own_tracer_is_left_alone():
    def theirs(frame, event, _):
        seen.append(frame.f_code.co_name)

    seen = []
    port = times_of(Rows(tv.Compose([lambda key: sys.settrace(theirs), Cheap()])))
    assert sys.gettrace() is theirs
    sys.settrace(None)
    assert seen.count("__getitem__") == 2
    assert port.traces == 1


def test_an_exception_from_a_signal_handler_is_not_lost(monkeypatch):
    def interrupted(*_):
        raise TimeoutError

    monkeypatch.setattr(steps._Trace, "_on_return", interrupted)
    with pytest.raises(TimeoutError):
        times_of(Rows(Cheap()))


def test_nothing_of_a_sample_is_kept_alive():
    references = []

    def make(_):
        references.append(weakref.ref(value := torch.zeros(1)))
        return value

    gc.disable()
    try:
        times_of(Rows(tv.Compose([make, Cheap(), lambda value: types.SimpleNamespace(x=value)])))
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def surroundings(_):
    timers = map(signal.getitimer, (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF))
    return [sys.getswitchinterval(), threading.active_count(), sys.gettrace(), *timers]


def test_a_transform_finds_its_worker_as_under_torch():
    ours, theirs = (
        list(kind(Computed(8, surroundings), 4, num_workers=1, collate_fn=list))
        for kind in (DataLoader, data.DataLoader)
    )
    assert ours == [theirs[0]] * 2  # torch's worker starts a thread to send its first batch


def descend(depth, *spare):
    return descend(depth - 1, *spare) if depth else sum(range(50))


def collect_often(_):
    """The pause stands for a finaliser that lets another thread run."""
    gc.callbacks.append(lambda *_: time.sleep(0))
    gc.set_threshold(10)


def test_a_collection_may_begin_just_as_python_calls_the_tracer():
    before, callback = gc.get_threshold(), lambda *_: None
    gc.callbacks.append(callback)
    try:
        for threshold in list(range(1, 30)) * 10:
            gc.set_threshold(threshold)
            assert times_of(Rows(tv.Compose([Cheap(), Cheap()]))).traces == 3
    finally:
        gc.set_threshold(*before)
        gc.callbacks.remove(callback)


def test_deep_stacks_and_frequent_collections_kill_no_worker():
    dataset = Computed(512, lambda key: sum(descend(40, [key]) for _ in range(20)))
    loader = DataLoader(dataset, 64, num_workers=2, worker_init_fn=collect_often)
    assert len(torch.cat(list(loader))) == 512
    assert loader.stats().replaced_workers == 0
    assert next(iter(loader.stats().steps)).startswith("lambda in test_step_times.py")

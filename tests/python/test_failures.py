"""Errors reach the user, nothing hangs, and no process is left."""

import ctypes
import functools
import os
import signal
import sys
import threading
import time

import pytest
import torch
from support import Computed, Gate, Keys, eventually, failing_at, flatten, linger, throw
from torch.utils import data

from headrace import DataLoader
from headrace._base import stalls

pytestmark = pytest.mark.usefixtures("start_method")


@pytest.mark.parametrize("options", [{}, {"collate_fn": list}])
@pytest.mark.parametrize("kind", [ValueError, KeyError, FileNotFoundError])
def test_an_exception_comes_at_its_place_and_the_epoch_goes_on(kind, options):
    loader = DataLoader(failing_at(5, lambda: throw(kind("cursed"))), 4, num_workers=2, **options)
    iterator = iter(loader)
    assert flatten([next(iterator)]) == [0, 1, 2, 3]
    with pytest.raises(kind, match=r"(?s)while loading sample 5\b.*in throw.*cursed"):
        next(iterator)
    assert flatten(iterator) == [8, 9, 10, 11]


def test_exceptions_that_cannot_travel_or_would_end_the_loop():
    class LocalError(Exception):
        pass

    for error in (LocalError("cursed"), StopIteration("cursed")):
        with pytest.raises(RuntimeError, match=r"(?s)sample 5.*cursed"):
            list(DataLoader(failing_at(5, lambda error=error: throw(error)), 4, num_workers=2))


@pytest.mark.parametrize(
    ("dataset", "collate_fn", "kind", "text"),
    [
        (Keys(8), lambda batch: 1 / batch[0], ZeroDivisionError, r"collating the keys \[0, 1\]"),
        (Computed(8, torch.ones), None, RuntimeError, "stack expects each tensor to be equal size"),
        (Computed(8, lambda key: None), None, TypeError, "batch must contain tensors"),
        (Computed(8, lambda key: threading.Lock()), list, TypeError, r"pickling the keys \[0, 1\]"),
    ],
)
def test_a_batch_that_cannot_be_made_is_an_error(dataset, collate_fn, kind, text):
    with pytest.raises(kind, match=text):
        next(iter(DataLoader(dataset, 2, num_workers=2, collate_fn=collate_fn)))


def test_a_samplers_error_comes_after_its_batches():
    def sampler():
        yield from range(4)
        raise LookupError("out of ideas")

    iterator = iter(DataLoader(Keys(8), 2, sampler=sampler(), num_workers=2))
    assert flatten([next(iterator), next(iterator)]) == [0, 1, 2, 3]
    with pytest.raises(LookupError, match="out of ideas"):
        next(iterator)


def test_a_failing_worker_init_fn_is_reported():
    def initialise(_):
        linger()
        raise OSError("no licence")

    with pytest.raises(OSError, match="no licence"):
        list(DataLoader(Keys(8), num_workers=2, worker_init_fn=initialise))


def test_workers_are_set_up_once_each_as_under_torch(tmp_path, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)

    def initialise(worker):
        info = data.get_worker_info()
        info.dataset.make = lambda key: (time.sleep(0.01), info.num_workers, info.id == worker)[1:]
        (tmp_path / f"{worker} {torch.get_num_threads()}").touch(exist_ok=False)

    options = {"worker_init_fn": initialise, "collate_fn": set, "order": "samples"}
    assert all(
        batch == {(2, True)}
        for batch in DataLoader(Computed(30, None), 2, num_workers=2, **options)
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0 1", "1 1"]


@pytest.mark.parametrize("order", ["strict", "torch"])
def test_a_stuck_sample_brings_a_warning_with_its_stack(tmp_path, monkeypatch, order):
    monkeypatch.setattr(stalls, "FIRST_WARNING_SECONDS", 0.05)
    gate = Gate(tmp_path)
    iterator = iter(DataLoader(Keys(4, gate, [2]), 4, num_workers=2, order=order))
    eventually(gate.visits)
    text = r"(?s)(loading sample 2 for|keys \[0, 1, 2, 3\]).*in pass_through.*in __getitem__"
    with pytest.warns(RuntimeWarning, match=text) as caught:  # noqa: PT031
        opener = threading.Thread(target=lambda: (eventually(lambda: len(caught)), gate.open()))
        opener.start()
        assert flatten(iterator) == [0, 1, 2, 3]
    opener.join()


def deadlock_with_the_gil():
    library = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(128)
    library.pthread_mutex_lock(mutex)
    library.pthread_mutex_lock(mutex)


@pytest.mark.parametrize("order", ["strict", "torch"])
def test_a_deadlock_in_native_code_times_out_with_its_stack(tmp_path, order):
    entered = tmp_path / "entered"
    dataset = failing_at(0, lambda: (entered.touch(), deadlock_with_the_gil()))
    iterator = iter(DataLoader(dataset, num_workers=1, timeout=0.5, order=order))
    eventually(entered.exists)
    text = r"(?s)timed out after 0.5 seconds.*(sample 0|keys \[0\]).*in deadlock_with_the_gil"
    with pytest.raises(RuntimeError, match=text):
        next(iterator)
    del iterator


class Unreadable:
    def __reduce__(self):
        return int, ("cursed",)


@pytest.mark.parametrize("order", ["strict", "torch"])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (threading.Lock, TypeError),
        (Unreadable, (RuntimeError, ValueError)),
        (lambda: functools.reduce(lambda inner, _: [inner], range(10**5), []), RecursionError),
        (lambda: throw(ValueError(threading.Lock())), ValueError),
    ],
)
def test_what_cannot_be_pickled_is_an_error_with_its_key(make, kind, order):
    iterator = iter(DataLoader(failing_at(1, make), 1, num_workers=2, collate_fn=list, order=order))
    assert next(iterator) == [0]
    with pytest.raises(kind, match=r"\[1\]|sample 1"):
        next(iterator)
    assert flatten(iterator) == list(range(2, 12))


def test_an_interrupt_in_the_sampler_does_not_pass_for_the_epochs_end():
    class Sampler:
        armed = True

        def __iter__(self):
            yield from range(6)
            if self.armed:
                self.armed = False
                raise KeyboardInterrupt
            yield from range(6, 10)

    loader = DataLoader(Keys(10), sampler=Sampler(), num_workers=1)
    iterator, keys = iter(loader), []
    with pytest.raises(KeyboardInterrupt):
        keys.extend(iterator)
    with pytest.raises(RuntimeError, match="interrupted while its sampler"):
        next(iterator)
    loader.load_state_dict(loader.state_dict())
    assert flatten([*keys, *loader]) == list(range(10))


@pytest.mark.parametrize("order", ["strict", "torch"])
def test_workers_leave_ctrl_c_to_the_trainer(order):
    dataset = Computed(4, lambda key: os.kill(os.getpid(), signal.SIGINT) or key)
    loader = DataLoader(dataset, num_workers=1, order=order)
    assert (flatten(loader), loader.stats().replaced_workers) == ([0, 1, 2, 3], 0)


class Interrupting:
    armed = True

    def __reduce__(self):
        return interrupt_once, ()


def interrupt_once():
    armed, Interrupting.armed = Interrupting.armed, False
    return throw(KeyboardInterrupt()) if armed else "whole"


def test_an_interrupt_while_unpickling_loses_no_batch():
    Interrupting.armed = True
    collate = lambda keys: (torch.tensor(keys), Interrupting())  # noqa: E731
    iterator = iter(DataLoader(Keys(4), 2, num_workers=1, collate_fn=collate))
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    assert [(keys.tolist(), text) for keys, text in iterator] == [
        ([0, 1], "whole"),
        ([2, 3], "whole"),
    ]


def test_a_worker_that_is_slow_to_wake_still_gets_work():
    def spin():
        while True:
            pass

    def initialise(_):
        sys.setswitchinterval(0.02)
        threading.Thread(target=spin, daemon=True).start()

    loader = DataLoader(Keys(40), 4, num_workers=1, worker_init_fn=initialise)
    assert flatten(loader) == list(range(40))


def test_an_interrupt_during_the_wait_loses_no_batch(tmp_path):
    gate = Gate(tmp_path)
    trainer = os.getpid()

    def sample(key):
        gate.pass_through()
        if key == 0:
            os.kill(trainer, signal.SIGUSR1)
        return key

    previous = signal.signal(signal.SIGUSR1, lambda *_: throw(InterruptedError()))
    iterator = iter(DataLoader(Computed(4, sample), num_workers=1))
    keys = []
    with pytest.raises(InterruptedError):  # noqa: PT012
        gate.open()
        keys.extend(iterator)
    signal.signal(signal.SIGUSR1, previous)
    assert flatten([*keys, *iterator]) == [0, 1, 2, 3]

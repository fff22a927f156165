"""Exceptions from signal handlers, inside next() and iter()."""

import contextlib
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Keys, Stateful, eventually, flatten

import headrace
from headrace import DataLoader
from headrace._epoch.runtime_iterator import RuntimeIterator
from headrace._runtime.job import Epoch

PACKAGE = os.path.dirname(headrace.__file__)


class AlarmError(Exception):
    pass


def raise_alarm(*_):
    raise AlarmError


@contextlib.contextmanager
def handling(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)


def with_signal(method, moment):
    """The signal comes at that call or return of a function within it, but for those returns at
    which Python runs no handler. It gives the result, or None if the handler has raised."""
    events, outermost = itertools.count(), []

    def count(frame, event, _):
        outermost.append(frame)
        is_last = frame is outermost[0] or frame.f_code is Epoch.__next__.__code__
        is_ours = frame.f_code.co_filename.startswith(PACKAGE)
        is_moment = event != "c_call" and not (event == "return" and is_last)
        if is_moment and is_ours and next(events) == moment:
            sys.setprofile(None)
            os.kill(os.getpid(), signal.SIGUSR1)

    sys.setprofile(count)
    try:
        return method()
    except AlarmError:
        return None
    finally:
        sys.setprofile(None)
        outermost.clear()


def next_with_signal(batches, moment, may_be_quick=False):
    batches._quick_turns *= may_be_quick
    return with_signal(batches.__next__, moment)


class Shuffles:
    def __iter__(self):
        yield from range(599, -1, -1)


LOADERS = {
    "samples": lambda: DataLoader(Keys(600), 2, True, num_workers=2),
    "a sampler": lambda: DataLoader(Keys(600), 2, sampler=Shuffles(), num_workers=2),
    "torch": lambda: DataLoader(Keys(600), 2, True, num_workers=2, order="torch"),
    "a stream": lambda: DataLoader(
        Stateful([280, 320]), 2, num_workers=2, collate_fn=lambda rows: [row[0] for row in rows]
    ),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_no_batch_is_lost_wherever_the_signal_comes(kind):
    batches, got, interrupted = iter(LOADERS[kind]()), [], 0
    with handling(raise_alarm):
        for moment in range(250):
            batch = next_with_signal(batches, moment)
            interrupted += batch is None
            got.append(next(batches) if batch is None else batch)
        assert signal.getsignal(signal.SIGUSR1) is raise_alarm
    assert interrupted > 30
    assert sorted(flatten([*got, *batches])) == sorted(flatten(LOADERS[kind]()))


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize("moment", [30, 60])
def test_a_state_that_the_handler_takes_owes_the_batch(kind, moment):
    first, second, states = LOADERS[kind](), LOADERS[kind](), []
    batches = iter(first)
    got = [next(batches) for _ in range(3)]
    with handling(lambda *_: states.append(first.state_dict()) or raise_alarm()):
        assert next_with_signal(batches, moment) is None
    second.load_state_dict(*states)
    assert sorted(flatten([*got, *second])) == sorted(flatten(LOADERS[kind]()))


@pytest.mark.parametrize("order", ["samples", "torch"])
def test_persistent_workers_go_on_wherever_the_signal_comes_in_iter(order):
    options = {"persistent_workers": True, "timeout": 60, "order": order}
    loader, interrupted = DataLoader(Keys(12), 2, True, num_workers=2, **options), 0
    with handling(raise_alarm):
        for moment in range(0, 600, 7):
            next(iter(loader))
            interrupted += with_signal(loader.__iter__, moment) is None
            assert sorted(flatten(loader)) == list(range(12))
    assert interrupted > 20


@pytest.mark.parametrize("kind", LOADERS)
def test_a_loaded_state_outlasts_an_interrupt_in_iter(kind, monkeypatch):
    first, second, third = (LOADERS[kind]() for _ in range(3))
    got = list(itertools.islice(first, 100))
    second.load_state_dict(first.state_dict())
    with monkeypatch.context() as patch, pytest.raises(AlarmError):  # noqa: PT012
        patch.setattr(RuntimeIterator, "_supply", raise_alarm)
        iter(second)
    third.load_state_dict(second.state_dict())
    for loader in (second, third):
        assert sorted(flatten([*got, *loader])) == sorted(flatten(LOADERS[kind]()))


def test_another_thread_gets_the_batch_that_the_handler_held_up():
    batches = iter(LOADERS["samples"]())
    with handling(raise_alarm):
        assert next_with_signal(batches, 30) is None
    with ThreadPoolExecutor(1) as pool:
        assert sorted(pool.submit(flatten, batches).result()) == list(range(600))


def test_a_sampler_that_never_returns_can_be_interrupted():
    class Stuck:
        is_stuck = True

        def __iter__(self):
            yield from range(4)
            if self.is_stuck:
                os.kill(os.getpid(), signal.SIGUSR1)
                threading.Event().wait()
            yield from range(4, 8)

    loader, got = DataLoader(Keys(8), 2, sampler=Stuck(), num_workers=1, prefetch_factor=1), []
    batches = iter(loader)
    with handling(raise_alarm), pytest.raises(AlarmError):
        got.extend(batches)
    with pytest.raises(RuntimeError, match="interrupted while its sampler was being read"):
        next(batches)
    loader.sampler.is_stuck = False
    loader.load_state_dict(loader.state_dict())
    assert flatten([*got, *loader]) == list(range(8))


def after_a_quick_turn(loader):
    """An iterator whose next batch is ready, and will take the short way."""
    batches, got = iter(loader), []
    while not got or batches._quick_turns < 2:
        got.append(next(batches))
    eventually(lambda: not any(one.keys for one in batches.runtime.activity()))
    return batches, got


def test_the_short_way_loses_nothing_and_keeps_the_state_exact():
    def make():
        return DataLoader(Keys(200), 2, num_workers=2, prefetch_factor=16, persistent_workers=True)

    loader, interrupted = make(), 0
    for moment in range(6):
        batches, got = after_a_quick_turn(loader)
        with handling(raise_alarm):
            batch = next_with_signal(batches, moment, True)
        interrupted += batch is None
        got += [] if batch is None else [batch]
        assert batch is None or loader.last_keys == batch.tolist()
        (second := make()).load_state_dict(loader.state_dict())
        assert flatten([*got, *second]) == flatten([*got, *batches]) == list(range(200))
    assert interrupted


def test_threads_that_share_an_iterator_get_each_batch_once():
    batches = iter(DataLoader(Keys(20_000), 2, num_workers=2, prefetch_factor=16))
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            others = [pool.submit(flatten, batches) for _ in range(3)]
            keys = flatten(batches) + [key for other in others for key in other.result()]
    finally:
        sys.setswitchinterval(before)
    assert sorted(keys) == list(range(20_000))

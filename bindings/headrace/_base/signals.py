"""Putting off Python's signal handlers, whose exceptions would leave an iterator half changed.

All of this is for the main thread, where handlers run."""

import contextlib
import inspect
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from headrace import _core
from headrace._compat.signals import module

_NUMBERS = sorted(map(int, signal.valid_signals()))
_LONGEST_SECONDS = 0.5  # so that a sampler which never returns can still be interrupted

_is_deferring = _raised = False
_stand_ins: list[tuple[int, "_StandIn"]] = []
_deferred: dict[int, tuple[Callable[..., Any], float]] = {}  # and since when
_watching = threading.Lock()


class _StandIn:
    def __init__(self, handler: Any) -> None:
        self.handler: Any = handler.handler if isinstance(handler, _StandIn) else handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global _raised
        _, since = _deferred.setdefault(number, (self.handler, time.monotonic()))
        # That one does nothing, and its event loop would hear of a repeated signal twice.
        is_idle = getattr(self.handler, "__module__", None) == "asyncio.unix_events"
        if _is_deferring and not is_idle and time.monotonic() - since < _LONGEST_SECONDS:
            _start_watching()
            return
        _deferred.pop(number, None)
        try:
            self.handler(number, frame)
        except BaseException:
            _raised = _is_deferring
            raise


def has_raised() -> bool:
    """Whether a handler that could wait no longer has, since `defer`."""
    return _raised and threading.current_thread() is threading.main_thread()


def _start_watching() -> None:
    if _watching.acquire(blocking=False):
        try:
            threading.Thread(target=_watch, name="headrace-signals", daemon=True).start()
        except RuntimeError:  # then only a second signal ends a long wait
            _watching.release()


def _watch() -> None:
    """Sends a signal again once it has waited too long."""
    try:
        while _deferred:
            time.sleep(_LONGEST_SECONDS / 10)
            for number, (_, since) in list(_deferred.items()):
                if _is_deferring and time.monotonic() - since >= _LONGEST_SECONDS:
                    signal.pthread_kill(threading.main_thread().ident or 0, number)
    finally:
        _watching.release()


def _forget() -> None:
    global _is_deferring, _watching
    _is_deferring, _watching = False, threading.Lock()
    _deferred.clear()


os.register_at_fork(after_in_child=_forget)


def defer() -> bool:
    """Until `resume`. False if they are put off already."""
    global _is_deferring
    if _is_deferring:
        return False
    quick = module()
    handlers = list(map(quick.getsignal, _NUMBERS))
    for number in itertools.compress(_NUMBERS, map(callable, handlers)):
        stand_in = _StandIn(quick.getsignal(number))
        _stand_ins.append((number, stand_in))
        _core.keeping_signal_action(quick.signal, number, stand_in)
    _is_deferring = True
    return True


def run_deferred() -> None:
    """Where an exception does no harm."""
    if _deferred and threading.current_thread() is threading.main_thread():
        number = min(_deferred)
        handler, _ = _deferred.pop(number)
        try:
            handler(number, inspect.currentframe())
        finally:
            run_deferred()


def resume() -> None:
    """A stand-in that an exception leaves in place calls its handler at once."""
    global _is_deferring, _raised
    _is_deferring = _raised = False
    try:
        quick = module()
        while _stand_ins:
            number, stand_in = _stand_ins[-1]
            if quick.getsignal(number) is stand_in:
                _core.keeping_signal_action(quick.signal, number, stand_in.handler)
            _stand_ins.pop()
    finally:
        run_deferred()


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """For any thread."""
    defers = False
    try:
        defers = threading.current_thread() is threading.main_thread() and defer()
        yield
    finally:
        if defers:
            resume()

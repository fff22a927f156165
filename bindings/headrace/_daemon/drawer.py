"""Draws a served sampler's epochs, without holding up the daemon or its other datasets.

A draw seeds the global generators, so it takes a process of its own."""

import contextlib
import multiprocessing
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import torch

from headrace import _core
from headrace._worker.process import shed_signal_handlers

NO_KEYS = _core.KeyList(0, b"", b"", b"")

_Draw = Callable[[int], _core.KeyList]


def _attempt(draw: _Draw, epoch: int) -> tuple[Any, str | None]:
    try:
        return tuple(draw(epoch)), None
    except Exception as error:
        return tuple(NO_KEYS), ascii(error)


def _answer(draw: _Draw, line: Any) -> None:
    shed_signal_handlers()
    _core.become_worker(os.dup(line.fileno()), False)
    multiprocessing.current_process().daemon = False  # or the sampler may have no children
    torch.set_num_threads(1)
    with contextlib.suppress(EOFError, OSError):
        while True:
            line.send(_attempt(draw, line.recv()))


class Drawer:
    def __init__(self, draw: _Draw, daemon: _core.Daemon) -> None:
        self._draw, self._daemon = draw, daemon
        self._requests: queue.SimpleQueue[_core.KeyRequest] = queue.SimpleQueue()
        self._child: Any = None
        self._is_closed = False
        if not torch.cuda.is_initialized():  # a forked sampler could not use it
            self._start()
        threading.Thread(target=self._run, name="headrace-drawer", daemon=True).start()

    def _start(self) -> None:
        context = multiprocessing.get_context("fork")
        self._line, theirs = context.Pipe()
        with theirs:
            self._child = context.Process(target=_answer, args=(self._draw, theirs), daemon=True)
            self._child.start()

    def _ask_child(self, epoch: int) -> tuple[Any, str | None]:
        try:
            if self._line.closed and not self._is_closed:
                self._start()
            self._line.send(epoch)
            return self._line.recv()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            self._line.close()
            return NO_KEYS, "its process has ended"

    def _run(self) -> None:
        with contextlib.suppress(RuntimeError):  # the daemon has been closed
            while True:
                request = self._requests.get()
                epoch = request.epoch
                found = self._ask_child(epoch) if self._child else _attempt(self._draw, epoch)
                self._daemon.give(request, *found)

    def ask(self, request: _core.KeyRequest) -> None:
        self._requests.put(request)

    def close(self) -> None:
        self._is_closed = True
        if self._child is not None:
            self._child.kill()
            self._child.join()

"""Fetching at once, for a caller that waits. Any number of threads may."""

import contextlib
import itertools
import os
import select
import socket
import struct
import threading
import time
from concurrent.futures import Future

from headrace import _core
from headrace._core import Answer
from headrace._remote import urls
from headrace._remote.helper import Helper, Order
from headrace._remote.requests import Part, Request, parts_in, require_extra

_IDLE_SECONDS = 20  # after which the helper ends
_REPLY = struct.Struct("".join(_core.FETCH_REPLY_LAYOUT["formats"]))

_Outcome = tuple[int, Part]


class _Line:
    """A helper, and the thread that takes its replies."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._helper = Helper(theirs)
        self._socket.setblocking(True)
        self._waiting: dict[int, Future[_Outcome | None]] = {}
        self._slots = itertools.count()
        self._lock, self._sending, self.is_open = threading.Lock(), threading.Lock(), True
        self.thread = threading.Thread(target=self._run, name="headrace-read", daemon=True)
        self.thread.start()

    def _receive(self, size: int) -> bytes:
        pieces = []
        while size:
            if not (piece := self._socket.recv(size, socket.MSG_WAITALL)):
                raise ConnectionError
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def _take_replies(self) -> None:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while self.is_open:
            if not poller.poll(1000 * _IDLE_SECONDS):
                with self._lock:
                    self.is_open &= bool(self._waiting)
                continue
            reply = _core.FetchReply._make(_REPLY.unpack(self._receive(_REPLY.size)))
            ((_, part),) = parts_in(self._receive(reply.size))
            self._waiting.pop(reply.slot).set_result((reply.answer, part))

    def _run(self) -> None:
        try:
            with contextlib.suppress(OSError):
                self._take_replies()
        finally:
            with self._lock:
                self.is_open = False
            self._helper.process.kill()
            self._helper.process.wait()
            with self._sending:
                self.close()
            for future in self._waiting.values():
                future.set_result(None)

    def close(self) -> None:
        self._helper.hang_up()
        self._socket.close()

    def stop(self) -> None:
        self._helper.process.kill()
        self.thread.join()

    def ask(self, request: Request, tries: int) -> _Outcome | None:
        """None if the helper has ended."""
        future: Future[_Outcome | None] = Future()
        with self._lock:
            if not self.is_open:
                return None
            self._waiting[slot := next(self._slots)] = future
        try:
            with self._sending:
                self._helper.send([Order(slot, [request], tries)])
        except BaseException as error:  # half an order would garble the next
            self._helper.process.kill()
            if not isinstance(error, OSError | ValueError):
                raise
        return future.result()


_line: _Line | None = None
_opening = threading.Lock()
_inherited: list[_Line] = []


def _leave_to_parent() -> None:
    global _line, _opening
    if _line is not None:
        _line.close()
        _inherited.append(_line)  # collecting it would warn of a child that still runs
    _line, _opening = None, threading.Lock()


os.register_at_fork(after_in_child=_leave_to_parent)


def _open_line(url: str) -> _Line:
    global _line
    with _opening:
        if _line is None or not _line.is_open:
            require_extra(url)
            _line = _Line()
        return _line


def stop() -> None:
    """Ends the helper now. The next fetch starts another."""
    if _line is not None:
        _line.stop()


def fetch(request: Request) -> bytes:
    lost = Part.of_error(OSError, f"{urls.shown(request.url)} cannot be read: its fetcher has died")
    for tries in range(_core.MOST_TRIES):
        if tries:
            time.sleep(_core.retry_pause(tries, hash((request.url, request.offset, os.getpid()))))
        answer, part = _open_line(request.url).ask(request, tries) or (Answer.FAULT, lost)
        if answer in (Answer.FAULT, Answer.OVERLOADED) and tries + 1 < _core.MOST_TRIES:
            continue
        if (content := part.open()) is not None:
            return content
        request = request._replace(storage=request.storage._replace(cache=None))
    raise OSError(f"{urls.shown(request.url)} cannot be read: it has just left the cache")

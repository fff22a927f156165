"""What runs in a Ray actor: a worker whose loader is at the far end of workers/relay.h."""

import contextlib
import hmac
import pickle
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from headrace import _core
from headrace._compat.processes import wrap_exception
from headrace._core import RelayKind
from headrace._deferred.start import count_images
from headrace._plan.remote import import_ray
from headrace._worker.config import WorkerConfig

SECONDS_TO_CONNECT = 10

_HEAD = np.dtype(_core.RELAY_HEAD_LAYOUT)
_SECRET_BYTES = 32
_SECONDS_TO_GREET = 1


class Door(NamedTuple):
    """Where an actor listens. Each end shows the other a secret, which Ray has carried."""

    address: tuple[str, int]
    password: bytes
    answer: bytes


def is_next(connection: socket.socket, secret: bytes) -> bool:
    """Whether it comes within the socket's timeout."""
    with contextlib.suppress(OSError), connection.makefile("rb") as file:
        return hmac.compare_digest(file.read(len(secret)), secret)
    return False


def answer_requests(stream: socket.socket, answer: Callable[[bytes], object]) -> None:
    """Until the relay hangs up."""
    with contextlib.suppress(ConnectionError), stream.makefile("rb") as file:
        while len(head := file.read(_HEAD.itemsize)) == _HEAD.itemsize:
            size = int(np.frombuffer(head, _HEAD)["size"][0])
            if len(request := file.read(size)) == size:
                answer(request)


class _FarPort:
    """For one request. What a task has given is sent before the next begins."""

    def __init__(self, request: bytes, stacked: bool, send: Callable[[bytes], object]) -> None:
        collates, seed, fixed, probes, seconds, tasks = _core.decode(request)
        self.assignment = _core.Assignment(collates, seed % 2**64, fixed % 2**64, probes)
        self._tasks = (
            _core.Task(key, name, seed % 2**64, fixed % 2**64, False, fetched)
            for key, name, seed, fixed, fetched in tasks
        )
        self._deadline = float("inf") if collates else time.monotonic() + seconds
        self._stacked, self._send, self._has_begun = stacked, send, False
        self._unsent: list[bytes] = []

    def add(self, kind: RelayKind, body: bytes = b"", size: int | None = None) -> None:
        self._unsent += _core.pack(_core.RelayHead(kind, len(body) if size is None else size)), body

    def flush(self) -> None:
        if self._unsent:
            self._send(b"".join(self._unsent))
            self._unsent.clear()

    def claim(self) -> _core.Task | None:
        is_late = self._has_begun and time.monotonic() > self._deadline
        task, self._has_begun = None if is_late else next(self._tasks, None), True
        if task is not None:
            self.flush()
        return task

    def put(self, sample: object, failed: bool) -> None:
        kind = RelayKind.ERROR if failed else RelayKind.VALUE
        self.add(kind, _core.encode(sample, False, self._stacked))

    def keep(self) -> None:
        self.add(RelayKind.KEPT)

    def finish(self, batch: object, failed: bool) -> None:
        """A local worker tries a failed batch again, since it can tell whose fault that is."""
        if self.assignment.collates and not failed:
            self.add(RelayKind.BATCH, _core.encode(batch, True, self._stacked))

    def retry(self) -> None:
        pass


class Actor:
    def begin(self, pickled: bytes, slot: int) -> tuple[str, Any]:
        """Its host, and why it cannot start or None. Ray's own unpickling would leave the dataset's
        arrays read-only."""
        host = socket.gethostname()
        try:
            config: WorkerConfig = pickle.loads(pickled)
            self._loop = config.loop(config, slot)
            self._loop.where += f" (a Ray actor on {host})"
            self._loop.initialise()
        except Exception:
            return host, wrap_exception(f"while a Ray actor on {host} was starting")
        return host, None

    def listen(self) -> Door | None:
        host = import_ray().util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._listener = socket.create_server((host, 0), family=family)
        except OSError:
            return None
        password, answer = (secrets.token_bytes(_SECRET_BYTES) for _ in range(2))
        self._door = Door((host, self._listener.getsockname()[1]), password, answer)
        return self._door

    def _admit(self) -> socket.socket | None:
        deadline = time.monotonic() + SECONDS_TO_CONNECT
        with self._listener, contextlib.suppress(TimeoutError):
            while (left := deadline - time.monotonic()) > 0:
                self._listener.settimeout(left)
                connection = self._listener.accept()[0]
                connection.settimeout(_SECONDS_TO_GREET)
                if is_next(connection, self._door.password):
                    return connection
                connection.close()
        return None

    def serve(self) -> None:
        """Works for the one relay that knows the password, until that hangs up."""
        if (stream := self._admit()) is None:
            return
        with stream:
            stream.settimeout(None)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            stream.sendall(self._door.answer)
            answer_requests(stream, lambda request: self._work(request, stream.sendall))

    def answer(self, request: bytes) -> bytes:
        """For a relay that cannot connect."""
        parts: list[bytes] = []
        self._work(request, parts.append)
        return b"".join(parts)

    def _work(self, request: bytes, send: Callable[[bytes], object]) -> None:
        port = _FarPort(request, self._loop.config.stacked, send)
        count_images(lambda cause: port.add(RelayKind.IMAGE, cause.encode()))
        started = time.process_time_ns()
        self._loop.do(cast(_core.Port, port), port.assignment)
        port.add(RelayKind.DONE, size=time.process_time_ns() - started)
        port.flush()

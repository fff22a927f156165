"""Ray's actors as one more pool of workers.

Each actor has a thread in the trainer, its relay, which the runtime takes for a worker process. Ray
places the actor and tells of its death; the samples come by a connection of their own, in C. The
relay owns the actor until it ends, and then gives it back if it is idle and kills it otherwise.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import os
import socket
import threading
import time
from typing import Any

from headrace import _core
from headrace._base.seeding import Salts
from headrace._compat.processes import SECONDS_TO_LEAVE
from headrace._compat.warning import warn
from headrace._plan.remote import Workers, import_ray
from headrace._runtime.processes import Worker, socket_pair
from headrace._worker.actor import SECONDS_TO_CONNECT, Actor, answer_requests, is_next
from headrace._worker.config import WorkerConfig
from headrace._worker.errors import as_exception

_SECONDS_TO_START = 30
_POLL_SECONDS = 0.1

_warn_once = functools.cache(warn)
_unreachable: set[str] = set()  # hosts; each try would cost their actors seconds


@functools.cache
def _guard_forks() -> None:
    """A forked child that collects one of Ray's objects writes to its parent's connections, and
    then the parent hangs. So a child does not collect what it has inherited."""
    was_on: dict[int, bool] = {}  # by the thread that forks

    def pause() -> None:
        was_on[threading.get_ident()] = gc.isenabled()
        gc.disable()

    def resume() -> None:
        if was_on.pop(threading.get_ident(), False):
            gc.enable()

    os.register_at_fork(before=pause, after_in_parent=resume, after_in_child=gc.freeze)
    os.register_at_fork(after_in_child=resume)


def _take_actor(workers: Workers) -> Any:
    _guard_forks()
    with contextlib.suppress(IndexError):
        while True:
            cluster, actor = workers._idle.pop()
            if cluster == _cluster():
                return actor
    return import_ray().remote(**workers._options)(Actor).remote()


def _cluster() -> Any:
    """None once Ray is shut down, when any call of it would start a new cluster."""
    if not import_ray().is_initialized():
        return None
    context = import_ray().get_runtime_context()
    return context.gcs_address, context.get_job_id()


def _hang_up(*sockets: socket.socket) -> None:
    for one in sockets:
        with contextlib.suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


class _Relay(Worker):
    def __init__(self, workers: Workers, slot: int, config: Any, stacked: bool) -> None:
        ours, self._end = socket_pair()
        super().__init__(ours, None, slot)
        self.sockets = [self._end]
        self.port: _core.Port | None = None
        self.host, self.cause = "", ""
        self.started, self._stopping = threading.Event(), False
        self._workers, self._stacked = workers, stacked
        self._actor, self._is_idle = _take_actor(workers), True
        self._cluster = _cluster()
        self.thread = threading.Thread(
            target=self._run, args=(config, slot), name="headrace-relay", daemon=True
        )
        self.thread.start()

    def describe_exit(self) -> str:
        place = f" on {self.host}" if self.host else ""
        return f"(a Ray actor{place}) was lost ({self.cause or 'it did not answer'})"

    def stop(self) -> None:
        self._stopping = True
        _hang_up(*self.sockets)

    def _start_call(self, method: Any, *arguments: Any) -> concurrent.futures.Future[Any]:
        if self._stopping or not import_ray().is_initialized():
            raise SystemExit
        return method.remote(*arguments).future()  # type: ignore[no-any-return]

    def _call(self, method: Any, *arguments: Any) -> Any:
        future = self._start_call(method, *arguments)
        while not concurrent.futures.wait([future], _POLL_SECONDS).done:
            if self._stopping or not import_ray().is_initialized():
                raise SystemExit
        return future.result()

    def _note_death(self, serving: concurrent.futures.Future[Any]) -> None:
        """A machine that is lost does not hang up, but Ray finds out."""
        if (error := serving.exception()) is not None:
            self.cause = _describe(error)
            _hang_up(*self.sockets)

    def _connect(self) -> socket.socket | None:
        """None if the actor cannot be reached, or if the cluster's traffic is to be encrypted."""
        if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
            return None
        if self.host in _unreachable or (door := self._call(self._actor.listen)) is None:
            return None
        serving, stream = self._start_call(self._actor.serve), None
        serving.add_done_callback(self._note_death)
        with contextlib.suppress(OSError):
            stream = socket.create_connection(door.address, SECONDS_TO_CONNECT)
            self.sockets.append(stream)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            stream.sendall(door.password)
            if is_next(stream, door.answer):
                return stream
            _hang_up(stream)
        if stream is not None and self._stopping:
            raise SystemExit
        # Until the actor gives up, it takes no other call. This raises if it has died.
        serving.result(2 * SECONDS_TO_CONNECT)
        if stream is None:
            _unreachable.add(self.host)
        _warn_once(
            "a Ray actor cannot be reached directly, so its samples go through Ray's calls, which "
            "take much more of the trainer's CPU; allow TCP to the actors' machines"
        )
        return None

    def _pass_through_ray(self, stream: socket.socket) -> None:
        try:
            answer_requests(stream, lambda one: stream.sendall(self._call(self._actor.answer, one)))
        except (Exception, SystemExit) as error:
            self.cause = self.cause or _describe(error)
        finally:
            _hang_up(stream)

    def _serve(self, config: Any, slot: int) -> None:
        try:
            self.host, self.failure = self._call(self._actor.begin, config, slot)
        except import_ray().exceptions.ActorUnschedulableError as error:
            self.failure = f"a Ray actor cannot start: {error}"
        if self.failure is not None:
            self._is_idle = bool(self.host)
            return
        if (stream := self._connect()) is None:
            stream, far = socket.socketpair()
            self.sockets += stream, far
            far.settimeout(None)
            threading.Thread(target=self._pass_through_ray, args=(far,), daemon=True).start()
        stream.settimeout(None)
        self.port = _core.Port(self._end.fileno(), self._stacked)
        self.started.set()
        if not self._stopping:
            self._is_idle = False  # one that is still starting outlives a short epoch
            self._is_idle = self.port.relay(stream.fileno()) and not self.cause

    def _run(self, config: Any, slot: int) -> None:
        try:
            self._serve(config, slot)
        except SystemExit as leaving:
            self.failure = leaving.code
        except Exception as error:
            self.cause, self._is_idle = self.cause or _describe(error), False
        finally:
            self.port = None
            _hang_up(*self.sockets)
            for one in self.sockets:
                one.close()
            self.started.set()
            if self._is_idle:
                self._workers._idle.append((self._cluster, self._actor))
            elif self._cluster == _cluster():
                import_ray().kill(self._actor)
            self._actor = None


class Actors:
    """The actors of one iterator, if it has any. The methods are those of `Processes`."""

    def __init__(self, given: Workers | None) -> None:
        self._given = given
        self._stored: Any = None
        self.workers: dict[int, _Relay] = {}  # by slot

    def start(self, config: WorkerConfig, slot: int) -> Worker:
        assert self._given is not None
        if self._stored is None or self._stored[0] != _cluster():
            reference = import_ray().put(
                import_ray().cloudpickle.dumps(
                    dataclasses.replace(config, cpus=(), salts=Salts(config.salts.peek()))
                )
            )
            self._stored = _cluster(), reference
        self.workers[slot] = _Relay(self._given, slot, self._stored[1], config.stacked)
        return self.workers[slot]

    def await_start(self) -> None:
        """Only the first time, so that a dataset which they cannot load is an error of iter()."""
        if self._given is None or self._given._was_awaited:
            return
        self._given._was_awaited = True
        deadline = time.monotonic() + _SECONDS_TO_START
        relays = self.workers.values()
        late = sum(not relay.started.wait(deadline - time.monotonic()) for relay in relays)
        if late:
            warn(
                f"{late} of {len(relays)} Ray actors have not started in {_SECONDS_TO_START} "
                "seconds, perhaps for want of free CPUs; the loader goes on, and they join later",
                RuntimeWarning,
            )
        if failed := [relay.failure for relay in relays if relay.failure is not None]:
            self._given._was_awaited = False
            raise as_exception(failed[0], ())

    def finish(self, slot: int) -> Worker:
        relay = self.workers[slot]
        relay.stop()
        relay.thread.join()
        return relay

    def stack(self, slot: int) -> str:
        relay = self.workers.get(slot)
        return f", in a Ray actor on {relay.host}" if relay and relay.host else ""

    def disown(self) -> None:
        for relay in self.workers.values():
            for one in relay.sockets:
                one.close()
            if relay.port is not None:
                relay.port.disown()

    def stop(self) -> None:
        """The runtime has closed their channels."""
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        for relay in self.workers.values():
            relay.stop()
        for relay in self.workers.values():
            if relay.thread is not threading.current_thread():  # in a garbage collection
                relay.thread.join(max(deadline - time.monotonic(), 0))
        self.workers, self._stored = {}, None

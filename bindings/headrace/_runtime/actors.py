"""Ray's actors as one more pool of workers.

Each actor has a thread in the trainer, its relay, which the runtime takes for a worker process. The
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
from headrace._worker.actor import Actor, Outcome
from headrace._worker.config import WorkerConfig
from headrace._worker.errors import as_exception

_SECONDS_TO_START = 30
_POLL_SECONDS = 0.1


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


class _Relay(Worker):
    def __init__(self, workers: Workers, slot: int, config: Any, stacked: bool) -> None:
        ours, self.end = socket_pair()
        super().__init__(ours, None, slot)
        self.host, self.cause = "", "it did not answer"
        self.started, self.stopping = threading.Event(), False
        self._workers, self._stacked = workers, stacked
        self._actor, self._is_busy = _take_actor(workers), False
        self._cluster = _cluster()
        self.thread = threading.Thread(
            target=self._run, args=(config, slot), name="headrace-relay", daemon=True
        )
        self.thread.start()

    def describe_exit(self) -> str:
        return f"(a Ray actor{f' on {self.host}' if self.host else ''}) was lost ({self.cause})"

    def _call(self, method: Any, *arguments: Any) -> Any:
        if self.stopping or not import_ray().is_initialized():
            raise SystemExit
        self._is_busy = True
        future = method.remote(*arguments).future()
        while not concurrent.futures.wait([future], _POLL_SECONDS).done:
            if self.stopping or not import_ray().is_initialized():
                raise SystemExit
        result = future.result()
        self._is_busy = False
        return result

    def _relay(self, port: _core.Port, assignment: _core.Assignment) -> None:
        tasks = port.tasks()
        # The port times each task, but here only a lone one has a time of its own.
        while port.claim() and len(tasks) > 1:
            port.keep()
        outcome: Outcome = self._call(self._actor.do, assignment, tasks)
        port.charge(outcome.cpu_seconds)
        for cause in outcome.images:
            port.count_image(cause)
        if not assignment.collates and outcome.record is not None:
            port.put(outcome.record, outcome.failed)
        elif len(tasks) == 1:
            port.keep()
        if assignment.collates and outcome.failed:
            port.retry()  # with a local worker, which can tell whose fault it is
        else:
            port.finish(outcome.record, False)

    def _serve(self, config: Any, slot: int) -> None:
        try:
            self.host, self.failure = self._call(self._actor.begin, config, slot)
        except import_ray().exceptions.ActorUnschedulableError as error:
            self.failure = f"a Ray actor cannot start: {error}"
        if self.failure is not None:
            return
        port = _core.Port(self.end.fileno(), self._stacked, True)
        self.started.set()
        while True:
            self._relay(port, port.next_assignment())

    def _run(self, config: Any, slot: int) -> None:
        try:
            self._serve(config, slot)
        except SystemExit as leaving:
            self.failure = leaving.code
        except Exception as error:
            self.cause = f"{type(error).__name__}: {error}".splitlines()[0]
        finally:
            with self.end, contextlib.suppress(OSError):
                self.end.shutdown(socket.SHUT_RDWR)
            self.started.set()
            if not self._is_busy:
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
        relay.stopping = True
        relay.thread.join()
        return relay

    def stack(self, slot: int) -> str:
        relay = self.workers.get(slot)
        return f", in a Ray actor on {relay.host}" if relay and relay.host else ""

    def disown(self) -> None:
        for relay in self.workers.values():
            relay.end.close()

    def stop(self) -> None:
        """The runtime has closed their channels."""
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        for relay in self.workers.values():
            relay.stopping = True
        for relay in self.workers.values():
            if relay.thread is not threading.current_thread():  # in a garbage collection
                relay.thread.join(max(deadline - time.monotonic(), 0))
        self.workers, self._stored = {}, None

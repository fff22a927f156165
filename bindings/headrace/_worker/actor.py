"""What runs in a Ray actor: a worker whose assignments are calls, which return records."""

import pickle
import socket
import time
from typing import Any, NamedTuple, cast

from headrace import _core
from headrace._compat.processes import wrap_exception
from headrace._deferred.start import count_images
from headrace._worker.config import WorkerConfig


class Outcome(NamedTuple):
    record: bytes | None  # None for a sample that cannot be pickled
    failed: bool
    cpu_seconds: float
    images: list[str]  # what has become of each


class _StandInPort:
    """For one sample or one whole batch."""

    def __init__(self, tasks: list[_core.Task], is_batch: bool, stacked: bool) -> None:
        self._tasks, self._is_batch, self._stacked = iter(tasks), is_batch, stacked
        self.record: bytes | None = None
        self.failed = False

    def claim(self) -> _core.Task | None:
        return next(self._tasks, None)

    def put(self, value: object, failed: bool) -> None:
        self.record, self.failed = _core.encode(value, self._is_batch, self._stacked), failed

    def keep(self) -> None:
        pass

    def finish(self, batch: object, failed: bool) -> None:
        if self._is_batch:
            self.put(batch, failed)

    def retry(self) -> None:
        self.failed = True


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

    def do(self, assignment: _core.Assignment, tasks: list[_core.Task]) -> Outcome:
        port = _StandInPort(tasks, assignment.collates, self._loop.config.stacked)
        images: list[str] = []
        count_images(images.append)
        started = time.process_time()
        self._loop.do(cast(_core.Port, port), assignment)
        return Outcome(port.record, port.failed, time.process_time() - started, images)

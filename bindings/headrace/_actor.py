"""What runs in a Ray actor: a worker that gets each job as a call, and returns its record."""

import pickle
import socket
import time
from typing import Any, NamedTuple, cast

from headrace import _core
from headrace._failures import wrap_exception
from headrace._worker import Assignment

Task = tuple[int, bytes | None, int, bool]


class Outcome(NamedTuple):
    record: bytes | None  # None for a sample that cannot be pickled
    failed: bool
    cpu_seconds: float


class _Slate:
    """Stands in for the port, for one sample or one whole batch."""

    def __init__(self, tasks: list[Task], is_batch: bool, stacked: bool) -> None:
        self._tasks, self._is_batch, self._stacked = iter(tasks), is_batch, stacked
        self.record: bytes | None = None
        self.failed = False

    def claim(self) -> Task | None:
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
            assignment: Assignment = pickle.loads(pickled)
            self._servant = assignment.servant(assignment, slot)
            self._servant.where += f" (a Ray actor on {host})"
            self._servant.initialise()
        except Exception:
            return host, wrap_exception(f"while a Ray actor on {host} was starting")
        return host, None

    def do(self, collation: tuple[int, bool] | None, tasks: list[Task]) -> Outcome:
        slate = _Slate(tasks, collation is not None, self._servant.assignment.stacked)
        started = time.process_time()
        self._servant.do(cast(_core.Port, slate), collation)
        return Outcome(slate.record, slate.failed, time.process_time() - started)

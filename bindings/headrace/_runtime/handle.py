"""A worker, as other libraries expect to find it on an iterator."""

import contextlib
import os
import signal
import time

from headrace._runtime.processes import Processes, Worker
from headrace._worker.process import birth_of

_POLL_SECONDS = 0.01


class WorkerHandle:
    """A multiprocessing.Process would not do, since a forked worker is the template's child."""

    def __init__(self, processes: Processes, worker: Worker) -> None:
        self._processes, self._worker = processes, worker

    def _is_running(self, wait: float = 0) -> bool:
        if not any(one is self._worker for one in self._processes.workers.values()):
            return False
        self._processes.poll(wait)
        return self._worker.code is None and self._worker.failure is None

    @property
    def pid(self) -> int | None:
        while self._worker.pid is None and self._is_running(_POLL_SECONDS):
            pass
        return self._worker.pid

    @property
    def exitcode(self) -> int | None:
        return None if self._is_running() else self._worker.code or 0

    def is_alive(self) -> bool:
        return self._is_running() and self.pid is not None and birth_of(self.pid) is not None

    def join(self, timeout: float | None = None) -> None:
        started = time.monotonic()
        while self._is_running(_POLL_SECONDS):
            if timeout is not None and time.monotonic() - started >= timeout:
                return

    def _signal(self, number: int) -> None:
        if self.is_alive() and self.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

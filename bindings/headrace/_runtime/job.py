"""A client of a daemon, and whose turn it is to read from it."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from headrace import _core
from headrace._base.stalls import StallTimer
from headrace._runtime.device import DeviceOutlet

_POLL_SECONDS = 0.1  # how often a waiting trainer lets Python handle signals


def _wait(poll: Callable[[float], _core.Delivery], timeout: float = 0) -> _core.Delivery:
    timer = StallTimer(timeout)
    while (found := poll(_POLL_SECONDS)).status == _core.Status.AGAIN:
        timer.check(found.batch.__str__)
    return found


class _Ready(NamedTuple):
    """A batch that the client still owes."""

    batch: Any
    failed: bool
    keys: list[int] | None
    accepting: Iterator[None]  # its one step tells the client that the trainer has had it


class Job:
    def __init__(self, client: _core.Client, outlet: DeviceOutlet | None) -> None:
        self._client, self.outlet = client, outlet
        self._process, self._lock = os.getpid(), threading.RLock()
        self.turn = 0  # of the epoch that may go on
        self.is_untouched = False  # it has begun, and nothing has come of it
        self.is_within_epoch = False
        self.last_keys: list[int] | None = None
        self.timeout = 0.0  # for a batch; 0 for none
        self.ready: _Ready | None = None
        self.reader: object = None  # the mark of the one epoch that may read
        self.close = weakref.finalize(self, client.close)
        try:
            _wait(client.join)
        except BaseException:
            self.close()
            raise
        self.terms = client.terms()

    def exclusively(self) -> threading.RLock:
        if os.getpid() != self._process:
            raise RuntimeError("this connection is the parent process's; call connect() again")
        return self._lock

    def begin(self, history: _core.History, number: int = 0) -> "Epoch":
        """The epoch of that number, from 1; or with 0 the next."""
        with self.exclusively():
            # Frameworks call iter() and drop the result, which must not cost an epoch.
            if number or not self.is_untouched:
                self.ready = None
                self._client.begin_epoch(min(number, _core.MAX_EPOCH - 1))
                self.turn += 1
                self.is_within_epoch, self.reader = False, None
            self.is_untouched = True
            return Epoch(self, history)

    def prepare(self, turn: int, reader: object, finish: Callable[[Any], Any]) -> int | None:
        """Has the next batch `ready`. It returns how many samples that adds, if any."""
        with self.exclusively():
            self.reader = reader if turn == self.turn and self.reader is None else self.reader
            if turn != self.turn or reader is not self.reader:
                raise RuntimeError(
                    "this iterator's epoch has given way to another: a connection is read by one "
                    "iterator at a time, so for two at once, as in zip(), call connect() twice"
                )
            if self.ready is not None:
                return None
            found = _wait(self._client.peek, self.timeout)
            self.is_untouched, self.is_within_epoch = False, found.status != _core.Status.END
            if not self.is_within_epoch:
                raise StopIteration
            batch, keys = found.batch, found.keys
            if self.outlet is not None and not found.failed:
                batch = self.outlet.deliver(batch, found.unfinished)
            self.ready = _Ready(
                batch if found.failed else finish(batch),
                found.failed,
                keys if min(keys, default=0) >= 0 else None,
                map(_core.Client.accept, [self._client]),
            )
            return None if found.failed else len(keys)

    def save(self) -> torch.Tensor:
        with self.exclusively():
            return torch.frombuffer(self._client.save(), dtype=torch.uint8)

    def restore(self, saved: torch.Tensor, ends_epoch: bool = False) -> None:
        with self.exclusively():
            self._client.restore(saved.cpu().numpy().tobytes())
            self.ready = None
            self.turn += 1
            self.is_within_epoch, self.is_untouched, self.reader = False, ends_epoch, None
            if ends_epoch:
                self._client.begin_epoch()  # the state's own, which the next call drops
                self._client.begin_epoch()


class Epoch:
    def __init__(self, job: Job, history: _core.History) -> None:
        self.job, self.turn, self.has_ended = job, job.turn, False
        self._history, self._last_batch_at = history, time.monotonic()
        self._mark, self._has_begun = object(), False
        self.finish: Callable[[Any], Any] = lambda batch: batch

    def __iter__(self) -> "Epoch":
        return self

    def __len__(self) -> int:
        return self.job.terms.batches

    def prepare(self) -> None:
        started = time.monotonic()
        try:
            samples = (
                None if self.has_ended else self.job.prepare(self.turn, self._mark, self.finish)
            )
        except StopIteration:
            self.has_ended = True
            return
        if samples is None:
            return
        if not self._has_begun:
            self._has_begun = True
            self._history.note_epoch()
        since, self._last_batch_at = self._last_batch_at, time.monotonic()
        self._history.note_own_batch(since, started, 0, samples, True)

    def __next__(self) -> Any:
        """Python runs a signal's handler, or another thread, only at a call or a loop. There is
        none from where the batch is taken to where it is returned: unpacking is not one."""
        job = self.job
        while not self.has_ended:
            if job.ready is not None and job.turn == self.turn and job.reader is self._mark:
                (batch, failed, job.last_keys, accepting), job.ready = job.ready, None
                [_] = accepting
                if not failed:
                    return batch
                raise RuntimeError(str(batch))
            self.prepare()
        raise StopIteration

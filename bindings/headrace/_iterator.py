"""The iterator: it draws keys for the runtime and hands its batches to the user."""

from __future__ import annotations

import collections.abc
import itertools
import logging
import multiprocessing.util
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch.utils.data._utils.pin_memory import pin_memory

from headrace import _core, _inspect
from headrace._feed import Feed, Submission
from headrace._order_log import Reader, Recorder
from headrace._plan import Plan, make_plan
from headrace._recognise import ImageJob
from headrace._resumable import Resumable
from headrace._session import Session
from headrace._watch import Watch

if TYPE_CHECKING:
    from headrace._loader import DataLoader

# How often a waiting trainer lets Python handle signals.
_POLL_SECONDS = 0.1

_log = logging.getLogger("headrace")


_Taken = tuple[Any, bool, list[Any], Sequence[int], int]


class Iterator(Resumable):
    """Draws the base seed and the sampler's iterators exactly when torch's iterator does."""

    def __init__(self, loader: DataLoader[Any], plan: Plan, job: ImageJob | None) -> None:
        super().__init__(loader)
        self._announce = loader.order == "auto"
        self._lock = threading.RLock()
        self._start(loader, plan, job)
        try:
            self._reset(loader, first_iter=True)
        except BaseException:
            self._shut_down()
            raise

    def _start(self, loader: DataLoader[Any], plan: Plan, job: ImageJob | None) -> None:
        self._session = self._observations.session = Session(loader, plan, int(self._base_seed))
        # This kind of finaliser also runs before multiprocessing ends its children at exit, and
        # does not run in a forked child.
        self._shut_down = multiprocessing.util.Finalize(
            self, self._session.resources.close, exitpriority=10
        )
        try:
            self._runtime = self._session.start(loader, job)
        except BaseException:
            self._shut_down()
            raise

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        with self._lock:
            if self._session.resources.closed:  # the last epoch lost a worker
                self._start(loader, *make_plan(loader))
            self._ended = False
            self._fatal: str | None = None
            self._sampler_error: Exception | None = None
            self._taken: _Taken | None = None
            self._submitted = 0
            with self._begin_epoch(loader):
                super()._reset(loader, first_iter)
                self._runtime.begin_epoch(self._progress.base_seed, self._epoch)
                self._submissions = self._open_feed(loader)
            self._supply()
            if not self._submitted:
                self._raise_sampler_error()

    def _open_feed(self, loader: DataLoader[Any]) -> collections.abc.Iterator[Submission]:
        progress = self._progress
        last = len(self._index_sampler) - 1 if loader._firm_last_batch else -1
        feed = Feed(self._runtime, progress, last)
        source = self._draw_again(loader, self._draws(), feed.hold_again)
        self._recorder: Recorder | None = None
        if loader.record is None and loader.replay is None:
            return feed.follow_sampler(source)
        if not progress.drawn_batches:
            source = itertools.chain(list(itertools.islice(source, 1)), source)
        # What sets this epoch apart from the others in a log.
        rank = _inspect.own_rank(loader)
        name = f"{rank}-{progress.base_seed:x}-{progress.epoch}-{progress.first_checksum:x}"
        if loader.record is not None:
            self._recorder = Recorder(os.fspath(loader.record).replace("{rank}", str(rank)), name)
        if loader.replay is None or not progress.drawn_batches:
            return feed.follow_sampler(source)
        path = os.fspath(loader.replay).replace("{rank}", str(rank))
        if self._observations.log is None or self._observations.log.path != path:
            self._observations.log = Reader(path)
        return feed.follow_log(source, self._observations.log.batches(name), path)

    def _supply(self) -> None:
        """Gives the runtime the keys and the processes that it asks for."""
        batches, processes, moved = self._runtime.needs()
        try:
            for _ in range(batches):
                self._runtime.submit(*next(self._submissions))
                self._submitted += 1
        except Exception as error:
            # The sampler is read ahead, so its error waits until the batches before it are out.
            self._sampler_error = None if isinstance(error, StopIteration) else error
            self._runtime.end_of_keys()
        self._session.have_processes(processes)
        if moved and self._announce and not self._observations.announced_move:
            self._observations.announced_move = True
            _log.warning(
                "Headrace delivered ready samples ahead of a slow one. Each sample still comes "
                "once an epoch; pass in_order=True to keep the sampler's order."
            )

    def _raise_sampler_error(self) -> None:
        error, self._sampler_error = self._sampler_error, None
        if error is not None:
            raise error

    def _take(self) -> _Taken | None:
        """The next batch, or None at the end."""
        watch = Watch(self._timeout)
        poll = min(self._timeout or _POLL_SECONDS, _POLL_SECONDS)
        try:
            while (taken := self._runtime.take(poll)) is None:
                self._supply()
                self._session.check_processes()
                watch.check(self._session.describe_work)
        except _core.WorkerLostError as lost:
            try:
                self._session.raise_loss(lost.args[1])
            except Exception as error:
                self._fatal = f"this epoch cannot go on: {error}"
                self._shut_down()
                raise
        return taken or None

    def _next_data(self) -> Any:
        with self._lock:
            if self._fatal is not None:
                raise RuntimeError(self._fatal)
            # Kept on the iterator, so that a Ctrl-C in the sampler does not lose the batch.
            if self._taken is None and not self._ended:
                self._taken = self._take()
            if self._taken is None:
                self._ended = self._progress.finished = True
                if not self._persistent_workers:
                    self._shut_down()
                self._raise_sampler_error()
                raise StopIteration
            self._supply()
            batch, failed, keys, positions, number = self._taken
            if self._recorder is not None:
                self._recorder.write(self._progress.batches, number, positions, keys)
            self._taken = None
            self._progress.note_delivered(positions)
            self._observations.last_keys = keys
        if failed:
            batch.reraise()
        return pin_memory(batch) if self._pin_memory else batch

"""The iterator: it draws keys for the runtime and hands its batches to the user."""

from __future__ import annotations

import collections.abc
import functools
import itertools
import logging
import multiprocessing.util
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from headrace import _inspect
from headrace._failures import Incident, as_exception
from headrace._feed import Feed, Submission
from headrace._foresight import Foresight
from headrace._native.recognise import NativeJob
from headrace._order_log import EpochLog
from headrace._pinning import Pinner
from headrace._plan import Plan, make_plan
from headrace._profiler.waits import COPYING, EPOCH_START, SAMPLER
from headrace._progress import Draw, Progress
from headrace._resumable import IN_FORKED_CHILD, Resumable, served_by
from headrace._session import Session
from headrace._watch import Watch

if TYPE_CHECKING:
    from headrace._loader import DataLoader

# How often a waiting trainer lets Python handle signals.
_POLL_SECONDS = 0.1

_log = logging.getLogger("headrace")


_Taken = tuple[Any, bool, list[Any], Sequence[int], int, bytes | None]
_Result = TypeVar("_Result")

_live: weakref.WeakSet[Iterator] = weakref.WeakSet()


def _after_fork() -> None:
    for iterator in _live:
        iterator._lock = threading.RLock()  # a thread that is not in this process may hold it
        iterator._fatal = IN_FORKED_CHILD


os.register_at_fork(after_in_child=_after_fork)


def _noting_mates(
    source: collections.abc.Iterator[Draw], progress: Progress, mates: dict[int, Sequence[Any]]
) -> collections.abc.Iterator[Draw]:
    for draw in source:
        mates.update(dict.fromkeys(filter(progress.is_due, draw.positions), tuple(draw.keys)))
        yield draw


def _begin_drawing(
    progress: Progress,
    foresight: Foresight | None,
    begun: int,
    log: EpochLog | None,
    first: Sequence[Any],
) -> None:
    if foresight is not None and (lead := foresight.begin_epoch(list(first), begun)):
        progress.lead = np.array(lead, np.int32)
    if log is not None:
        log.begin(progress, first)


class Iterator(Resumable):
    """Draws the base seed and the sampler's iterators exactly when torch's iterator does."""

    def __init__(self, loader: DataLoader[Any], plan: Plan, job: NativeJob | None) -> None:
        super().__init__(loader)
        self._announce = loader.order == "auto"
        self._lock = threading.RLock()
        _live.add(self)
        self._start(loader, plan, job)
        try:
            self._reset(loader, first_iter=True)
        except BaseException:
            self._shut_down()
            raise

    def _start(self, loader: DataLoader[Any], plan: Plan, job: NativeJob | None) -> None:
        self._history = loader._measurements()
        started = time.monotonic()
        self._pinner = Pinner() if self._pin_memory else None
        self._session = Session(loader, plan, int(self._base_seed), self._feeder, self._pinner)
        self._observations.session = self._session
        self._foresight = None
        if not plan._boundary_reason:
            # A __getitems__ is seeded for each batch, so a key that moved would be another sample.
            may_lead = plan.order == "samples" and not _inspect.fetches_batches(loader.dataset)
            self._foresight = Foresight(loader.batch_sampler, may_lead, plan.max_delay)
        self._profile = loader._open_profile()
        if self._profile is not None:
            multiprocessing.util.Finalize(self, self._profile.save_now_and_then)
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
        self._history.charge(EPOCH_START, started)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        loader = served_by(loader)
        with self._lock:
            if self._session.has_failed() or (self._feeder and self._feeder.has_failed()):
                self._shut_down()
            if self._session.resources.closed:  # it has failed, or this is a forked child
                self._open_feeder(loader)
                self._start(loader, *make_plan(loader))
            if self._profile is not None and not first_iter:  # Lightning never sees an epoch end
                self._profile.save_now_and_then()
            started = time.monotonic()
            self._ended = False
            self._fatal: str | None = None
            self._sampler_error: Exception | None = None
            self._taken: _Taken | None = None
            self._submitted = 0
            self._guesses: collections.abc.Iterator[tuple[list[int], int]] | None = None
            self._incidents: dict[int, Incident] = {}  # by position
            self._mates: dict[int, Sequence[Any]] = {}  # the keys that each was drawn with
            with self._begin_epoch(loader):
                super()._reset(loader, first_iter)
                begun = self._runtime.begin_epoch(self._progress.base_seed, self._epoch)
                self._submissions = self._open_feed(loader, begun)
            self._guarded(self._supply)
            if first_iter:  # only now that it knows the batch size can a profile deepen the window
                self._guarded(self._supply)
            self._history.charge(EPOCH_START, started)
            if not self._submitted:
                self._raise_sampler_error()

    def _open_feed(
        self, loader: DataLoader[Any], begun: int
    ) -> collections.abc.Iterator[Submission]:
        progress = self._progress
        last = len(self._index_sampler) - 1 if loader._firm_last_batch else -1
        feed = Feed(self._runtime, progress, last)
        self._log = log = None
        if loader.record is not None or loader.replay is not None:
            rank = _inspect.own_rank(loader)
            self._log = log = EpochLog(loader.record, loader.replay, rank, self._observations.log)
        source = self._draws(
            functools.partial(_begin_drawing, progress, self._foresight, begun, log)
        )
        if self._ledger and self._ledger.policy.replaces and self._ledger.policy.population is None:
            source = _noting_mates(source, progress, self._mates)
        source = self._draw_again(loader, source, feed.hold_again)
        if log is not None and not progress.drawn_batches:
            source = itertools.chain(list(itertools.islice(source, 1)), source)
        if log is None or log.reader is None or not log.name:
            return feed.follow_sampler(source)
        self._observations.log = log.reader
        return feed.follow_log(source, log.reader.batches(log.name), log.reader.path)

    def _submit(self, batches: int) -> None:
        if self._guesses is not None:
            for keys, number in itertools.islice(self._guesses, batches):
                self._runtime.guess(keys, number, bool(self._foresight and self._foresight.loose))
            return
        try:
            for _ in range(batches):
                self._runtime.submit(*next(self._submissions))
                self._submitted += 1
        except Exception as error:
            # The sampler is read ahead, so its error waits until the batches before it are out.
            self._sampler_error = None if isinstance(error, StopIteration) else error
            self._runtime.end_of_keys()
            foresight = None if self._sampler_error else self._foresight
            self._guesses = foresight.guesses() if foresight else iter(())

    def _supply(self) -> None:
        """Gives the runtime the keys, the processes and the verdicts that it asks for."""
        batches, lost, vacant, troubled, moved = self._runtime.needs()
        try:
            self._submit(batches)
            if troubled:
                self._settle_failures()
        except (KeyboardInterrupt, SystemExit):
            # It ends the generators that it passes through, which would look like the epoch's end.
            self._fatal = (
                "this epoch was interrupted while its sampler was being read; to go on, call "
                "loader.load_state_dict(loader.state_dict()) and iterate again"
            )
            raise
        if lost is not None or vacant is not None:
            self._session.tend()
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

    def _settle_failures(self) -> None:
        assert self._ledger is not None
        for position, seed, key, problem in iter(self._runtime.trouble, None):
            if position not in self._incidents:
                mates = self._mates.get(position, ())
                self._incidents[position] = self._ledger.policy.open(key, problem, seed, mates)
            self._incidents[position].try_next()
            self._runtime.settle(self._incidents[position].replacement)

    def _guarded(self, action: Callable[[], _Result]) -> _Result:
        """After a failure that is not a sample's, the workers go; the next epoch gets new ones."""
        try:
            return action()
        except Exception as error:
            if self._session.has_failed():
                self._fatal = f"this epoch cannot go on: {error}"
                self._shut_down()
            raise

    def _poll(self, seconds: float) -> _Taken | Literal[False] | None:
        if self._feeder is None:
            return self._runtime.take(seconds)
        with self._feeder.current():  # this thread may collate into the ring
            return self._runtime.take(seconds)

    def _wait(self) -> _Taken | None:
        watch = Watch(self._timeout)
        poll = min(self._timeout or _POLL_SECONDS, _POLL_SECONDS)
        while (taken := self._poll(poll)) is None:
            self._supply()
            self._session.check_processes()
            watch.check(self._session.describe_work)
        return taken or None

    def _take(self) -> _Taken | None:
        """The next batch, or None at the end."""
        # Kept on the iterator, so that a Ctrl-C does not lose the batch.
        if self._taken is None and not self._ended:
            self._taken = self._wait()
        if self._taken is not None:
            started = time.monotonic()
            self._supply()
            self._history.charge(SAMPLER, started)
        return self._taken

    def _deliver(self, taken: _Taken) -> bool:
        """False for a batch whose samples are all skipped."""
        batch, failed, keys, positions, number, _ = taken
        if self._log is not None and self._log.recorder is not None:
            progress = self._progress
            self._log.recorder.write(progress.batches, number, positions, keys, progress.lead)
        self._taken = None
        self._progress.note_delivered(positions)
        self._observations.last_keys = held = keys
        for position in positions if self._mates else ():
            self._mates.pop(position, None)
        if self._incidents and self._ledger is not None:
            incidents = [self._incidents.pop(position, None) for position in positions]
            self._observations.last_keys = held = self._ledger.enter(keys, incidents)
        if failed:
            raise as_exception(batch, keys)
        return bool(held or not keys)

    def _advance(self) -> Any:
        # torch's label for its profiler takes longer than all the rest, even with the profiler off.
        if torch._C._autograd._profiler_enabled():
            return _BaseDataLoaderIter.__next__(self)
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    def _next_data(self) -> Any:
        with self._lock:
            if self._fatal is not None:
                raise RuntimeError(self._fatal)
            while (taken := self._guarded(self._take)) is not None:
                # First, so that the batch stays for the next call if memory is short.
                outlet = None if taken[1] else self._feeder or self._pinner
                batch = taken[0]
                if outlet:
                    started = time.monotonic()
                    batch = outlet.deliver(batch, taken[5])
                    self._history.charge(COPYING, started)
                if self._deliver(taken):
                    break
            else:
                self._ended = self._progress.finished = True
                if not self._persistent_workers:
                    started = time.monotonic()
                    if not self._observations.working_set:  # it takes milliseconds for each worker
                        self._observations.measure_working_set()
                    self._shut_down()
                    self._history.charge(EPOCH_START, started)
                if self._profile is not None:
                    self._profile.save_now_and_then()
                self._raise_sampler_error()
                raise StopIteration
        return batch

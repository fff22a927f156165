"""The runtime's iterator: it draws keys for the runtime and hands its batches to the user."""

import functools
import itertools
import logging
import multiprocessing.util
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from headrace._base import forks
from headrace._base.stalls import StallTimer
from headrace._core import Cause, Delivery, Status
from headrace._epoch.cursor import Cursor, Draw
from headrace._epoch.guess import NextEpochGuess
from headrace._epoch.order_log import EpochLog
from headrace._epoch.resumable import IN_FORKED_CHILD, Resumable
from headrace._epoch.state import LoaderState
from headrace._epoch.submitter import Submission, Submitter
from headrace._plan import samplers
from headrace._plan.decide import decide
from headrace._plan.decisions import Decisions, Grain, Order
from headrace._plan.recognise import NativeDataset
from headrace._plan.settings import Settings
from headrace._runtime.pinning import Pinner
from headrace._runtime.session import Session
from headrace._worker.errors import PendingFailure, as_exception

# How often a waiting trainer lets Python handle signals.
_POLL_SECONDS = 0.1

_log = logging.getLogger("headrace")

# These are read afresh in each epoch.
_EPOCHS_OPTIONS = {"max_errors", "record", "profile"}

_Result = TypeVar("_Result")


def _noting_mates(
    source: Iterator[Draw], cursor: Cursor, mates: dict[int, Sequence[Any]]
) -> Iterator[Draw]:
    for draw in source:
        mates.update(dict.fromkeys(filter(cursor.is_due, draw.positions), tuple(draw.keys)))
        yield draw


def _begin_drawing(
    cursor: Cursor,
    guess: NextEpochGuess | None,
    begun: int,
    log: EpochLog | None,
    first: Sequence[Any],
) -> None:
    if guess is not None and (lead := guess.begin_epoch(list(first), begun)):
        cursor.lead = np.array(lead, np.int32)
    if log is not None:
        log.begin(cursor, first)


class RuntimeIterator(Resumable):
    """Draws the base seed and the sampler's iterators exactly when torch's iterator does."""

    def __init__(
        self,
        settings: Settings,
        state: LoaderState,
        decisions: Decisions,
        native: NativeDataset | None,
    ) -> None:
        super().__init__(settings, state)
        self._lock = threading.RLock()
        self._start(decisions, native)
        try:
            self.begin_first_epoch(self._stock)
        except BaseException:
            self._shut_down()
            raise

    def disown(self) -> None:
        self._lock = threading.RLock()  # a thread that is not in this process may hold it
        self._fatal = IN_FORKED_CHILD

    def _can_adopt(self, settings: Settings, changed: set[str]) -> bool:
        # Workers only need to know whether a failure will be resolved, not how.
        stays_tolerant = settings.options.tolerant and self._settings.options.tolerant
        return changed <= _EPOCHS_OPTIONS | ({"on_error"} if stays_tolerant else set())

    def _stop(self) -> None:
        with self._lock:
            self._shut_down()

    def _start(self, decisions: Decisions, native: NativeDataset | None) -> None:
        forks.register(self)
        settings, self._order = self._settings, decisions.order.value
        self._history = self._state.history(settings)
        started = time.monotonic()
        self._pinner = Pinner() if self.pins else None
        self._session = Session(settings, decisions, self.base_seed, self._outlet or self._pinner)
        self._state.session = self._session
        self._guess = None
        if decisions.work_ahead.value:
            # A __getitems__ is seeded for each batch, so a key that moved would be another sample.
            may_lead = self._order is Order.SAMPLES and decisions.grain.value is not Grain.FETCHED
            self._guess = NextEpochGuess(settings.batch_sampler, may_lead, decisions.max_delay)
        if (cost_file := self._state.cost_file(settings)) is not None:
            multiprocessing.util.Finalize(self, cost_file.save_now_and_then)
        # This kind of finaliser also runs before multiprocessing ends its children at exit, and
        # does not run in a forked child.
        self._shut_down = multiprocessing.util.Finalize(
            self, self._session.resources.close, exitpriority=10
        )
        try:
            self.runtime = self._session.start(self._history, native)
        except BaseException:
            self._shut_down()
            raise
        self._history.charge(Cause.EPOCH_START, started)

    def begin_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        with self._lock:
            if self._session.has_failed() or (self._outlet and self._outlet.has_failed()):
                self._shut_down()
            if self._session.resources.closed:  # it has failed, or this is a forked child
                self._open_outlet(self._settings)
                self._start(*decide(self._settings))
            self._cost_file = self._state.cost_file(self._settings)
            if self._cost_file is not None and not is_first:  # Lightning never sees an epoch end
                self._cost_file.save_now_and_then()
            started = time.monotonic()
            self._ended = False
            self._sampler_error: Exception | None = None
            self._taken: Delivery | None = None
            self._submitted = 0
            self._guesses: Iterator[tuple[list[int], int]] | None = None
            self._pending: dict[int, PendingFailure] = {}  # by position
            self._mates: dict[int, Sequence[Any]] = {}  # the keys that each was drawn with
            with self._begin(Cursor(self._settings, self._order)):
                torchs_part()
                begun = self.runtime.begin_epoch(self._cursor.base_seed, self._epoch)
                self._submissions = self._open_submissions(begun)
            self._guarded(self._supply)
            if is_first:  # only now that it knows the batch size can a profile deepen the window
                self._guarded(self._supply)
            self._history.charge(Cause.EPOCH_START, started)
            if not self._submitted:
                self._raise_sampler_error()

    def _open_submissions(self, begun: int) -> Iterator[Submission]:
        settings, cursor, options = self._settings, self._cursor, self._settings.options
        last = len(settings.index_sampler) - 1 if settings.firm_last_batch else -1
        submitter = Submitter(self.runtime, cursor, last)
        self._log = log = None
        if options.record is not None or options.replay is not None:
            rank = samplers.own_rank(settings)
            self._log = log = EpochLog(options.record, options.replay, rank, self._state.log)
        begin = functools.partial(_begin_drawing, cursor, self._guess, begun, log)
        source = cursor.draws(self.indices, begin)
        policy = self._failures and self._failures.policy
        if policy and policy.replaces and policy.population is None:
            source = _noting_mates(source, cursor, self._mates)
        source = cursor.draw_again(source, submitter.hold_again)
        if log is not None and not cursor.drawn_batches:
            source = itertools.chain(list(itertools.islice(source, 1)), source)
        if log is None or log.reader is None or not log.name:
            return submitter.follow_sampler(source)
        self._state.log = log.reader
        return submitter.follow_log(source, log.reader.batches(log.name), log.reader.path)

    def _submit(self, batches: int) -> None:
        if self._guesses is not None:
            for keys, number in itertools.islice(self._guesses, batches):
                self.runtime.guess(keys, number, bool(self._guess and self._guess.loose))
            return
        try:
            for _ in range(batches):
                self.runtime.submit(*next(self._submissions))
                self._submitted += 1
        except Exception as error:
            # The sampler is read ahead, so its error waits until the batches before it are out.
            self._sampler_error = None if isinstance(error, StopIteration) else error
            self.runtime.end_of_keys()
            guess = None if self._sampler_error else self._guess
            self._guesses = guess.guesses() if guess else iter(())

    def _supply(self) -> None:
        """Gives the runtime the keys, the processes and the verdicts that it asks for."""
        needs = self.runtime.needs()
        try:
            self._submit(needs.batches)
            if needs.has_failure:
                self._resolve_failures()
        except (KeyboardInterrupt, SystemExit):
            # It ends the generators that it passes through, which would look like the epoch's end.
            self._fatal = (
                "this epoch was interrupted while its sampler was being read; to go on, call "
                "loader.load_state_dict(loader.state_dict()) and iterate again"
            )
            raise
        if needs.lost_slot is not None or needs.vacant_slot is not None:
            self._session.supervise()
        is_unasked = self._settings.options.order == "auto"
        if needs.has_moved and is_unasked and not self._state.announced_move:
            self._state.announced_move = True
            _log.warning(
                "Headrace delivered ready samples ahead of a slow one. Each sample still comes "
                "once an epoch; pass in_order=True to keep the sampler's order."
            )

    def _raise_sampler_error(self) -> None:
        error, self._sampler_error = self._sampler_error, None
        if error is not None:
            raise error

    def _resolve_failures(self) -> None:
        assert self._failures is not None
        for failed in iter(self.runtime.next_failure, None):
            if (pending := self._pending.get(failed.position)) is None:
                mates = self._mates.get(failed.position, ())
                pending = self._failures.policy.open(failed.key, failed.problem, failed.seed, mates)
                self._pending[failed.position] = pending
            pending.try_next()
            self.runtime.resolve_failure(pending.replacement)

    def _guarded(self, action: Callable[[], _Result]) -> _Result:
        """After a failure that is not a sample's, the workers go; the next epoch gets new ones."""
        try:
            return action()
        except Exception as error:
            if self._session.has_failed():
                self._fatal = f"this epoch cannot go on: {error}"
                self._shut_down()
            raise

    def _poll(self, seconds: float) -> Delivery:
        if self._outlet is None:
            return self.runtime.take(seconds)
        with self._outlet.current():  # this thread may collate into the ring
            return self.runtime.take(seconds)

    def _wait(self) -> Delivery | None:
        timeout = self._settings.timeout
        timer = StallTimer(timeout)
        poll = min(timeout or _POLL_SECONDS, _POLL_SECONDS)
        while (taken := self._poll(poll)).status == Status.AGAIN:
            self._supply()
            self._session.check_processes()
            timer.check(self._session.describe_work)
        return None if taken.status == Status.END else taken

    def _take(self) -> Delivery | None:
        """The next batch, or None at the end."""
        # Kept on the iterator, so that a Ctrl-C does not lose the batch.
        if self._taken is None and not self._ended:
            self._taken = self._wait()
        if self._taken is not None:
            started = time.monotonic()
            self._supply()
            self._history.charge(Cause.SAMPLER, started)
        return self._taken

    def _deliver(self, taken: Delivery) -> bool:
        """False for a batch whose samples are all skipped."""
        keys, positions = taken.keys, taken.positions
        if self._log is not None and self._log.recorder is not None:
            cursor = self._cursor
            self._log.recorder.write(cursor.batches, taken.number, positions, keys, cursor.lead)
        self._taken = None
        self._cursor.note_delivered(positions)
        self._state.last_keys = held = keys
        for position in positions if self._mates else ():
            self._mates.pop(position, None)
        if self._pending and self._failures is not None:
            pending = [self._pending.pop(position, None) for position in positions]
            self._state.last_keys = held = self._failures.enter(keys, pending)
        if taken.failed:
            raise as_exception(taken.batch, keys)
        return bool(held or not keys)

    def _advance(self) -> Any:
        return self.next_unlabelled()

    def next_batch(self) -> Any:
        with self._lock:
            if self._fatal is not None:
                raise RuntimeError(self._fatal)
            while (taken := self._guarded(self._take)) is not None:
                # First, so that the batch stays for the next call if memory is short.
                outlet = None if taken.failed else self._outlet or self._pinner
                batch = taken.batch
                if outlet:
                    started = time.monotonic()
                    batch = outlet.deliver(batch, taken.unfinished)
                    self._history.charge(Cause.COPYING, started)
                if self._deliver(taken):
                    break
            else:
                self._ended = self._cursor.finished = True
                if not self._settings.persistent_workers:
                    started = time.monotonic()
                    if not self._state.working_set:  # it takes milliseconds for each worker
                        self._state.measure_working_set()
                    self._shut_down()
                    self._history.charge(Cause.EPOCH_START, started)
                if self._cost_file is not None:
                    self._cost_file.save_now_and_then()
                self._raise_sampler_error()
                raise StopIteration
        return batch

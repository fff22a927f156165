"""The runtime's own orders: any worker may make any sample, which is seeded by its key."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._core import Delivery, Needs
from headrace._epoch.cursor import Cursor, Draw
from headrace._epoch.guess import NextEpochGuess
from headrace._epoch.order_log import EpochLog
from headrace._epoch.runtime_iterator import RuntimeIterator
from headrace._epoch.submitter import Submission, Submitter
from headrace._plan import samplers
from headrace._plan.decisions import Decisions, Grain, Order
from headrace._plan.settings import Settings
from headrace._runtime.cost_file import CostFile
from headrace._worker.errors import PendingFailure, as_exception

_log = logging.getLogger("headrace")

# These are read afresh in each epoch.
_EPOCHS_OPTIONS = {"max_errors", "record", "profile"}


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


class KeyedIterator(RuntimeIterator):
    def _can_adopt(self, settings: Settings, changed: set[str]) -> bool:
        # Workers only need to know whether a failure will be resolved, not how.
        stays_tolerant = settings.options.tolerant and self._settings.options.tolerant
        return changed <= _EPOCHS_OPTIONS | ({"on_error"} if stays_tolerant else set())

    def _prepare(self, decisions: Decisions) -> None:
        self._order, self._guess = decisions.order.value, None
        self._by_sample = decisions.grain.value is Grain.SAMPLES
        if decisions.work_ahead.value:
            # A __getitems__ is seeded for each batch, so a key that moved would be another sample.
            may_lead = self._order is Order.SAMPLES and decisions.grain.value is not Grain.FETCHED
            self._guess = NextEpochGuess(
                self._settings.batch_sampler, may_lead, decisions.max_delay
            )

    def _open_cost_file(self) -> CostFile | None:
        return self._state.cost_file(self._settings)

    def _open_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        self._guesses: Iterator[tuple[list[int], int]] | None = None
        self._pending: dict[int, PendingFailure] = {}  # by position
        self._mates: dict[int, Sequence[Any]] = {}  # the keys that each was drawn with
        with self._begin(Cursor(self._settings, self._order)):
            self._cursor.by_sample = self._by_sample
            torchs_part()
            begun = self.runtime.begin_epoch(self._cursor.base_seed, self._epoch)
            self._submissions = self._open_submissions(begun)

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

    def _submit_next(self) -> None:
        self.runtime.submit(*next(self._submissions))

    def _submit(self, batches: int) -> None:
        if self._guesses is not None:
            for keys, number in itertools.islice(self._guesses, batches):
                self.runtime.guess(keys, number, bool(self._guess and self._guess.loose))
        elif not all(self._try_to_submit() for _ in range(batches)):
            guess = None if self._sampler_error else self._guess
            self._guesses = guess.guesses() if guess else iter(())

    def _answer(self, needs: Needs) -> None:
        self._submit(needs.batches)
        if needs.has_failure:
            self._resolve_failures()
        is_unasked = self._settings.options.order == "auto"
        if needs.has_moved and is_unasked and not self._state.announced_move:
            self._state.announced_move = True
            _log.warning(
                "Headrace delivered ready samples ahead of a slow one. Each sample still comes "
                "once an epoch; pass in_order=True to keep the sampler's order."
            )

    def _resolve_failures(self) -> None:
        assert self._failures is not None
        for failed in iter(self.runtime.next_failure, None):
            if (pending := self._pending.get(failed.position)) is None:
                mates = self._mates.get(failed.position, ())
                pending = self._failures.policy.open(failed.key, failed.problem, failed.seed, mates)
                self._pending[failed.position] = pending
            pending.try_next()
            self.runtime.resolve_failure(pending.replacement)

    def _deliver(self, taken: Delivery) -> bool:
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

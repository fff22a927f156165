"""The runtime's own orders: any worker may make any sample, which is seeded by its key."""

import collections
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace._core import Delivery, Needs, Seeding
from headrace._epoch import notices
from headrace._epoch.cursor import Cursor, Draw
from headrace._epoch.guess import NextEpochGuess
from headrace._epoch.order_log import EpochLog, open_reader
from headrace._epoch.runtime_iterator import RuntimeIterator
from headrace._epoch.submitter import Submission, Submitter
from headrace._plan import samplers
from headrace._plan.changeable import may_keep_state
from headrace._plan.decide import decide
from headrace._plan.decisions import Decisions, Grain, Order
from headrace._plan.recognise import NativeDataset
from headrace._plan.settings import Settings
from headrace._runtime.cost_file import CostFile
from headrace._worker.errors import PendingFailure, as_exception

_log = logging.getLogger("headrace")

_KEYS_KEPT = 16384
# These are read afresh in each epoch.
_EPOCHS_OPTIONS = {"max_errors", "record", "profile"}


def _noting_mates(
    source: Iterator[Draw], cursor: Cursor, mates: dict[int, Sequence[Any]]
) -> Iterator[Draw]:
    for draw in source:
        mates.update(dict.fromkeys(filter(cursor.is_due, draw.positions), tuple(draw.keys)))
        yield draw


def _keeping_open(
    source: Iterator[Draw], cursor: Cursor, kept: collections.deque[Draw]
) -> Iterator[Draw]:
    """`kept` has the draws from the first that is not wholly delivered. Early in an epoch it has
    all, so that repeated keys can be counted again."""
    for draw in source:
        is_long = cursor.drawn_keys > _KEYS_KEPT
        while is_long and kept and not any(map(cursor.is_due, _open_part(kept[0], cursor))):
            kept.popleft()
        kept.append(Draw(None, tuple(draw.keys), *draw[2:]))  # a sampler may use its list again
        yield draw


def _open_part(draw: Draw, cursor: Cursor) -> range:
    return draw.positions if cursor.missing else draw.positions[-1:]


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

    def _start(self, decisions: Decisions, native: NativeDataset | None) -> None:
        settings, state = self._settings, self._state
        replay, rank = settings.options.replay, samplers.own_rank(settings)
        state.log = None if replay is None else open_reader(replay, rank, state.log)
        if state.log is not None:
            first = state.log.has_first_seeds(rank, self.base_seed)
            self._settings = settings.replace(has_first_seeds=first)
        super()._start(decisions, native)

    def _prepare(self, decisions: Decisions) -> None:
        self._order, self._guess = decisions.order.value, None
        self._by_sample = decisions.grain.value is Grain.SAMPLES
        if decisions.work_ahead.value:
            # A __getitems__ is seeded for each batch, so a key that moved would be another sample.
            may_lead = self._order is Order.SAMPLES and decisions.grain.value is not Grain.FETCHED
            may_lead &= samplers.seeding(self._settings) is Seeding.BY_KEY
            self._guess = NextEpochGuess(
                self._settings.batch_sampler, may_lead, decisions.max_delay
            )

    def _open_cost_file(self) -> CostFile | None:
        return self._state.cost_file(self._settings)

    def _open_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        self._can_wait = 0
        self._guesses: Iterator[tuple[list[int], int]] | None = None
        self._pending: dict[int, PendingFailure] = {}  # by position
        self._mates: dict[int, Sequence[Any]] = {}  # the keys that each was drawn with
        self._open: collections.deque[Draw] = collections.deque()
        self._retried: set[int] = set()  # the positions of a batch that is being made whole
        with self._begin(Cursor(self._settings, self._order)):
            self._cursor.by_sample = self._by_sample
            torchs_part()
            begun = self.runtime.begin_epoch(self._cursor.base_seed, self._epoch)
            self._submissions = self._open_submissions(begun)

    def _open_submissions(self, begun: int) -> Iterator[Submission]:
        settings, cursor, options = self._settings, self._cursor, self._settings.options
        submitter = self._new_submitter()
        self._log = log = None
        if options.record is not None or options.replay is not None:
            rank = samplers.own_rank(settings)
            self._log = log = EpochLog(options.record, rank, self._state.log)
        begin = functools.partial(_begin_drawing, cursor, self._guess, begun, log)
        source = cursor.draws(self.indices, begin)
        policy = self._failures and self._failures.policy
        if policy and policy.replaces and policy.population is None:
            source = _noting_mates(source, cursor, self._mates)
        if self._by_sample:
            source = _keeping_open(source, cursor, self._open)
        source = cursor.draw_again(source, submitter.hold_again)
        if log is not None and not cursor.drawn_batches:
            source = itertools.chain(list(itertools.islice(source, 1)), source)
        self._source = source
        return self._follow(submitter)

    def _new_submitter(self) -> Submitter:
        settings = self._settings
        last = len(settings.index_sampler) - 1 if settings.firm_last_batch else -1
        return Submitter(self.runtime, self._cursor, last)

    def _follow(self, submitter: Submitter) -> Iterator[Submission]:
        log = self._log
        if log is None or log.reader is None or not log.name:
            return submitter.follow_sampler(self._source)
        return submitter.follow_log(self._source, log.reader.batches(log.name), log.reader.path)

    def _may_span_samples(self, taken: Delivery) -> bool:
        """Whether the batch may have failed only because several workers made its samples."""
        settings = self._settings
        return (
            getattr(taken.batch, "is_of_collation", False)
            and self._by_sample
            and settings.options.order != "samples"
            and may_keep_state(settings.dataset, settings.collate_fn)
        )

    def _go_on_with_whole_batches(self, taken: Delivery) -> None:
        """With new workers, since the state that the old ones keep is out of step with batches."""
        self._taken, self._retried = None, set(taken.positions)
        self._salts, cursor = self._session.resources.salts.peek(), self._cursor
        self._fatal = "this epoch cannot go on, since its new workers did not start"
        self._shut_down()
        self._settings = cursor.settings = self._settings.replace(whole_batches=True)
        self._start(*decide(self._settings))
        self._fatal, self._keys_have_ended, self._guesses, self._pending = None, False, None, {}
        cursor.by_sample = False
        self.runtime.begin_epoch(cursor.base_seed, self._epoch, self._open[0].positions.start)
        submitter = self._new_submitter()
        for draw in self._open:
            submitter.hold_again(draw)
        self._submissions = self._follow(submitter)

    def _note_retry(self, taken: Delivery) -> None:
        """If the batch fails again, the fault is its own."""
        if taken.failed and not self._retried.isdisjoint(taken.positions):
            self._retried = set()
            return
        self._retried.difference_update(taken.positions)
        if not self._retried:
            self._settings = self._cursor.settings = self._settings.replace(keeps_state=True)
            self._state.keeps_state = True
            _log.warning(
                "The samples of a batch could only be collated once one worker had made them all, "
                "in turn. This loader makes its batches so from now on, as torch's does."
            )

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
        self._can_wait = needs.can_wait
        self._submit(needs.batches)
        if needs.has_failure:
            self._resolve_failures()
        if needs.has_moved and self._settings.options.order == "auto":
            notices.tell_of_moves()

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
        if taken.failed and self._may_span_samples(taken):
            self._go_on_with_whole_batches(taken)
            return False
        if self._retried:
            self._note_retry(taken)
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
            self._state.last_keys = held = self._failures.enter(self._cursor.batches, keys, pending)
        if taken.failed:
            raise as_exception(taken.batch, keys)
        extras = self._failures, self._log, self._outlet, self._pinner, self._is_read_ahead
        self._quick_turns = 0 if self._retried or any(extras) else self._can_wait
        return bool(held or not keys)

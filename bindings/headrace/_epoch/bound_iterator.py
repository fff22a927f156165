"""torch's order on the runtime: each batch is bound to the worker that torch would give it to."""

import collections
import functools
import itertools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from headrace._base.arguments import length
from headrace._core import Delivery, Needs
from headrace._epoch.bound_cursor import BoundCursor, Place
from headrace._epoch.cursor import Draw
from headrace._epoch.runtime_iterator import RuntimeIterator
from headrace._plan.decisions import Decisions, Grain
from headrace._plan.settings import Settings
from headrace._worker.bound import MOST_AHEAD, NOTHING, Beginning, Note, Request
from headrace._worker.errors import as_exception

# They make no difference in torch's order, or none to the workers.
_IDLE_OPTIONS = {"max_errors", "max_delay", "work_ahead", "profile"}
_BURSTS_IN_WINDOW = 8

_Beginnings = list[Beginning | None]  # by worker


@dataclass
class _Task:
    worker: int
    index: Any  # the sampler's, or a stream's batch size
    draw: Draw | None = None
    repeated: bool = False
    beginning: Beginning | None = None
    is_early: bool = False  # torch would not have asked for it yet
    note: Note | None = None  # once it has come
    is_past_end: bool = False  # of its stream


class _Turns:
    """Which worker is given the next batch."""

    def __init__(self, workers: int, first: int, in_order: bool) -> None:
        self.live = collections.deque(range(workers))
        self.live.rotate(-first)
        self.given = [0] * workers  # and not yet delivered
        self._in_order = in_order

    def peek(self) -> int:
        return self.live[0] if self._in_order else min(self.live, key=self.given.__getitem__)

    def take(self) -> int:
        worker = self.peek()
        self.live.rotate(-1 - self.live.index(worker))
        return worker


def _repeats(
    worker: int, again: list[int], saved: dict[str, Any], size: int, beginnings: _Beginnings
) -> Iterator[_Task]:
    """What brings a stream from its saved state to its place. It leaves in `beginnings` what is
    then still to be done."""
    is_over = len(again) > 1 and bool(saved.get("ended"))
    seed = getattr(beginnings[worker], "shared_seed", None)
    beginnings[worker] = Beginning(0, seed, saved, is_over)
    for place, count in enumerate(again[is_over:]):
        if place and beginnings[worker] is None:
            beginnings[worker] = Beginning(again[is_over + place - 1], seed)
        for _ in range(count):
            beginning, beginnings[worker] = beginnings[worker], None
            yield _Task(worker, size, repeated=True, beginning=beginning)


def _stream_tasks(
    cursor: BoundCursor,
    sampler: Iterator[Any],
    turns: _Turns,
    beginnings: _Beginnings,
    is_restored: bool,
) -> Iterator[_Task]:
    sizes = (len(index) if cursor.settings.batched else 1 for index in sampler)
    if (first := next(sizes, None)) is None:
        return
    repeats = [
        _repeats(n, list(place.again), place.saved, first, beginnings) if is_restored else iter(())
        for n, place in enumerate(cursor.places)
    ]
    if cursor.settings.in_order:  # or else no worker waits for another's
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*repeats)))
    for size in itertools.chain([first], sizes):
        if not turns.live:
            return
        worker = turns.take()
        yield next(repeats[worker], None) or _Task(worker, size)


def _keyed_tasks(cursor: BoundCursor, sampler: Iterator[Any], turns: _Turns) -> Iterator[_Task]:
    redrawn: collections.deque[Draw] = collections.deque()
    rest = cursor.draw_again(cursor.draws(sampler), redrawn.append)
    earlier = (redrawn.popleft() for _ in range(len(redrawn)))
    return (
        _Task(
            turns.take(),
            draw.original,
            draw,
            bool(draw.positions) and not cursor.is_due(draw.positions[0]),
        )
        for draw in itertools.chain(earlier, rest)
    )


def _owed(tasks: dict[int, _Task]) -> list[int]:
    return [task.worker for task in tasks.values() if not (task.is_early or task.repeated)]


class BoundIterator(RuntimeIterator):
    """It asks for every batch that torch's iterator would have asked for, and where that can change
    nothing, for as many more as the scheduler wants."""

    _cursor: BoundCursor

    def _prepare(self, decisions: Decisions) -> None:
        self._by_sample = decisions.grain.value is Grain.BATCHES
        # A persistent worker must first find that batches leave its dataset as it is.
        self._may_deepen = decisions.deepen.value
        self._is_steady = None if self._settings.persistent_workers else True
        self._tasks: dict[int, _Task] = {}  # that are not yet delivered, by number
        self._early: collections.deque[_Task] = collections.deque()
        self._kept = [0] * self._settings.num_workers
        self._has_new_workers = True

    def _can_adopt(self, settings: Settings, changed: set[str]) -> bool:
        return changed <= _IDLE_OPTIONS

    def _end_epoch(self) -> None:
        """After an early break, torch's workers still make what they have been asked for. Resumed
        ones must first come to where that is."""
        self._most_early = 0
        while self._fatal is None and any(not task.is_early for task in self._tasks.values()):
            taken, self._taken = self._taken or self._guarded(self._wait), None
            if taken is None:
                break
            if not (task := self._tasks[taken.number]).is_early:
                if task.note is None:
                    self._note_arrival(taken, task.repeated)
                self._account(taken)
                self._guarded(self._supply)

    def _open_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        settings, workers = self._settings, self._settings.num_workers
        saved = (self._carried or {}).get("workers") if is_first else None
        places = [Place(one) for one in saved or [{}] * workers]
        if not is_first:
            places = self._cursor.places_in_next_epoch()
        is_restored = bool(saved) if is_first else self._has_new_workers
        cursor, self._has_new_workers = BoundCursor(settings, places), False
        self._tasks, self._early = {}, collections.deque()
        cursor.owed = functools.partial(_owed, self._tasks)
        with self._begin(cursor):
            first_seed = self.shared_seed  # torch draws another, which its new workers never get
            torchs_part()
            if cursor.resumed_from is None or cursor.shared_seed is None:
                cursor.shared_seed = first_seed if is_first else self.shared_seed
            self._excused = [place.errors for place in places]
            self.runtime.begin_epoch(cursor.base_seed, self._epoch)
            self._turns = _Turns(workers, cursor.next_worker, bool(settings.in_order))
            self._beginnings: _Beginnings = [
                Beginning(kept, cursor.shared_seed, place.saved if is_restored else None)
                for kept, place in zip(self._kept, places, strict=True)
            ]
            self._submissions = (
                _stream_tasks(cursor, self.indices, self._turns, self._beginnings, is_restored)
                if settings.is_stream
                else _keyed_tasks(cursor, self.indices, self._turns)
            )
        # The tasks that torch would have given by now, and that are still to be given.
        self._overdue = (settings.prefetch_factor or 2) * workers
        # A sampler may draw from the user's generator as it ends, which must not happen early.
        self._most_early = (None if settings.is_stream else length(settings.index_sampler)) or 2**62

    def _keys_of(self, task: _Task) -> list[Any]:
        beginning = task.beginning or self._beginnings[task.worker]
        if task.beginning is None:
            self._beginnings[task.worker] = None
        if beginning is not None:
            self._kept[task.worker] = 0
        if self._by_sample and task.draw is not None and task.draw.keys:
            is_plain = beginning is None and not task.repeated
            return [*([] if is_plain else [Request(beginning, task.repeated)]), *task.draw.keys]
        if task.draw is None and beginning is None and not task.repeated:
            return [task.index]
        # A view would take its whole tensor along.
        index = task.index.clone() if isinstance(task.index, torch.Tensor) else task.index
        return [Request(beginning, task.repeated, (index,))]

    def _submit_next(self) -> None:
        task: _Task = next(self._submissions)
        number = self._submitted
        self.runtime.submit(self._keys_of(task), number, False, None, b"", task.worker)
        self._tasks[number] = task
        task.is_early = self._overdue <= 0 and any(self._turns.given)
        self._turns.given[task.worker] += 1
        if task.is_early:
            self._early.append(task)
        else:
            self._count_as_asked(task)

    def _count_as_asked(self, task: _Task) -> None:
        task.is_early = False
        self._overdue -= 1
        self._kept[task.worker] += 1

    def _wants_more(self, wanted: int) -> bool:
        turns = self._turns
        if self._overdue > 0 or not any(turns.given):
            return True
        return (
            wanted > 0
            and bool(self._may_deepen and self._is_steady and turns.live)
            and self._submitted < self._most_early
            and turns.given[turns.peek()] < MOST_AHEAD
        )

    def _answer(self, needs: Needs) -> None:
        if self._taken is not None and self._tasks[self._taken.number].note is None:
            self._note_arrival(self._taken, True)
        # Waking workers is the trainer's largest cost here, so a deep window fills in bursts.
        wanted = needs.batches if needs.batches >= len(self._tasks) // _BURSTS_IN_WINDOW else 0
        while not self._keys_have_ended and self._wants_more(wanted):
            self._try_to_submit()
            wanted -= 1

    def _ask_for_one_more(self, arrived: _Task) -> None:
        """Out of order, it is asked of the worker that has delivered, which would else run dry
        while the early tasks of a stalled one fill the window."""
        self._overdue += 1
        for place, task in enumerate(self._early):
            if self._settings.in_order or task.worker == arrived.worker:
                del self._early[place]
                self._count_as_asked(task)
                return

    def _note_of(self, taken: Delivery) -> Note:
        if taken.failed:
            return Note(error=taken.batch)
        note: Note = NOTHING if taken.batch[1] is None else pickle.loads(taken.batch[1])
        return note

    def _note_arrival(self, taken: Delivery, goes_on: bool) -> None:
        """What a batch's arrival means for the tasks to come."""
        task, turns = self._tasks[taken.number], self._turns
        task.note = note = self._note_of(taken)
        if note.is_steady is not None and self._is_steady is not False:
            self._is_steady = note.is_steady
            if not note.is_steady:
                self._session.keep_window("making batches may change the dataset")
        task.is_past_end = task.worker not in turns.live
        if note.ended and not task.is_past_end and not task.repeated:
            turns.live.remove(task.worker)
            self._early = collections.deque(one for one in self._early if one.worker != task.worker)
        if goes_on:
            turns.given[task.worker] -= 1
            # torch asks for nothing in the place of what it had asked of a stream that has ended.
            if not task.is_past_end:
                self._ask_for_one_more(task)

    def _account(self, taken: Delivery) -> tuple[_Task, Note]:
        task = self._tasks.pop(taken.number)
        assert task.note is not None
        if task.repeated:
            self._cursor.places[task.worker].note_generators(task.note)
        elif not task.is_past_end:
            self._cursor.note_batch(task.worker, task.note)
        return task, task.note

    def _batch_in(self, taken: Delivery) -> Any:
        return None if taken.failed else taken.batch[0]

    def _deliver(self, taken: Delivery) -> bool:
        self._taken = None
        task, note = self._account(taken)
        if task.repeated and note.error is not None and self._settings.is_stream:
            self._excused[task.worker] -= 1
            if self._excused[task.worker] < 0:
                self._fatal = "the stream failed on its way to the batch to resume from"
                raise as_exception(note.error, ())
        if task.repeated or note.ended:
            return False
        self._cursor.note_delivered(task.draw.positions if task.draw else ())
        keys = held = list(task.draw.keys) if task.draw else []
        if self._failures is not None and note.failures is not None:
            held = self._failures.enter(self._cursor.batches, keys, note.failures)
        self._state.last_keys = held if task.draw else None
        if note.error is not None:
            raise as_exception(note.error, keys)
        return bool(held or not keys)

"""torch's own workers, for order="torch" and IterableDataset. They deliver what torch delivers,
and can also be resumed, obey on_error, and end with the trainer."""

import collections
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from headrace._base import forks, generators
from headrace._base.stalls import StallTimer
from headrace._compat.iterators import WorkersBase
from headrace._compat.processes import ExceptionWrapper
from headrace._epoch.cursor import Cursor, Draw
from headrace._epoch.resumable import IN_FORKED_CHILD, Resumable
from headrace._epoch.state import LoaderState
from headrace._plan.decide import decide
from headrace._plan.decisions import Engine, Order
from headrace._plan.settings import Settings
from headrace._runtime.processes import explain_shortage
from headrace._worker.config import SHORTAGES
from headrace._worker.errors import ErrorPolicy, as_exception
from headrace._worker.makers import has_own_state
from headrace._worker.shared_batches import Unreadable
from headrace._worker.stacks import Stacks
from headrace._worker.torch_workers import Reply, Request, WorkerSetup

# Neither torch's workers nor open_iterator look at these.
_TRAINERS_OPTIONS = {"order", "native", "max_errors", "max_delay", "memory_budget", "work_ahead"}


class _WorkersCursor(Cursor):
    """It also holds each worker's state, as of the batches that have been delivered."""

    def __init__(self, settings: Settings, before: list[dict[str, Any]]) -> None:
        """The workers' generators carry on from `before`, but their datasets start again."""
        super().__init__(settings, Order.TORCH)
        self._at_start = [{k: v for k, v in one.items() if k == "globals"} for one in before]
        self._latest: list[dict[str, Any] | None] = [None] * len(before)
        self._counts, self._next_worker = [0] * len(before), 0

    def note_reply(self, reply: Reply) -> None:
        self._latest[reply.worker] = reply.state or self._latest[reply.worker]
        if not reply.repeated:
            self._counts[reply.worker] += 1
            self._next_worker = (reply.worker + 1) % len(self._counts)

    def workers_now(self) -> list[dict[str, Any]]:
        return [
            {**state, "globals": generators.export_globals(state["globals"])} if state else start
            for state, start in zip(self._latest, self._at_start, strict=True)
        ]

    def save(self, finished: bool) -> dict[str, Any]:
        saved = super().save(finished)
        # Without a state of its own, a worker goes through its epoch again from the start.
        goes_on = saved["finished"] or has_own_state(self.settings.dataset)
        pairs = zip(self.workers_now() if goes_on else self._at_start, self._counts, strict=True)
        workers = [{**worker, "batches": count} for worker, count in pairs]
        return saved | {"workers": workers, "next_worker": self._next_worker}

    def restore(self, loaded: dict[str, Any]) -> None:
        super().restore(loaded)
        self._at_start = loaded["epoch"].get("workers", self._at_start)
        self._counts = [worker.get("batches", 0) for worker in self._at_start]
        self._next_worker = loaded["epoch"].get("next_worker", 0)


class WorkerIterator(Resumable, WorkersBase):
    def __init__(self, settings: Settings, state: LoaderState) -> None:
        saved = (state.loaded or {}).get("epoch") or {}
        if saved and saved["finished"] and not settings.persistent_workers:
            saved = {}
        self._loaded_workers = saved.get("workers", [{}] * settings.num_workers)
        self._stacks, self._lock, self._is_inherited = Stacks(), threading.RLock(), False
        policy = ErrorPolicy(settings) if settings.options.tolerant else None
        setup = WorkerSetup(
            settings.worker_init_fn, settings.persistent_workers, saved, policy, self._stacks.theirs
        )
        try:
            super().__init__(settings, state, worker_init_fn=setup)
        except OSError as error:
            if error.errno not in SHORTAGES:
                raise
            raise explain_shortage(error, settings.num_workers) from None
        forks.register(self)

    def disown(self) -> None:
        self._is_inherited, self._fatal = True, IN_FORKED_CHILD
        self.disown_workers()

    def _can_adopt(self, settings: Settings, changed: set[str]) -> bool:
        # torch's pinning thread is there from the start, or never.
        free = _TRAINERS_OPTIONS | (set() if self._would_pin else {"device"})
        if changed - free or decide(settings)[0].engine.value is not Engine.TORCH_WORKERS:
            return False
        self._open_outlet(settings)
        return True

    def _stop(self) -> None:
        self.stop_workers()

    def after_shutdown(self) -> None:
        self._stacks.close()

    def restart(self, torchs_part: Callable[[], None]) -> None:
        if self._is_inherited:
            WorkerIterator.__init__(self, self._settings, self._state)
        else:
            torchs_part()

    def begin_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        before = self._loaded_workers if is_first else self._workers_cursor.workers_now()
        self._workers_cursor: _WorkersCursor = _WorkersCursor(self._settings, before)
        self._in_flight: dict[int | None, Draw] = {}
        with self._begin(self._workers_cursor):
            torchs_part()
            self.indices = _requests(self._cursor, self.indices, self._in_flight)

    def _describe_work(self) -> str:
        worker, process = self.awaited_worker()
        draw = next(iter(self._in_flight.values()), None)
        batch = f"the batch of the keys {draw.keys!r:.500}" if draw else "a batch"
        return f"worker {worker} has not finished {batch}{self._stacks.ask(process)}"

    def begin_wait(self) -> Callable[[], None]:
        return functools.partial(StallTimer(self._settings.timeout).check, self._describe_work)

    def _next_reply(self) -> tuple[Reply, Draw | None]:
        while True:
            try:
                reply = self.torchs_batch()
            except StopIteration:
                self._cursor.finished = True
                raise
            self._workers_cursor.note_reply(reply)
            draw = self._in_flight.pop(reply.number, None)
            if not reply.repeated:
                return reply, draw

    def next_batch(self) -> Any:
        with self._lock:
            while True:
                reply, draw = self._next_reply()
                self._cursor.note_delivered(draw.positions if draw else ())
                keys = held = list(draw.keys) if draw else []
                if self._failures is not None and reply.failures is not None:
                    held = self._failures.enter(keys, reply.failures)
                self._state.last_keys = held if draw else None
                if isinstance(reply.batch, ExceptionWrapper):
                    reply.batch.reraise()
                if isinstance(reply.batch, Unreadable):
                    raise as_exception(reply.batch.error, keys)
                if held or not keys:
                    return reply.batch


def _requests(
    cursor: Cursor, sampler: Iterator[Any], in_flight: dict[int | None, Draw]
) -> Iterator[Request]:
    if cursor.settings.is_stream:
        return (Request(None, False, index) for index in sampler)
    redrawn: collections.deque[Draw] = collections.deque()
    rest = cursor.draw_again(cursor.draws(sampler), redrawn.append)

    def requests() -> Iterator[Request]:
        earlier = (redrawn.popleft() for _ in range(len(redrawn)))
        for draw in itertools.chain(earlier, rest):
            in_flight[draw.number] = draw
            repeated = bool(draw.positions) and not cursor.is_due(draw.positions[0])
            yield Request(draw.number, repeated, draw.original)

    return requests()

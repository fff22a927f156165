"""The iterator of a loader that a daemon feeds."""

import collections
import functools
import logging
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from headrace import _core
from headrace._base.arguments import length
from headrace._base.decision import Decision
from headrace._compat import lightning
from headrace._compat.iterators import DELIVERED, WorkersBase
from headrace._compat.loader import pin_memory
from headrace._compat.warning import warn
from headrace._epoch import matching
from headrace._epoch.cursor import Cursor
from headrace._epoch.matching import Match, NoMatchError
from headrace._epoch.state import LoaderState
from headrace._plan import descriptions, samplers
from headrace._plan.decisions import Decisions, Engine, Native
from headrace._plan.settings import Settings
from headrace._runtime.device import open_outlet
from headrace._runtime.job import Epoch, Job

_SECONDS_TO_RETURN = 60.0  # for a daemon that has gone

_log = logging.getLogger("headrace")
_said: set[str] = set()


class JobCursor(Cursor):
    """The daemon chooses the keys, so the place is the job's own state."""

    is_of_job = True
    reading: Epoch
    _left_at: Any = None  # the job's state when another epoch took its place

    @property
    def is_reading(self) -> bool:
        return self.batches < len(self.reading) and not self.reading.has_ended

    def give_way(self, job: Job) -> None:
        """Before that job begins another epoch, which may be another loader's."""
        if self.is_reading and self.reading.job is job and job.turn == self.reading.turn:
            self._left_at = job.save()

    def save(self, finished: bool, one_back: bool = False) -> dict[str, Any]:
        job = self.reading.job
        has_job = job.turn == self.reading.turn
        finished = finished or self.reading.has_ended or not (has_job or self._left_at is not None)
        place = {"number": self.epoch, "batches": self.batches, "finished": finished}
        return place if finished else {**place, "state": job.save() if has_job else self._left_at}


def _finish(kind: Any, pins: bool, batch: Any) -> Any:
    batch = descriptions.as_kind(kind, batch)
    return pin_memory(batch) if pins else batch


@dataclass
class _Epochs:
    """Of one served dataset, in this process. A script may make its loader anew for each."""

    number: int = 0
    samplers_number: int | None = None
    last: JobCursor | None = None
    jobs: list[tuple[object, Job]] = field(default_factory=list)  # each with its terms
    readers: "weakref.WeakSet[JobIterator]" = field(default_factory=weakref.WeakSet)
    cursors: "weakref.WeakSet[JobCursor]" = field(default_factory=weakref.WeakSet)

    def next_number(self, samplers_number: int | None) -> int:
        """Ranks must agree on it, even if one of them has had a look at a batch."""
        is_over = self.last is None or not self.last.is_reading
        if samplers_number is not None and samplers_number != self.samplers_number:
            self.number = samplers_number + 1
        elif samplers_number is None or is_over:
            self.number += 1
        self.samplers_number = samplers_number
        return self.number


_epochs: dict[tuple[int, str, str], _Epochs] = collections.defaultdict(_Epochs)


class JobIterator(WorkersBase):
    def __init__(self, settings: Settings, state: LoaderState, url: str, match: Match) -> None:
        self._settings, self._state, self._url, self._match = settings, state, url, match
        self._epochs = _epochs[os.getpid(), url, match.alias]
        self._cursor: JobCursor | None = None
        if self._would_repeat_another():
            raise NoMatchError("another iterator that begins with it has the same batches")
        self._job = self._find_job()
        super().__init__(stock := settings.stock_loader())
        self.begin_first_epoch(stock)

    def set_up(self, torchs_part: Callable[[], None]) -> None:
        torchs_part()

    def _others(self) -> list[JobCursor]:
        """Those that are still reading this dataset."""
        cursors = (one._cursor for one in self._epochs.readers if one is not self)
        return [one for one in cursors if one and one.is_reading]

    def _would_repeat_another(self) -> bool:
        """As in zip(loader, loader), since jobs share their samples."""
        saved = (self._state.loaded or {}).get("job")
        resumes = saved is not None and not saved["finished"]
        return not resumes and any(not cursor.batches for cursor in self._others())

    def _find_job(self) -> Job:
        settings, (rank, world_size) = self._settings, self._match.shard
        batches = samplers.batch_sampler(settings)
        terms: dict[str, Any] = {
            **dict.fromkeys(("name", "token", "token_file", "ca_file")),
            "batch_size": getattr(batches, "batch_size", 0),
            "drop_last": getattr(batches, "drop_last", -1),
            "rank": rank,
            "world_size": world_size,
        }
        wanted, taken = (terms, settings.options.gpu), [one.reading.job for one in self._others()]
        for given, job in self._epochs.jobs:
            if given == wanted and job not in taken:
                return job
        outlet = open_outlet(gpu) if (gpu := settings.options.gpu) else None
        try:
            client = _core.Client(
                url=os.fsencode(self._url),
                dataset=self._match.alias,
                **terms,
                timeout=_SECONDS_TO_RETURN,
                supplier=outlet.ring if outlet else None,
            )
            job = Job(client, outlet)
        except (ValueError, ConnectionError) as error:
            raise NoMatchError(str(error)) from None
        if job.terms.batches != length(settings.index_sampler):
            job.close()
            raise NoMatchError("the daemon would give it another number of batches")
        self._epochs.jobs.append((wanted, job))
        return job

    def adopt(self, now: Settings) -> bool:
        """Like persistent workers, it does not see later changes to the dataset."""
        before = self._settings
        is_same = now.options == before.options and now.in_order is before.in_order
        return is_same and not self._would_repeat_another()

    def _resume(self, saved: dict[str, Any], samplers_number: int | None) -> bool:
        self._epochs.number, self._epochs.last = saved["number"], None
        self._epochs.samplers_number = samplers_number if not saved["finished"] else None
        if saved["finished"]:
            return False
        try:
            self._job.restore(saved["state"])
        except ValueError as error:
            warn(f"the loader starts its epoch afresh, because {error}")
            return False
        return True

    def begin_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        settings, state, epochs = self._settings, self._state, self._epochs
        self._job = self._job if is_first else self._find_job()
        self._job.timeout = settings.timeout
        torchs_part()
        for earlier in epochs.cursors:
            earlier.give_way(self._job)
        saved = (state.loaded or {}).get("job")
        sampler = samplers.key_sampler(settings)
        number = getattr(sampler, "epoch", None) if self._match.shares_shuffle else None
        resumes = saved is not None and self._resume(saved, number)
        cursor = JobCursor(settings, self._match.order)
        cursor.epoch = epochs.number if resumes else epochs.next_number(number)
        cursor.batches = saved["batches"] if saved and resumes else 0
        cursor.reading = self._job.begin(state.history(settings), 0 if resumes else cursor.epoch)
        pins = self.pins and self._job.outlet is None
        cursor.reading.finish = functools.partial(_finish, self._match.kind, pins)
        state.cursor = self._cursor = epochs.last = cursor
        epochs.cursors.add(cursor)
        epochs.readers.add(self)
        state.outlet, state.session = self._job.outlet, None
        where = f"it is a job of {self._match.name} at {self._url}"
        state.as_job = Decisions(
            Decision(Engine.DAEMON, where),
            Decision(self._match.order, "that is the daemon's"),
            Decision(Native.NOWHERE, "the daemon makes the samples"),
            workers=0,
        )
        self._is_under_lightning = bool(lightning.prefetched_loaders())

    def _prepare(self) -> JobCursor:
        cursor = self._cursor
        assert cursor is not None
        if cursor.batches == len(cursor.reading):  # its job may be another iterator's by now
            cursor.reading.has_ended = True
        elif self._is_under_lightning:  # which may want this batch again
            cursor.before_last = cursor.save(False)
        with self._state.waiting():
            cursor.reading.prepare()
        return cursor

    def __next__(self) -> Any:
        """As in `Epoch.__next__`, no call may follow the taking of the batch."""
        cursor = self._prepare()
        for batch in cursor.reading:
            self.__dict__[DELIVERED] += 1
            cursor.batches += 1
            self._state.cursor, self._state.last_keys = cursor, self._job.last_keys
            return batch
        raise StopIteration

    def next_batch(self) -> Any:
        return next(self)

    def worker_handles(self) -> list[Any]:
        return []

    def stop_workers(self) -> None:
        """It has none."""


def _say(state: LoaderState, settings: Settings, words: str) -> None:
    line = f"The loader of {state.name(settings.dataset)} {words}."
    if line not in _said:
        _said.add(line)
        _log.warning("%s", line)


def open_job(settings: Settings, state: LoaderState) -> JobIterator | None:
    """None if the loader stays local."""
    url, loaded = settings.options.connect, state.loaded or {}
    state.as_job = None
    try:
        if url is not None and loaded.get("epoch") and not loaded["epoch"]["finished"]:
            raise NoMatchError("it resumes an epoch that was begun locally")
        if url is not None:
            match = matching.find(settings, url)
            iterator = JobIterator(settings, state, url, match)
            _say(state, settings, f"is a job of {match.name} at {url}")
            return iterator
    except NoMatchError as error:
        _say(state, settings, f"stays local: {error}")
    if loaded.get("job") and not loaded["job"]["finished"]:
        warn("the loader starts its epoch afresh, because only a daemon can go on with that one")
    return None

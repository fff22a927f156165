"""torch's own workers, for order="torch" and IterableDataset. They deliver what torch delivers,
and can also be resumed, obey on_error, and end with the trainer."""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import multiprocessing
import os
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data._utils import MP_STATUS_CHECK_INTERVAL
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import (
    _DatasetKind,
    _MultiProcessingDataLoaderIter,
)

from headrace import _core, _randomness, _stacks
from headrace._failures import Incident, Policy, TolerantFetcher, as_exception, wrap_exception
from headrace._processes import SECONDS_TO_LEAVE, explain_shortage, forget
from headrace._progress import Draw
from headrace._resumable import IN_FORKED_CHILD, Resumable, served_by
from headrace._shared_batches import Packed, Unreadable, collate_into_anonymous_memory
from headrace._watch import Watch
from headrace._worker import SHORTAGES, forget_thread_pools, leave_ctrl_c_to_the_trainer

if TYPE_CHECKING:
    from headrace._loader import DataLoader

_POLL_SECONDS = 1.0


@dataclass
class _Envelope:
    """A worker's result, with what the trainer must know to resume after it."""

    worker: int
    number: int | None
    repeated: bool  # delivered before the resume; made again only for its effect on the worker
    batch: Any = None
    state: dict[str, Any] | None = None
    incidents: list[Incident | None] | None = None

    def pin_memory(self) -> _Envelope:
        self.batch = pin_memory(self.batch)
        return self


@dataclass
class _Fetcher:
    """Stands in for torch's fetcher in a worker."""

    fetcher: Any
    worker: int
    repeat: int
    idle: int
    tell: bool
    resumed: bool

    def _make(self, index: Any, envelope: _Envelope) -> None:
        doing = "loading"
        try:
            batch = self.fetcher.fetch(index)
            if isinstance(self.fetcher, TolerantFetcher):
                batch, envelope.incidents = batch
            doing = "pickling"
            envelope.batch = None if envelope.repeated else Packed(batch)
        except Exception as error:
            if isinstance(error, StopIteration) and envelope.number is None:
                raise
            what = "a batch" if envelope.number is None else f"the keys {index!r}"
            envelope.batch = wrap_exception(
                f"in DataLoader worker process {self.worker} while {doing} {what}"
            )
        finally:
            if self.resumed:
                _randomness.unpin_state(self.fetcher.dataset)

    def fetch(self, task: tuple[int | None, bool, Any]) -> _Envelope:
        number, repeated, index = task
        if self.idle:
            self.idle -= 1
            return _Envelope(self.worker, number, True)
        envelope = _Envelope(self.worker, number, repeated or self.repeat > 0)
        self.repeat -= 1
        dataset = self.fetcher.dataset
        self._make(index, envelope)
        if self.tell:
            envelope.state = {"globals": _randomness.save_globals()}
        if envelope.state and _randomness.has_own_state(dataset):
            envelope.state.update(
                dataset=copy.deepcopy(dataset.state_dict()), ended=self.fetcher.ended
            )
        return envelope


@dataclass
class _WorkerSetup:
    """A worker_init_fn that runs the user's, and then puts _Fetcher in place."""

    user_function: Callable[[int], None] | None
    persistent: bool
    saved: dict[str, Any]
    policy: Policy | None
    stacks: socket.socket

    def __call__(self, worker: int) -> None:
        trainer: Any = multiprocessing.parent_process()
        _core.become_worker(trainer.sentinel, False, False)
        _stacks.answer_on(self.stacks)
        collate_into_anonymous_memory()
        forget_thread_pools()
        leave_ctrl_c_to_the_trainer()
        create: Any = _DatasetKind.create_fetcher
        resumed = [self.saved["workers"][worker]] if "workers" in self.saved else []

        def create_fetcher(kind: Any, dataset: Any, *arguments: Any) -> _Fetcher:
            saved = resumed.pop() if resumed else {}
            finished = self.saved.get("finished", True)
            own_state = _randomness.has_own_state(dataset)
            if "dataset" in saved and not finished:
                dataset.load_state_dict(saved["dataset"])
            if "globals" in saved:
                _randomness.import_globals(saved["globals"])
            fetcher = create(kind, dataset, *arguments)
            repeat = idle = 0
            if saved and not finished and own_state:
                # Workers take turns from 0, and these have had theirs in the current round.
                idle = int(worker < self.saved["next_worker"])
                if saved.get("ended"):
                    fetcher.ended = True
            elif saved and not finished and kind == _DatasetKind.Iterable:
                repeat = saved["batches"]
            if self.policy is not None:
                where = f"in DataLoader worker process {worker}"
                fetcher = TolerantFetcher(fetcher, self.policy, torch.initial_seed(), where)
            tell = self.persistent or own_state
            return _Fetcher(fetcher, worker, repeat, idle, tell, "dataset" in saved)

        if self.user_function is not None:
            self.user_function(worker)
        _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]


class _Workers:
    """What the trainer knows of torch's workers, as of the batches that it has delivered."""

    def __init__(self, count: int, own_state: bool, saved: dict[str, Any]) -> None:
        self.own_state = own_state
        self.loaded: list[dict[str, Any]] = saved.get("workers", [{}] * count)
        self.next_worker: int = saved.get("next_worker", 0)
        self.batches = [worker.get("batches", 0) for worker in self.loaded]
        self.at_start: list[dict[str, Any] | None] = [None] * count
        self.latest: list[dict[str, Any] | None] = [None] * count

    def begin_epoch(self) -> None:
        """The generators carry on from the last epoch, but the datasets start again."""
        self.latest = [state and {"globals": state["globals"]} for state in self.latest]
        self.at_start = list(self.latest)
        self.loaded = [{k: v for k, v in w.items() if k == "globals"} for w in self.loaded]
        self.batches = [0] * len(self.batches)
        self.next_worker = 0

    def note(self, envelope: _Envelope) -> None:
        self.latest[envelope.worker] = envelope.state or self.latest[envelope.worker]
        if not envelope.repeated:
            self.batches[envelope.worker] += 1
            self.next_worker = (envelope.worker + 1) % len(self.batches)

    def export(self, finished: bool) -> dict[str, Any]:
        # Without a state of its own, a worker goes through its epoch again from the start.
        states = self.latest if self.own_state or finished else self.at_start
        workers = [
            {**state, "globals": _randomness.export_globals(state["globals"])} if state else loaded
            for state, loaded in zip(states, self.loaded, strict=True)
        ]
        pairs = zip(workers, self.batches, strict=True)
        counted = [{**worker, "batches": batches} for worker, batches in pairs]
        return {"workers": counted, "next_worker": self.next_worker}


class _Tasks(Resumable):
    """Lies between torch's iterator and its base, where the sampler's iterator is made."""

    _worker_states: _Workers

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        loader = served_by(loader)
        if not self._state:
            self._worker_states.begin_epoch()
        self._in_flight: dict[int, Draw] = {}
        with self._begin_epoch(loader):
            super()._reset(loader, first_iter)
            self._sampler_iter = self._tasks(loader)
        self._progress.details = self._worker_states.export

    def _tasks(self, loader: DataLoader[Any]) -> Iterator[tuple[int | None, bool, Any]]:
        if self._dataset_kind == _DatasetKind.Iterable:
            self._state = None
            return ((None, False, index) for index in self._sampler_iter)
        redrawn: collections.deque[Draw] = collections.deque()
        rest = self._draw_again(loader, self._draws(), redrawn.append)
        in_flight, progress = self._in_flight, self._progress

        def tasks() -> Iterator[tuple[int | None, bool, Any]]:
            earlier = (redrawn.popleft() for _ in range(len(redrawn)))
            for draw in itertools.chain(earlier, rest):
                in_flight[draw.number] = draw
                repeated = bool(draw.positions) and not progress.is_due(draw.positions[0])
                yield draw.number, repeated, draw.original

        return tasks()


class WorkerIterator(_MultiProcessingDataLoaderIter, _Tasks):
    def __init__(self, loader: DataLoader[Any]) -> None:
        saved = (loader._loaded_state or {}).get("epoch") or {}
        if saved and saved["finished"] and not loader.persistent_workers:
            saved = {}
        self._worker_states = _Workers(
            loader.num_workers, _randomness.has_own_state(loader.dataset), saved
        )
        stand_in = object.__new__(type(loader))
        self._stacks = _stacks.Stacks()
        self._lock = threading.RLock()
        policy = None if loader.on_error == "raise" else Policy(loader)
        setup = _WorkerSetup(
            loader.worker_init_fn, loader.persistent_workers, saved, policy, self._stacks.theirs
        )
        vars(stand_in).update(vars(loader), worker_init_fn=setup)
        loader._loaded_state = None
        self._process = os.getpid()
        try:
            super().__init__(stand_in)
        except OSError as error:
            if error.errno not in SHORTAGES:
                raise
            raise explain_shortage(error, loader.num_workers) from None
        _live.add(self)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if self._process == os.getpid():
            super()._reset(loader, first_iter)
        else:
            WorkerIterator.__init__(self, served_by(loader))

    def _describe_work(self) -> str:
        number = self._rcvd_idx
        worker = self._task_info.get(number, (0,))[0]
        draw = next(iter(self._in_flight.values()), None)
        batch = f"the batch of the keys {draw.keys!r:.500}" if draw else "a batch"
        return (
            f"worker {worker} has not finished {batch}{self._stacks.ask(self._workers[worker].pid)}"
        )

    def _get_data(self) -> Any:
        self._watch = Watch(self._timeout)
        return super()._get_data()  # type: ignore[no-untyped-call]

    def _try_get_data(self, timeout: float = MP_STATUS_CHECK_INTERVAL) -> Any:
        while True:
            result = super()._try_get_data(min(timeout, _POLL_SECONDS))  # type: ignore[no-untyped-call]
            if not result[0]:
                self._watch.check(self._describe_work)
            if result[0] or not self._timeout:
                return result

    def _shutdown_workers(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """torch would wait five seconds for each worker that is deep in a sample.

        As Python ends, the workers are gone, and so may this module's globals be."""
        if is_finalizing() or getattr(self, "_shutdown", True):
            return
        for worker in getattr(self, "_workers", ()):
            worker.join = functools.partial(
                _join_briefly, weakref.ref(worker), time.monotonic() + SECONDS_TO_LEAVE
            )
        super()._shutdown_workers()
        self._stacks.close()

    def _next_envelope(self) -> tuple[_Envelope, Draw | None]:
        while True:
            try:
                envelope = super()._next_data()  # type: ignore[no-untyped-call]
            except StopIteration:
                self._progress.finished = True
                raise
            self._worker_states.note(envelope)
            draw = self._in_flight.pop(envelope.number, None)
            if not envelope.repeated:
                return envelope, draw

    def _next_data(self) -> Any:
        if self._process != os.getpid():
            raise RuntimeError(IN_FORKED_CHILD)
        with self._lock:
            while True:
                envelope, draw = self._next_envelope()
                self._progress.note_delivered(draw.positions if draw else ())
                keys = held = list(draw.keys) if draw else []
                if self._ledger is not None and envelope.incidents is not None:
                    held = self._ledger.enter(keys, envelope.incidents)
                self._observations.last_keys = held if draw else None
                if isinstance(envelope.batch, ExceptionWrapper):
                    envelope.batch.reraise()
                if isinstance(envelope.batch, Unreadable):
                    raise as_exception(envelope.batch.error, keys)
                if held or not keys:
                    return envelope.batch


def _join_briefly(reference: Any, deadline: float, timeout: float | None = None) -> None:
    worker = reference()
    del worker.join
    worker.join(max(deadline - time.monotonic(), 0))


_live: weakref.WeakSet[WorkerIterator] = weakref.WeakSet()


def _disown_all() -> None:
    for iterator in _live:
        iterator._shutdown = True
        forget(iterator._workers)
        if iterator._worker_pids_set:
            iterator._worker_pids_set = False
            torch._C._remove_worker_pids(id(iterator))


os.register_at_fork(after_in_child=_disown_all)

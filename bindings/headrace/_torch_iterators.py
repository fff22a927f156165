"""torch's own iterators, with only what it takes to resume them.

They serve num_workers=0, order="torch" and IterableDataset, and deliver what torch delivers.
"""

from __future__ import annotations

import collections
import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch._utils import ExceptionWrapper
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import (
    _DatasetKind,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from headrace import _randomness
from headrace._progress import Draw, regroup
from headrace._resumable import Resumable

if TYPE_CHECKING:
    from headrace._loader import DataLoader


def _has_own_state(dataset: object) -> bool:
    return isinstance(dataset, data.IterableDataset) and _randomness.is_stateful(dataset)


class InlineIterator(_SingleProcessDataLoaderIter, Resumable):
    """Samples draw on the caller's own generators here, so a state holds and restores those."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader)
        self._loader: DataLoader[Any] | None = loader
        self._observations.progress = None
        if self._state:
            self._start()

    def _start(self) -> None:
        """Not before the first batch is asked for, which is when torch's samplers draw."""
        loader, self._loader = self._loader, None
        assert loader is not None
        saved = self._state and self._state["epoch"]
        with self._begin_epoch(loader):
            if self._dataset_kind == _DatasetKind.Map:
                self._resume_keys(loader)
            elif saved:
                self._resume_stream(saved)
        if saved and "globals" in saved:
            _randomness.import_globals(saved["globals"])
        dataset, fetcher = self._dataset, self._dataset_fetcher

        def details(_: bool) -> dict[str, Any]:
            found: dict[str, Any] = {
                "globals": _randomness.export_globals(_randomness.save_globals())
            }
            if _has_own_state(dataset):
                found.update(dataset=copy.deepcopy(dataset.state_dict()), ended=fetcher.ended)  # type: ignore[attr-defined]
            return found

        self._progress.details = details

    def _resume_keys(self, loader: DataLoader[Any]) -> None:
        progress, observations, batched = self._progress, self._observations, self._auto_collation
        redrawn: list[Draw] = []

        def keep(draw: Draw) -> None:
            if redrawn or any(map(progress.is_due, draw.positions)):
                redrawn.append(draw)

        if self._state:
            self._sampler_iter = iter(self._index_sampler)
        rest = self._draw_again(loader, self._draws(), keep)
        keys = {
            p: key for draw in redrawn for p, key in zip(draw.positions, draw.keys, strict=True)
        }

        def indices() -> Iterator[Any]:
            for remnant in regroup(redrawn, progress):
                progress.note_delivered(remnant.positions)
                observations.last_keys = [keys[position] for position in remnant.positions]
                yield list(observations.last_keys) if batched else observations.last_keys[0]
            for draw in rest:
                progress.note_delivered(draw.positions)
                observations.last_keys = list(draw.keys)
                yield draw.original

        self._sampler_iter = indices()

    def _resume_stream(self, saved: dict[str, Any]) -> None:
        self._state = None
        if "dataset" in saved:
            self._dataset.load_state_dict(copy.deepcopy(saved["dataset"]))  # type: ignore[attr-defined]
            self._dataset_fetcher.dataset_iter = iter(() if saved["ended"] else self._dataset)
            self._dataset_fetcher.ended = saved["ended"]
            return
        for _ in range(saved["batches"]):
            try:
                super()._next_data()  # type: ignore[no-untyped-call]
            except StopIteration:
                raise ValueError("the dataset ends before the batch to resume from") from None

    def _next_data(self) -> Any:
        if self._loader is not None:
            self._start()
        try:
            batch = super()._next_data()  # type: ignore[no-untyped-call]
        except StopIteration:
            self._progress.finished = True
            raise
        self._progress.batches += self._dataset_kind == _DatasetKind.Iterable
        return batch


@dataclass
class _Envelope:
    """A worker's result, with what the trainer must know to resume after it."""

    worker: int
    number: int | None
    repeated: bool  # delivered before the resume; made again only for its effect on the worker
    batch: Any = None
    state: dict[str, Any] | None = None

    def pin_memory(self) -> _Envelope:
        self.batch = pin_memory(self.batch)
        return self


class _Fetcher:
    """Stands in for torch's fetcher in a worker."""

    def __init__(self, fetcher: Any, worker: int, repeat: int, idle: int, tell: bool) -> None:
        self.fetcher, self.worker, self.repeat, self.idle = fetcher, worker, repeat, idle
        self.tell = tell

    def fetch(self, task: tuple[int | None, bool, Any]) -> _Envelope:
        number, repeated, index = task
        if self.idle:
            self.idle -= 1
            return _Envelope(self.worker, number, True)
        envelope = _Envelope(self.worker, number, repeated or self.repeat > 0)
        self.repeat -= 1
        dataset = self.fetcher.dataset
        try:
            batch = self.fetcher.fetch(index)
        except Exception as error:
            if isinstance(error, StopIteration) and isinstance(dataset, data.IterableDataset):
                raise
            batch = ExceptionWrapper(where=f"in DataLoader worker process {self.worker}")
        envelope.batch = None if envelope.repeated else batch
        if self.tell:
            envelope.state = {"globals": _randomness.save_globals()}
        if envelope.state and _has_own_state(dataset):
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

    def __call__(self, worker: int) -> None:
        create: Any = _DatasetKind.create_fetcher
        resumed = [self.saved["workers"][worker]] if "workers" in self.saved else []

        def create_fetcher(kind: Any, dataset: Any, *arguments: Any) -> _Fetcher:
            saved = resumed.pop() if resumed else {}
            finished = self.saved.get("finished", True)
            own_state = _has_own_state(dataset)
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
            return _Fetcher(fetcher, worker, repeat, idle, self.persistent or own_state)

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
        self._worker_states = _Workers(loader.num_workers, _has_own_state(loader.dataset), saved)
        stand_in = object.__new__(type(loader))
        setup = _WorkerSetup(loader.worker_init_fn, loader.persistent_workers, saved)
        vars(stand_in).update(vars(loader), worker_init_fn=setup)
        loader._loaded_state = None
        super().__init__(stand_in)

    def _next_data(self) -> Any:
        while True:
            try:
                envelope = super()._next_data()  # type: ignore[no-untyped-call]
            except StopIteration:
                self._progress.finished = True
                raise
            self._worker_states.note(envelope)
            draw = self._in_flight.pop(envelope.number, None)
            if not envelope.repeated:
                break
        self._progress.note_delivered(draw.positions if draw else ())
        self._observations.last_keys = list(draw.keys) if draw else None
        if isinstance(envelope.batch, ExceptionWrapper):
            envelope.batch.reraise()
        return envelope.batch

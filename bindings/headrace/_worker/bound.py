"""A worker in torch's order. Its batches come in turn, and its generators are seeded only once."""

import collections
import contextlib
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data

from headrace import _core
from headrace._base import generators
from headrace._base.transport import Unnumbered, restore_key
from headrace._compat import hugging_face
from headrace._compat.processes import wrap_exception
from headrace._plan.changeable import assigns_attributes, fingerprint
from headrace._plan.decisions import Grain
from headrace._worker import stacking
from headrace._worker.errors import PendingFailure, TolerantFetcher
from headrace._worker.loop import WorkerLoop
from headrace._worker.streams import StreamedMaker, shuffle_pipe
from headrace._worker.views import keeping_views

MOST_AHEAD = 64  # batches that a worker is given and has not yet delivered
_SHARE_FOR_SNAPSHOTS = 0.015  # of the time that batches take
_FREE_SECONDS = 0.002  # for the first snapshots


@dataclass(frozen=True)
class Beginning:
    """What a worker does before its first batch of an epoch."""

    kept: int = 0  # of the last epoch's batches, as many as torch would have had it make
    shared_seed: int | None = None  # of a data pipe
    saved: dict[str, Any] | None = None  # where it is to go on from
    is_next_epoch: bool = False  # after the saved one


@dataclass(frozen=True)
class Request(Unnumbered):
    """It comes before a batch's keys, or in their place, where the keys alone do not say all."""

    beginning: Beginning | None = None
    repeated: bool = False  # delivered before a resume; made again only for its effect here
    index: tuple[Any, ...] = ()  # the sampler's own object, or a stream's batch size

    def __repr__(self) -> str:
        return repr(self.index[0]) if self.index else "at the start of an epoch"


@dataclass
class Note:
    """What the trainer must know beside a batch."""

    ended: bool = False
    error: Any = None
    failures: list[PendingFailure | None] | None = None
    generators: tuple[Any, ...] | None = None  # after it
    snapshot: bytes | None = None  # of the stream, after it
    is_steady: bool | None = None  # whether making batches leaves the dataset as it is


NOTHING = Note()


class BoundLoop(WorkerLoop):
    def initialise(self) -> bool:
        config = self.config
        assert config.torchs is not None
        self._torchs = torchs = config.torchs
        if isinstance(config.dataset, data.IterDataPipe | data.MapDataPipe):
            rank, ranks = torchs.shard
            parts = config.workers * ranks, self.id * ranks + rank
            data.graph_settings.apply_sharding(config.dataset, *parts)
        kept = super().initialise()
        self._stream = None
        if config.grain is Grain.STREAMED:
            source = config.dataset, self._collate_fn(), config.batched, torchs.drop_last
            self._stream = StreamedMaker(*source)
            self._fetch, self._collate = self._stream.fetch, self._stream.collate  # type: ignore[assignment]
        self._seed, self._made = torch.initial_seed(), 0
        self._history: collections.deque[tuple[Any, ...]] = collections.deque(maxlen=MOST_AHEAD + 1)
        self._credit, self._snapshot_seconds = _FREE_SECONDS, 0.0
        self._watches_dataset = torchs.persistent and torchs.runs_ahead
        self._baseline: object = None
        # Such a stream may change only as it ends, as when it counts its epochs there.
        self._awaits_end = (
            self._watches_dataset
            and self._stream is not None
            and assigns_attributes(config.dataset)
        )
        return kept

    def _collate_fn(self) -> Callable[[Any], Any]:
        given = self.config.collate_fn
        is_usual = given is data.default_collate and self.config.batched
        return stacking.collate if is_usual and self.config.defers_images else given

    def _begin(self, beginning: Beginning) -> None:
        ahead = self._made - beginning.kept
        if 0 < ahead < len(self._history):
            generators.load_globals(self._history[-1 - ahead])
        self._made = 0
        self._history.clear()
        shuffle_pipe(self.config.dataset, beginning.shared_seed)
        saved = beginning.saved or {}
        if "globals" in saved:
            generators.import_globals(saved["globals"])
        if self._stream is not None:
            self._stream.restore(saved, beginning.is_next_epoch)
        if "ended" in saved and "globals" in saved and not beginning.is_next_epoch:
            generators.import_globals(saved["globals"])  # __iter__ had drawn before the snapshot

    def _timing(self, port: _core.Port) -> Callable[[Any], Any]:
        def load(key: Any) -> Any:
            task = port.claim()
            try:
                return self._load(key)
            finally:
                if task is not None:  # a replacement has none
                    port.keep()

        return load

    def _make_from_keys(self, port: _core.Port, index: Any, by_sample: bool, note: Note) -> Any:
        config, load = self.config, self._timing(port) if by_sample else self._load
        if self._torchs.policy is not None:
            source = config.dataset, config.collate_fn, config.batched
            fetcher = TolerantFetcher(*source, self._torchs.policy, self._seed, self.where, load)
            batch, note.failures = fetcher.fetch(index)
            return batch
        if by_sample:
            return self._collate([load(key) for key in index])
        return self._make(index if config.batched else [index])

    def _make_batch_of(self, port: _core.Port, request: Request, index: Any, note: Note) -> Any:
        """The batch, and how many samples it has. A whole batch is timed as one task."""
        is_whole = bool(request.index) or self._stream is not None
        if is_whole or request.beginning or request.repeated:
            port.claim()
        if request.beginning is not None:
            self._begin(request.beginning)
        if self._stream is not None:
            samples = self._fetch(index)
            port.keep()
            with contextlib.suppress(StopIteration):  # from collate_fn, it ends the stream too
                if samples:
                    return self._collate(samples), len(samples)
            note.ended = self._stream.ended = True
            return None, 0
        if not is_whole and (request.beginning or request.repeated):
            port.keep()
        batch = self._make_from_keys(port, index, not is_whole, note)
        if is_whole:
            port.keep()
        return batch, len(index) if self.config.batched and hasattr(index, "__len__") else 1

    def _take_snapshot(self, stream: StreamedMaker, seconds: float) -> bytes | None:
        """Only as often as is nearly free. The batches since the last can be made again."""
        self._credit += _SHARE_FOR_SNAPSHOTS * seconds
        if self._credit < self._snapshot_seconds:
            return None
        started, snapshot = time.monotonic(), None
        try:
            saved = stream.save()
            snapshot = pickle.dumps(saved) if saved else None
        except Exception:
            pass
        self._snapshot_seconds = time.monotonic() - started
        self._credit = min(self._credit - self._snapshot_seconds, _FREE_SECONDS)
        return snapshot

    def _check_dataset(self, note: Note) -> None:
        """Batches that are made ahead in vain must leave no trace in the next epoch."""
        if self._made & (self._made - 1) and not note.ended:  # at each power of two
            return
        if hugging_face.is_stream(self.config.dataset):  # it starts each epoch afresh
            note.is_steady = True
            return
        now = fingerprint(self.config.dataset, self.config.collate_fn)
        if self._made == 1:
            self._baseline = now
            return
        self._watches_dataset = now is not None and now == self._baseline
        self._awaits_end &= not note.ended
        if not (self._watches_dataset and self._awaits_end):
            note.is_steady = self._watches_dataset

    def _add_state(self, note: Note, seconds: float) -> None:
        if self._stream is not None:
            note.snapshot = self._take_snapshot(self._stream, seconds)
        if self._torchs.persistent or note.snapshot:
            now = generators.save_globals()
            is_same = bool(self._history) and generators.are_same(now, self._history[-1])
            self._history.append(self._history[-1] if is_same else now)
            note.generators = None if is_same and not note.snapshot else now
        if self._watches_dataset:
            self._check_dataset(note)

    def do(self, port: _core.Port, assignment: _core.Assignment) -> None:
        started, note, batch, count = time.monotonic(), Note(), None, 0
        request, what = Request(), "a batch"
        try:
            index: Any = [restore_key(task.number, task.name) for task in port.tasks()]
            if index and isinstance(index[0], Request):
                request = index.pop(0)
            if request.index or self._stream is not None:
                (index,) = request.index or index
            what = what if self._stream is not None else f"the keys {index!r:.500}"
            batch, count = self._make_batch_of(port, request, index, note)
        except Exception:
            note.error = wrap_exception(f"{self.where} while loading {what}")
        self._made += 1
        self._add_state(note, time.monotonic() - started)
        if request.repeated:
            batch, count = None, 0
        try:
            batch = keeping_views(batch)
            port.finish((batch, None if note == NOTHING else pickle.dumps(note)), False, count)
        except Exception:
            note.error = wrap_exception(f"{self.where} while pickling {what}")
            port.finish((None, pickle.dumps(note)), False, count)

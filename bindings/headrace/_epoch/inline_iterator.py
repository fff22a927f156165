"""torch's own iterator for num_workers=0, with what it takes to resume it and to obey on_error."""

import contextlib
import copy
import resource
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from headrace._base import generators
from headrace._compat.iterators import InlineBase
from headrace._compat.loader import pin_memory
from headrace._epoch import sampler_state
from headrace._epoch.cursor import Cursor, Draw, regroup
from headrace._epoch.resumable import Resumable
from headrace._epoch.state import LoaderState
from headrace._plan.decisions import Order
from headrace._plan.settings import Settings
from headrace._worker.errors import TolerantFetcher
from headrace._worker.streams import StreamedMaker, shuffle_pipe


class _InlineCursor(Cursor):
    """Samples draw on the caller's own generators here, so a state holds those too.

    A sampler may draw at iter() or when it is first asked, so they are noted at both moments.
    """

    stream: StreamedMaker | None = None
    after_iter: list[generators.Snapshot]
    errors = 0  # among a stream's batches
    notes_first = True  # unless it goes on from workers, which draw at once

    def save(self, finished: bool, one_back: bool = False) -> dict[str, Any]:
        saved = super().save(finished, one_back) | {"errors": self.errors}
        saved["globals"] = generators.export_globals(generators.save_globals())
        if self.notes_first:
            saved.setdefault("first", {"globals": saved["globals"], "samplers": self.after_iter})
        with contextlib.suppress(Exception):  # then its batches are made again
            saved |= copy.deepcopy(self.stream.save() if self.stream and not one_back else {})
        return saved

    def restore(self, loaded: dict[str, Any]) -> None:
        super().restore(loaded)
        self.errors = loaded["epoch"].get("errors", 0)
        self.notes_first = self.first is not None
        if self.notes_first and not self.batches:  # nothing is drawn until it is asked for
            self.first = self.resumed_from = None


class InlineIterator(Resumable, InlineBase):
    def __init__(self, settings: Settings, state: LoaderState) -> None:
        before = state.loaded and state.loaded["epoch"]
        between = state.loaded if not before else before if before["finished"] else None
        if between and "globals" in between:
            generators.import_unless_seeded(
                between["globals"], state.at_load or generators.save_globals()
            )
        at_iter = sampler_state.save_start(settings)
        super().__init__(settings, state)
        saved = self._resuming and self._resuming["epoch"]
        self._inline = cursor = _InlineCursor(settings, Order.TORCH)
        cursor.shared_seed = self.shared_seed
        if settings.is_stream:
            source = settings.dataset, settings.collation, settings.batched, settings.drop_last
            cursor.stream = StreamedMaker(*source)
            cursor.stream.items = self.take_items()
            if before and not saved and "dataset" in before:
                cursor.stream.restore(copy.deepcopy(before), is_next_epoch=True)
        with self._begin(cursor, at_iter):
            if saved:
                self._start_again(saved)
            if not settings.is_stream:
                self.indices = _follow_keys(cursor, self.indices, state)
            elif saved:
                self._resume_stream(saved)
        if saved and "globals" in saved:
            generators.import_globals(saved["globals"])
        cursor.after_iter = sampler_state.save_samplers(settings)
        self._history, self._last_batch_at = state.history(settings), time.monotonic()
        self._history.note_epoch()

    def begin_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        torchs_part()

    def _start_again(self, saved: dict[str, Any]) -> None:
        """Repeats what torch's constructor did, now that the generators are as they were then."""
        self.indices = iter(self._settings.index_sampler)
        if "first" not in saved:
            return
        torch.empty((), dtype=torch.int64).random_(generator=self._settings.generator)
        if self._inline.stream is not None and "ended" not in saved:
            shuffle_pipe(self._settings.dataset, self._inline.shared_seed)
            self._inline.stream.begin()
        sampler_state.load_start(self._settings, saved["first"])

    def _resume_stream(self, saved: dict[str, Any]) -> None:
        if self._inline.stream is not None and "ended" in saved:
            self._inline.stream.restore(copy.deepcopy(saved))
            # Before its first batch, a stream may still say that it is at the last epoch's end.
            self._inline.stream.may_be_spent = not saved["batches"]
            return
        excused = self._inline.errors
        for _ in range(saved["batches"]):
            try:
                self._fetch()
            except StopIteration:
                raise ValueError("the dataset ends before the batch to resume from") from None
            except Exception:
                if (excused := excused - 1) < 0:
                    raise

    def _fetch(self) -> Any:
        if (stream := self._inline.stream) is not None:
            index = next(self.indices)
            if not (samples := stream.fetch(len(index) if self._settings.batched else 1)):
                raise StopIteration
            self._streamed = len(samples)
            batch = stream.collate(samples)
        elif self._failures is None:
            return self.torchs_batch()
        else:
            settings, policy = self._settings, self._failures.policy
            source = settings.dataset, settings.collation, settings.batched
            fetcher = TolerantFetcher(*source, policy, self.base_seed, "in DataLoader")
            while True:
                batch, pending = fetcher.fetch(next(self.indices))
                keys = self._state.last_keys or []
                self._state.last_keys = self._failures.enter(self._inline.batches, keys, pending)
                if self._state.last_keys or not keys:
                    break
        return pin_memory(batch) if self.pins else batch

    def next_batch(self) -> Any:
        cursor = self._inline
        if cursor.notes_first and cursor.first is None:
            cursor.first = sampler_state.save_start(self._settings)
        started, cpu, sleeps = time.monotonic(), time.process_time(), _sleeps()
        try:
            batch = self._fetch()
        except StopIteration:
            cursor.finished = True
            raise
        except Exception:
            if cursor.stream is not None:
                cursor.note_delivered(())
                cursor.errors += 1
            raise
        if cursor.stream is not None:
            cursor.note_delivered(())
        samples = self._streamed if cursor.stream else len(self._state.last_keys or ())
        since, self._last_batch_at = self._last_batch_at, time.monotonic()
        cpu = time.process_time() - cpu
        self._history.note_own_batch(since, started, cpu, samples, _sleeps() > sleeps)
        return batch


def _sleeps() -> int:
    """How often this thread has given up its core. That is far cheaper to ask than how long."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _follow_keys(cursor: Cursor, sampler: Iterator[Any], state: LoaderState) -> Iterator[Any]:
    """The indices that are still due. Each counts as delivered once it is taken."""
    redrawn: list[Draw] = []

    def keep(draw: Draw) -> None:
        if redrawn or any(map(cursor.is_due, draw.positions)):
            redrawn.append(draw)

    rest = cursor.draw_again(cursor.draws(sampler), keep)
    keys = {at: key for draw in redrawn for at, key in zip(draw.positions, draw.keys, strict=True)}

    def indices() -> Iterator[Any]:
        for remnant in regroup(redrawn, cursor):
            cursor.note_delivered(remnant.positions)
            state.last_keys = [keys[position] for position in remnant.positions]
            yield list(state.last_keys) if cursor.settings.batched else state.last_keys[0]
        for draw in rest:
            cursor.note_delivered(draw.positions)
            state.last_keys = list(draw.keys)
            yield draw.original

    return indices()

"""Where each worker stands in torch's order, as of the batches that have been delivered."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

from headrace._base import generators
from headrace._epoch.cursor import Cursor
from headrace._plan.decisions import Order
from headrace._plan.settings import Settings
from headrace._worker.bound import Note


class Place:
    """A state that a worker has had, and how many batches it has made since, in each epoch.

    That state is a stream's latest snapshot, or else just the generators at the epoch's start."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self._saved = dict(saved or {})
        self.again: list[int] = list(self._saved.pop("again", [0]))
        self.errors: int = self._saved.pop("errors", 0)  # the most that were among those batches
        self._before_snapshot: Place | None = None
        self._snapshot: Note | None = None  # newer than _saved, and unpacked only when asked for
        self._generators: tuple[Any, ...] | None = None  # the latest

    @property
    def saved(self) -> dict[str, Any]:
        if (note := self._snapshot) is not None and note.snapshot and note.generators:
            state, exported = (
                pickle.loads(note.snapshot),
                generators.export_globals(note.generators),
            )
            self._saved, self._snapshot = {**state, "globals": exported}, None
        return self._saved

    def note_generators(self, note: Note) -> None:
        self._generators = note.generators or self._generators

    def note(self, note: Note) -> None:
        self.note_generators(note)
        self.again[-1] += 1
        self.errors += note.error is not None
        if note.snapshot is not None:
            self._before_snapshot = None  # or the copy would keep every earlier one
            self._before_snapshot = copy.copy(self)
            self._snapshot, self.again, self.errors = note, [0], 0

    def one_back(self) -> "Place":
        place = copy.copy((self.again == [0] and self._before_snapshot) or self)
        place.again = [*place.again[:-1], place.again[-1] - 1]
        return place

    def in_next_epoch(self, more: int = 0) -> "Place":
        """Once it has made so many more batches in this one."""
        if self._snapshot is None and "ended" not in self._saved and len(self.again) == 1:
            latest = self._generators and {"globals": generators.export_globals(self._generators)}
            return Place(latest or self._saved)
        # A stream goes on from a state that it has just loaded, whereas after a break it may begin
        # anew. So at least one batch must come between the state and the next epoch.
        is_too_late = self.again == [0] and not more and not self.saved.get("ended")
        source = (is_too_late and self._before_snapshot) or self
        place = Place(source._saved)
        place._snapshot, place.errors = source._snapshot, source.errors + more
        place.again = [*source.again[:-1], source.again[-1] + more, 0]
        return place

    def save(self) -> dict[str, Any]:
        return {**self.saved, "again": list(self.again), "errors": self.errors}


class BoundCursor(Cursor):
    def __init__(self, settings: Settings, places: list[Place]) -> None:
        super().__init__(settings, Order.TORCH)
        self.places, self.next_worker = places, 0
        self.owed: Callable[[], list[int]] = list  # a worker for each batch still due from it

    def note_batch(self, worker: int, note: Note) -> None:
        self.places[worker].note(note)
        if not note.ended:
            self.next_worker = (worker + 1) % len(self.places)

    def places_in_next_epoch(self) -> list[Place]:
        owed = self.owed()
        return [place.in_next_epoch(owed.count(worker)) for worker, place in enumerate(self.places)]

    def save(self, finished: bool, one_back: bool = False) -> dict[str, Any]:
        """A finished epoch's workers stand at the start of the next."""
        saved = super().save(finished, one_back)
        places = self.places_in_next_epoch() if saved["finished"] else self.places
        if saved["finished"] and not self.settings.persistent_workers:
            places = [Place() for _ in places]
        workers, next_worker = [place.save() for place in places], self.next_worker
        if saved["batches"] < self.batches and not saved["finished"]:
            next_worker = (next_worker - 1) % len(places)
            workers[next_worker] = places[next_worker].one_back().save()
        return saved | {"workers": workers, "next_worker": next_worker}

    def restore(self, loaded: dict[str, Any]) -> None:
        super().restore(loaded)
        if self.settings.is_stream:  # the sampler's batches are all made again, from the first
            self.next_worker = loaded["epoch"].get("next_worker", 0)

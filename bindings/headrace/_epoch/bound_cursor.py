"""Where each worker stands in torch's order, as of the batches that have been delivered."""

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
        self._saved = {name: part for name, part in (saved or {}).items() if name != "again"}
        self.again: list[int] = list((saved or {}).get("again", [0]))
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

    def note(self, note: Note) -> None:
        self._generators = note.generators or self._generators
        self.again[-1] += 1
        if note.snapshot is not None:
            self._snapshot, self.again = note, [0]

    def in_next_epoch(self, more: int = 0) -> "Place":
        """Once it has made so many more batches in this one."""
        place = Place(self._saved)
        if self._snapshot is not None or "ended" in self._saved:
            place._snapshot = self._snapshot
            place.again = [*self.again[:-1], self.again[-1] + more, 0]
        elif self._generators is not None:
            place._saved = {"globals": generators.export_globals(self._generators)}
        return place

    def save(self) -> dict[str, Any]:
        return {**self.saved, "again": list(self.again)}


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

    def save(self, finished: bool) -> dict[str, Any]:
        """A finished epoch's workers stand at the start of the next."""
        saved = super().save(finished)
        places = self.places_in_next_epoch() if saved["finished"] else self.places
        if saved["finished"] and not self.settings.persistent_workers:
            places = [Place() for _ in places]
        workers = [place.save() for place in places]
        return saved | {"workers": workers, "next_worker": self.next_worker}

    def restore(self, loaded: dict[str, Any]) -> None:
        super().restore(loaded)
        if self.settings.is_stream:  # the sampler's batches are all made again, from the first
            self.next_worker = loaded["epoch"].get("next_worker", 0)

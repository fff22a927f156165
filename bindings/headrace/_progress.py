"""How far an epoch has come: which of the sampler's keys have been delivered.

A key's position is its place among all that the sampler draws in the epoch. The sampler can draw
them again, so positions are all that need be kept, with a checksum to prove that it did.
"""

import collections
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from headrace._randomness import Snapshot
from headrace._transport import key_numbers


class Progress:
    def __init__(self, base_seed: int, epoch: int, start: Snapshot) -> None:
        self.base_seed = base_seed
        self.epoch = epoch  # counted from 1, since the workers were started
        self.start = start
        self.lead: Any = ()  # keys that come before their turn; positions count them so
        self.finished = False
        self.batches = 0  # delivered
        self.frontier = 0  # no position from here on has been delivered
        self.missing: set[int] = set()  # nor have these, below it
        self.drawn_batches = 0
        self.drawn_keys = 0
        self.checksum = 0
        # The checksum at the end of each drawn batch, from the one that holds the frontier.
        self._marks = collections.deque([(0, 0)])
        # What torch's own iterators add to a state, given whether the epoch is finished.
        self.details: Callable[[bool], dict[str, Any]] = lambda _: {}
        self.before_last: dict[str, Any] | None = None  # kept only if the caller reads ahead

    def note_drawn(self, keys: Sequence[Any]) -> range:
        self.checksum = zlib.crc32(key_numbers(keys), self.checksum)
        self.drawn_batches += 1
        self.drawn_keys += len(keys)
        self._marks.append((self.drawn_keys, self.checksum))
        return range(self.drawn_keys - len(keys), self.drawn_keys)

    def note_delivered(self, positions: Sequence[int]) -> None:
        self.batches += 1
        if isinstance(positions, range) and positions.start == self.frontier:
            self.frontier = positions.stop
        elif positions:
            end = max(max(positions) + 1, self.frontier)
            self.missing.update(range(self.frontier, end))
            self.missing.difference_update(positions)
            self.frontier = end
        self._drop_old_marks()

    def _drop_old_marks(self) -> None:
        while len(self._marks) > 1 and self._marks[0][0] < self.frontier:
            self._marks.popleft()

    def _frontier_checksum(self) -> int:
        self._drop_old_marks()
        return self._marks[0][1]

    def export(self, finished: bool) -> dict[str, Any]:
        finished = finished or self.finished
        return {
            "base_seed": self.base_seed,
            "number": self.epoch,
            "finished": finished,
            "batches": self.batches,
            "frontier": self.frontier,
            "missing": sorted(self.missing),
            "checksum": self._frontier_checksum(),
            "start": self.start,
            "lead": torch.from_numpy(np.asarray(self.lead, np.int32)),
            **self.details(finished),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.batches, self.frontier = saved["batches"], saved["frontier"]
        self.missing = set(saved["missing"])
        self.lead = saved["lead"].cpu().numpy() if "lead" in saved else ()

    def repeats(self, saved: dict[str, Any]) -> bool:
        """Whether the sampler, drawn again up to the frontier, gave the same keys."""
        return self.drawn_keys >= self.frontier and self._frontier_checksum() == saved["checksum"]

    def is_due(self, position: int) -> bool:
        return position >= self.frontier or position in self.missing


class Draw(NamedTuple):
    """One of the sampler's batches."""

    original: Any  # as the sampler gave it
    keys: Sequence[Any]
    number: int
    positions: range
    lateness: bytes  # for each key, as int32: how many batches a lead has put it back


def _with_lead(batches: list[list[int]], lead: Sequence[int]) -> Iterator[tuple[list[int], bytes]]:
    """The same keys in batches of the same sizes, with each key of `lead` in its place there."""
    keys = np.fromiter(itertools.chain.from_iterable(batches), np.int64)
    front = np.array(lead[: len(keys)], np.int64)
    drawn_at = {int(keys[place]): place for place in np.flatnonzero(np.isin(keys, front))}
    order = np.full(len(keys), -1)
    order[: len(front)] = [drawn_at.pop(key, -1) for key in front.tolist()]
    others = np.ones(len(keys), bool)
    others[order[order >= 0]] = False
    order[order < 0] = np.flatnonzero(others)
    size = len(batches[0])
    lateness = (np.arange(len(keys)) // size - order // size).astype(np.int32)
    for start in range(0, len(keys), size):
        yield keys[order[start : start + size]].tolist(), lateness[start : start + size].tobytes()


def draws(
    sampler: Iterator[Any],
    batched: bool,
    progress: Progress,
    begin: Callable[[Sequence[Any]], None] | None = None,
) -> Iterator[Draw]:
    """`begin` is shown the sampler's first keys, and may then set the epoch's lead."""
    for index in sampler:
        keys = (index if type(index) is list else list(index)) if batched else (index,)
        if begin is not None and not progress.drawn_batches:
            begin(keys)
        if len(progress.lead):
            for number, (led, lateness) in enumerate(_with_lead([index, *sampler], progress.lead)):
                yield Draw(led, led, number, progress.note_drawn(led), lateness)
            return
        number = progress.drawn_batches
        spent = batched and isinstance(index, Iterator)
        yield Draw(keys if spent else index, keys, number, progress.note_drawn(keys), b"")


class Remnant(NamedTuple):
    """A batch of keys that were drawn before the frontier and are still to be delivered."""

    number: int
    positions: list[int]


def regroup(redrawn: Sequence[Draw], progress: Progress) -> list[Remnant]:
    """What is left of these, the last batches up to the frontier, in the sizes that are left."""
    parts = [Remnant(draw.number, [*filter(progress.is_due, draw.positions)]) for draw in redrawn]
    pairs = list(zip(parts, redrawn, strict=True))
    if all(len(part.positions) in (0, len(draw.positions)) for part, draw in pairs):
        return [part for part in parts if part.positions]
    left = [position for part in parts for position in part.positions]
    slots = [draw for draw in redrawn if draw.number >= progress.batches] or [redrawn[-1]]
    remnants = []
    for draw in slots:
        size = len(left) if draw is slots[-1] else len(draw.positions)
        remnants.append(Remnant(draw.number, left[:size]))
        del left[:size]
    return [remnant for remnant in remnants if remnant.positions]

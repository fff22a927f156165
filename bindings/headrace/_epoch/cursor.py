"""How far an epoch has come: which of the sampler's keys have been delivered.

A key's position is its place among all that the sampler draws in the epoch. The sampler can draw
them again, so positions are all that need be kept, with a checksum to prove that it did.
"""

import collections
import itertools
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from headrace._base import generators
from headrace._base.transport import key_numbers
from headrace._compat.warning import warn
from headrace._epoch import sampler_state
from headrace._epoch.failures import FailureLog
from headrace._plan import samplers
from headrace._plan.decisions import Order
from headrace._plan.settings import Settings


class UnresumableError(ValueError):
    """Trying again would not help."""


class Draw(NamedTuple):
    """One of the sampler's batches."""

    original: Any  # as the sampler gave it
    keys: Sequence[Any]
    number: int
    positions: range
    lateness: bytes  # for each key, as int32: how many batches a lead has put it back


class Held(NamedTuple):
    """What next() had ready when a signal's handler raised. The user has not received it."""

    batch: Any
    error: Exception | None
    is_counted: bool  # as the last of the cursor's batches


def _with_lead(batches: list[list[int]], lead: Sequence[int]) -> Iterator[tuple[list[int], bytes]]:
    """The same keys in batches of the same sizes, with each key of `lead` in its place there."""
    keys, size = list(itertools.chain.from_iterable(batches)), len(batches[0])
    front = [int(key) for key in lead[: len(keys)]]
    is_led = set(front).__contains__
    drawn_at = {keys[at]: at for at in itertools.compress(itertools.count(), map(is_led, keys))}
    led = [drawn_at.pop(key, -1) for key in front]
    others = itertools.filterfalse(set(led).__contains__, itertools.count())
    order = itertools.chain([next(others) if at < 0 else at for at in led], others)
    for number, batch in enumerate(batches):
        places = list(itertools.islice(order, len(batch)))
        lateness = array("i", [number - at // size for at in places])
        yield [keys[at] for at in places], lateness.tobytes()


class Cursor:
    is_of_job = False
    base_seed: int
    epoch: int  # counted from 1, since the workers were started
    start: generators.Snapshot  # what the sampler drew from

    def __init__(self, settings: Settings, order: Order) -> None:
        self.settings, self.order = settings, order
        self.lead: Any = ()  # keys that come before their turn; positions count them so
        self.finished = False
        self.by_sample = False  # its samples are made, and so seeded, singly
        self.salts: Callable[[], list[int] | None] = list
        self.failures: FailureLog | None = None
        self.held: Held | None = None
        self.last: Sequence[int] | None = None  # the positions of the last batch
        self.shared_seed: int | None = None  # with which a data pipe is shuffled
        self.batches = 0  # delivered
        self.frontier = 0  # no position from here on has been delivered
        self.missing: set[int] = set()  # nor have these, below it
        self.drawn_batches = 0
        self.drawn_keys = 0
        self.checksum = 0
        # The checksum at the end of each drawn batch, from the one that holds the frontier.
        self._marks = collections.deque([(0, 0)])
        self.first: generators.Snapshot | None = None  # as `start`, for a sampler asked later
        self.resumed_from: dict[str, Any] | None = None  # a loaded state, until `draw_again`
        self.before_last: dict[str, Any] | None = None  # kept only if the caller reads ahead

    def note_drawn(self, keys: Sequence[Any]) -> range:
        self.checksum = zlib.crc32(key_numbers(keys), self.checksum)
        self.drawn_batches += 1
        self.drawn_keys += len(keys)
        self._marks.append((self.drawn_keys, self.checksum))
        return range(self.drawn_keys - len(keys), self.drawn_keys)

    def note_delivered(self, positions: Sequence[int]) -> None:
        self.batches, self.last = self.batches + 1, positions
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

    def save(self, finished: bool, one_back: bool = False) -> dict[str, Any]:
        """The "epoch" of a state_dict. With `one_back`, the last batch counts as not delivered."""
        is_held = self.held is not None and self.held.is_counted
        is_ahead = (one_back or is_held) and self.last is not None
        batches = self.batches - is_ahead
        return {
            "base_seed": self.base_seed,
            "number": self.epoch,
            "finished": finished or (self.finished and not is_ahead),
            "batches": batches,
            "frontier": self.frontier,
            "missing": sorted(self.missing.union(self.last or () if is_ahead else ())),
            "checksum": self._frontier_checksum(),
            "start": self.start,
            "by_sample": self.by_sample,
            "shared_seed": self.shared_seed,
            "first_seeds": self.settings.has_first_seeds,
            "salts": self.salts(),
            "whole_batches": self.settings.whole_batches,
            "keeps_state": self.settings.keeps_state,
            "failures": self.failures.save(batches) if self.failures else [],
            "lead": torch.from_numpy(np.asarray(self.lead, np.int32)),
            **({} if self.first is None else {"first": self.first}),
        }

    def restore(self, loaded: dict[str, Any]) -> None:
        """From a whole state_dict."""
        saved, self.resumed_from = loaded["epoch"], loaded
        self.batches, self.frontier = saved["batches"], saved["frontier"]
        self.missing, self.shared_seed = set(saved["missing"]), saved.get("shared_seed")
        if self.failures is not None and loaded["rank"] == samplers.own_rank(self.settings):
            self.failures.restore(saved.get("failures", []))
        self.start, self.first = saved["start"], saved.get("first")
        self.lead = saved["lead"].cpu().numpy() if "lead" in saved else ()

    def draws(
        self, sampler: Iterator[Any], begin: Callable[[Sequence[Any]], None] | None = None
    ) -> Iterator[Draw]:
        """`begin` is shown the sampler's first keys, and may then set the epoch's lead."""
        batched = self.settings.batched
        for index in sampler:
            keys = (index if type(index) is list else list(index)) if batched else (index,)
            if begin is not None and not self.drawn_batches:
                begin(keys)
            if len(self.lead):
                for number, (led, lateness) in enumerate(_with_lead([index, *sampler], self.lead)):
                    yield Draw(led, led, number, self.note_drawn(led), lateness)
                return
            number = self.drawn_batches
            spent = batched and isinstance(index, Iterator)
            yield Draw(keys if spent else index, keys, number, self.note_drawn(keys), b"")

    def draw_again(self, source: Iterator[Draw], visit: Callable[[Draw], None]) -> Iterator[Draw]:
        """On resuming, visits the sampler's batches up to the frontier. Returns the rest."""
        loaded, self.resumed_from = self.resumed_from, None
        if loaded is None:
            return source
        if self.first is not None:
            sampler_state.load_start(self.settings, self.first)
        # At least one, because samplers take their seed when first asked.
        ahead = list(itertools.islice(source, 1))
        if self.frontier:
            for draw in itertools.chain(ahead, source):
                visit(draw)
                if self.drawn_keys >= self.frontier:
                    break
            ahead = []
        is_own = loaded["rank"] == samplers.own_rank(self.settings)
        if not is_own:  # its last batch may have been taken for a full one
            self.frontier = min(self.frontier, self.drawn_keys)
        checksum = self._frontier_checksum() if self.drawn_keys >= self.frontier else None
        if is_own and checksum != loaded["epoch"]["checksum"]:
            problem = (
                "the sampler does not draw the keys that it drew before the state was saved; give "
                "it state_dict and load_state_dict, or have it draw all its randomness at the start"
            )
            # Lightning restores any loader that has a state, whether or not the user wants it.
            if not loaded.get("lightning"):
                raise UnresumableError(f"the epoch cannot be resumed: {problem}")
            warn(f"some samples of this epoch may be repeated: {problem}")
        return itertools.chain(ahead, source)

    def is_due(self, position: int) -> bool:
        return position >= self.frontier or position in self.missing


class Remnant(NamedTuple):
    """A batch of keys that were drawn before the frontier and are still to be delivered."""

    number: int
    positions: list[int]


def regroup(redrawn: Sequence[Draw], cursor: Cursor) -> list[Remnant]:
    """What is left of these, the last batches up to the frontier, in the sizes that are left."""
    parts = [Remnant(draw.number, [*filter(cursor.is_due, draw.positions)]) for draw in redrawn]
    pairs = list(zip(parts, redrawn, strict=True))
    if all(len(part.positions) in (0, len(draw.positions)) for part, draw in pairs):
        return [part for part in parts if part.positions]
    left = [position for part in parts for position in part.positions]
    slots = [draw for draw in redrawn if draw.number >= cursor.batches] or [redrawn[-1]]
    remnants = []
    for draw in slots:
        size = len(left) if draw is slots[-1] else len(draw.positions)
        remnants.append(Remnant(draw.number, left[:size]))
        del left[:size]
    return [remnant for remnant in remnants if remnant.positions]

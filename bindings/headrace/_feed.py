"""The batches of keys that an epoch gives the runtime: fresh, resumed or replayed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace import _core
from headrace._order_log import LoggedBatch
from headrace._progress import Draw, Progress, regroup
from headrace._transport import key_numbers


class Submission(NamedTuple):
    """The arguments of Runtime.submit."""

    keys: Sequence[Any]
    number: int
    firm: bool
    drawn: list[tuple[int, int]] | None
    lateness: bytes = b""


class Feed:
    def __init__(self, runtime: _core.Runtime, progress: Progress, firm_number: int) -> None:
        self._runtime = runtime
        self._progress = progress
        self._firm_number = firm_number
        self._held: dict[int, tuple[Any, int]] = {}  # position to key and seed
        self._seen = 0  # the positions below this have been through `hold`
        self._redrawn: list[Draw] = []

    def hold(self, draw: Draw) -> None:
        """Draws keys without submitting them, and keeps those that are still to be delivered."""
        for key, (position, seed) in zip(draw.keys, self._runtime.draw(draw.keys), strict=True):
            if self._progress.is_due(position):
                self._held[position] = key, seed
        self._seen = draw.positions.stop

    def hold_again(self, draw: Draw) -> None:
        self.hold(draw)
        if self._held:
            self._redrawn.append(draw)

    def _release(self, number: int, positions: Sequence[int]) -> Submission:
        held = [self._held.pop(position) for position in positions]
        drawn = [(position, seed) for position, (_, seed) in zip(positions, held, strict=True)]
        # Firm, because these samples have used up some of their max_delay already.
        return Submission([key for key, _ in held], number, True, drawn)

    def follow_sampler(self, source: Iterator[Draw]) -> Iterator[Submission]:
        for remnant in regroup(self._redrawn, self._progress):
            yield self._release(*remnant)
        for draw in source:
            yield Submission(
                draw.keys, draw.number, draw.number == self._firm_number, None, draw.lateness
            )

    def follow_log(
        self, source: Iterator[Draw], log: Iterator[LoggedBatch], path: str
    ) -> Iterator[Submission]:
        for batch in itertools.islice(log, self._progress.batches, None):
            while self._seen <= max(batch.positions, default=-1):
                if (draw := next(source, None)) is None:
                    break
                self.hold(draw)
            unique = set(batch.positions)
            possible = len(unique) == len(batch.positions) and unique <= self._held.keys()
            submission = self._release(batch.number, batch.positions) if possible else None
            if submission is None or key_numbers(submission.keys).tolist() != batch.keys:
                raise ValueError(f"{path}, line {batch.line}: the sampler did not draw these keys")
            yield submission
        if self._held or any(draw.keys for draw in source):
            raise ValueError(f"{path} ends before this epoch does")

"""The batches of keys that an epoch gives the runtime: fresh, resumed or replayed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace import _core
from headrace._base.transport import key_numbers
from headrace._epoch.cursor import Cursor, Draw, regroup
from headrace._epoch.order_log import LoggedBatch


class Submission(NamedTuple):
    """The arguments of Runtime.submit."""

    keys: Sequence[Any]
    number: int
    firm: bool
    drawn: list[_core.Drawn] | None
    lateness: bytes = b""


class Submitter:
    def __init__(self, runtime: _core.Runtime, cursor: Cursor, firm_number: int) -> None:
        self._runtime = runtime
        self._cursor = cursor
        self._firm_number = firm_number
        self._held: dict[int, tuple[Any, _core.Drawn]] = {}  # by position
        self._seen = 0  # the positions below this have been through `hold`
        self._redrawn: list[Draw] = []

    def hold(self, draw: Draw) -> None:
        """Draws keys without submitting them, and keeps those that are still to be delivered."""
        for key, drawn in zip(draw.keys, self._runtime.draw(draw.keys), strict=True):
            if self._cursor.is_due(drawn.position):
                self._held[drawn.position] = key, drawn
        self._seen = draw.positions.stop

    def hold_again(self, draw: Draw) -> None:
        self.hold(draw)
        if self._held:
            self._redrawn.append(draw)

    def _release(self, number: int, positions: Sequence[int]) -> Submission:
        held = [self._held.pop(position) for position in positions]
        # Firm, because these samples have used up some of their max_delay already.
        return Submission([key for key, _ in held], number, True, [drawn for _, drawn in held])

    def follow_sampler(self, source: Iterator[Draw]) -> Iterator[Submission]:
        for remnant in regroup(self._redrawn, self._cursor):
            yield self._release(*remnant)
        for draw in source:
            yield Submission(
                draw.keys, draw.number, draw.number == self._firm_number, None, draw.lateness
            )

    def follow_log(
        self, source: Iterator[Draw], log: Iterator[LoggedBatch], path: str
    ) -> Iterator[Submission]:
        for batch in itertools.islice(log, self._cursor.batches, None):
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

"""What the trainer and each worker did, as far back as the journal goes."""

import struct
from typing import NamedTuple

from headrace._profiler.findings import Findings
from headrace._profiler.waits import SAMPLER

# By the values of hr_cause and hr_doing.
KINDS = (
    *(
        f"waiting for {cause}"
        for cause in (
            "busy workers",
            "slow samples",
            "collation",
            "copying",
            "an epoch's start",
            "the sampler",
        )
    ),
    *("samples", "collation", "assembly"),
)


class Event(NamedTuple):
    """An hr_event."""

    start: float
    seconds: float
    key: int
    samples: int
    lane: int
    kind: int

    @property
    def end(self) -> float:
        return self.start + self.seconds

    @property
    def is_wait(self) -> bool:
        return self.kind <= SAMPLER

    def title(self, findings: Findings) -> str:
        if KINDS[self.kind] != "samples":
            return KINDS[self.kind] + (f" of {self.samples}" if self.samples else "")
        path = findings.path(self.key) if self.key >= 0 else None
        more = f" and {self.samples - 1} more" if self.samples > 1 else ""
        return f"sample {self.key}{f' ({path})' if path else ''}{more}"


def events(findings: Findings) -> list[Event]:
    """By their start, which for the first is 0."""
    found = sorted(map(Event._make, struct.iter_unpack("ddqIhH", findings.journal.events)))
    return [event._replace(start=event.start - found[0].start) for event in found]


def lanes(found: list[Event]) -> dict[int, str]:
    """Their names, from top to bottom."""
    numbers = sorted({0, *(event.lane for event in found)}, key=lambda lane: (lane < 0, abs(lane)))
    return {
        lane: f"worker {lane - 1}" if lane > 0 else f"thread {-lane - 1}" if lane else "trainer"
        for lane in numbers
    }

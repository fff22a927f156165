"""From the runtime's journal to the causes of waiting. docs/profiler.md gives the rules."""

import array
import struct
from dataclasses import dataclass
from typing import Any

from headrace import _core
from headrace._plan import Plan

WORK, SLOW_SAMPLES, COLLATION, COPYING, EPOCH_START, SAMPLER = range(6)  # hr_cause

_MOST_CORES_USED = 0.85


@dataclass(frozen=True)
class Journal:
    waits: "array.array[float]"
    effort: "array.array[float]"
    steps: dict[str, float]
    events: bytes

    @classmethod
    def of(cls, history: _core.History) -> "Journal":
        waits, effort, laps, events = history.journal() or (bytes(48), bytes(64), b"", b"")
        steps = {
            name.rstrip(b"\0").decode(errors="replace"): seconds
            for name, seconds in sorted(struct.iter_unpack("56sd", laps), key=lambda lap: -lap[1])
        }
        return cls(array.array("d", waits), array.array("d", effort), steps, events)

    @property
    def queued(self) -> float:
        return self.effort[1]

    def divide_work(self, totals: dict[str, Any], plan: Plan) -> dict[str, float]:
        """The workers' seconds, by cause."""
        asleep, queued, excess, excess_asleep, *rest = self.effort
        writing_samples, writing_batches, collating_asleep, assembling = rest
        making = totals["sample_seconds"] - excess - writing_samples
        collating = totals["collate_seconds"] - assembling - writing_batches
        storage = asleep - excess_asleep
        if plan._loads_in_collation:
            making, collating, storage = making + collating, 0, collating_asleep
        # Not every kernel tells a wait for a core from a wait for storage.
        cores = _core.own_cores() * totals["elapsed_seconds"]
        if not queued and totals["sample_cpu_seconds"] > _MOST_CORES_USED * cores:
            storage = 0
        parts = {
            "slow samples": excess,
            "too few cores": making - storage,
            "storage": storage,
            "collation": collating,
            "copying": writing_samples + writing_batches + assembling,
        }
        return {cause: max(seconds, 0.0) for cause, seconds in parts.items()}

    def causes(self, work: dict[str, float]) -> dict[str, float]:
        """The trainer's seconds of waiting, by cause, the longest first."""
        causes = {
            "slow samples": self.waits[SLOW_SAMPLES],
            "too few cores": 0.0,
            "storage": 0.0,
            "collation": self.waits[COLLATION],
            "copying": self.waits[COPYING],
            "epoch starts": self.waits[EPOCH_START],
            "the sampler": self.waits[SAMPLER],
        }
        for cause, seconds in work.items():
            causes[cause] += self.waits[WORK] * seconds / (sum(work.values()) or 1)
        return dict(sorted(causes.items(), key=lambda pair: -pair[1]))

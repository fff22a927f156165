"""Where a loader's time went."""

from dataclasses import dataclass, field
from typing import Any

from headrace import _core
from headrace._plan import Plan
from headrace._profiler.waits import Journal
from headrace._transport import restore_key


@dataclass(frozen=True)
class SlowSample:
    key: Any
    seconds: float


@dataclass(frozen=True)
class Stats:
    """What `DataLoader.stats()` returns: totals over all epochs so far."""

    epochs: int = 0
    batches: int = 0
    samples: int = 0
    native_samples: int = 0
    moved_samples: int = 0
    longest_delay: int = 0
    mean_shift: float = 0.0
    slow_sample_delay: float = 0.0
    peak_bytes: int = 0
    working_set_bytes: int = 0
    replaced_workers: int = 0
    elapsed_seconds: float = 0.0
    wait_seconds: float = 0.0
    waits: dict[str, float] = field(default_factory=dict)
    steps: dict[str, float] = field(default_factory=dict)
    sample_seconds: float = 0.0
    sample_cpu_seconds: float = 0.0
    collate_seconds: float = 0.0
    stolen_seconds: float = 0.0
    mean_cost: float = 0.0
    median_cost: float = 0.0
    p90_cost: float = 0.0
    p99_cost: float = 0.0
    slowest: list[SlowSample] = field(default_factory=list)

    @property
    def idleness(self) -> float:
        """The share of the time in which the trainer waited for a batch."""
        return self.wait_seconds / self.elapsed_seconds if self.elapsed_seconds else 0.0


def read_stats(history: _core.History, plan: Plan) -> Stats:
    values, journal = history.read(), Journal.of(history)
    values["slowest"] = [
        SlowSample(restore_key(number, name), seconds)
        for number, name, seconds in values["slowest"]
        if not plan._loads_in_collation
    ]
    values["mean_shift"] = values.pop("total_shift") / max(values["samples"], 1)
    values["slow_sample_delay"] = values.pop("slow_delay") / max(values.pop("slow_samples"), 1)
    waits = journal.causes(journal.divide_work(values, plan))
    # The runtime's own clock knows nothing of starting and ending workers, or of Python's part.
    values["elapsed_seconds"] += max(
        waits["epoch starts"] - values.pop("first_batch_wait_seconds"), 0
    )
    values["wait_seconds"] = min(
        max(sum(waits.values()), values["wait_seconds"]), values["elapsed_seconds"]
    )
    return Stats(**values, waits=waits, steps=journal.steps)

"""Where a loader's time went."""

from dataclasses import dataclass, field, fields
from typing import Any

from headrace import _core
from headrace._base.transport import restore_key
from headrace._report.waits import Wait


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
    images_in_c: int = field(default=0, repr=False)
    images_in_pillow: dict[str, int] = field(default_factory=dict, repr=False)
    fetches: dict[str, float] = field(default_factory=dict, repr=False)
    gpu_wait_seconds: float | None = field(default=None, repr=False)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """A pickle from an earlier release has fewer fields."""
        vars(self).update(vars(Stats()) | saved)

    @property
    def idleness(self) -> float:
        """The share of the time in which the GPU waited for a batch; without one, the trainer."""
        waited = self.wait_seconds if self.gpu_wait_seconds is None else self.gpu_wait_seconds
        return waited / self.elapsed_seconds if self.elapsed_seconds else 0.0


def make_stats(
    totals: _core.Totals,
    waits: dict[Wait, float],
    steps: list[_core.StepTime],
    slowest: list[_core.SlowKey],
    working_set: int,
) -> Stats:
    # The runtime's own clock knows nothing of starting and ending workers, or of Python's part.
    elapsed = totals.elapsed_seconds + max(waits[Wait.EPOCH_START] - totals.waited_for_first, 0)
    waited = min(max(sum(waits.values()), totals.wait_seconds), elapsed)
    values = totals._replace(elapsed_seconds=elapsed, wait_seconds=waited)._asdict()
    return Stats(
        **{one.name: values[one.name] for one in fields(Stats) if one.name in values},
        mean_shift=totals.total_shift / max(totals.samples, 1),
        slow_sample_delay=totals.slow_delay / max(totals.slow_samples, 1),
        working_set_bytes=working_set,
        waits={wait.value: seconds for wait, seconds in waits.items()},
        steps={one.name: one.seconds for one in sorted(steps, key=lambda one: -one.seconds)},
        slowest=[
            SlowSample(restore_key(one.number, one.name), one.seconds)
            for one in slowest
            if one.number != -1
        ],
    )

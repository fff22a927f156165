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
    """What `DataLoader.stats()` returns: totals over all epochs so far.

    Attributes:
        samples: That were delivered, in `batches` and `epochs`.
        native_samples: That were made wholly in C.
        images_in_c: JPEGs whose work was deferred; `images_in_pillow` counts the rest by cause.
        elapsed_seconds: From each `iter()` to its epoch's end.
        wait_seconds: The part of that in which the trainer waited; `waits` has it by cause.
        gpu_wait_seconds: What the GPU lost by it, from CUDA's events; None without a GPU.
        steps: Seconds by transform.
        sample_seconds: The workers' time, with `sample_cpu_seconds` and `collate_seconds`.
        stolen_seconds: What a hypervisor took from samples.
        mean_cost: Seconds for a recent sample, as are `median_cost`, `p90_cost` and `p99_cost`.
            With num_workers=0 and for a stream, they are for a batch.
        slowest: Up to ten records with `key` and `seconds`, slowest first.
        moved_samples: That came in another batch than they were drawn for.
        longest_delay: The worst lateness, in batches.
        mean_shift: How many batches a sample moved on average, either way.
        slow_sample_delay: How many batches late a slow one came on average.
        replaced_workers: That have died.
        peak_bytes: The most prepared data that was held at one time.
        working_set_bytes: The workers, the arena, the batches' buffers and the pinned ring
            together: the most at any call of `stats()`, or at the first epoch's end. An image cache
            comes on top.
        fetches: The figures of remote storage.
    """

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

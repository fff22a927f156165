"""From the runtime's journal to the causes of waiting. docs/profiler.md gives the rules."""

import enum

from headrace import _core
from headrace._core import Cause
from headrace._plan.decisions import Decisions, Engine

_MOST_CORES_USED = 0.85
_UNEVEN = 2


class Wait(enum.Enum):
    """By their names in `stats().waits`."""

    SLOW_SAMPLES = "slow samples"
    CORES = "too few cores"
    STORAGE = "storage"
    FETCHING = "fetching"
    COLLATION = "collation"
    COPYING = "copying"
    EPOCH_START = "epoch starts"
    SAMPLER = "the sampler"
    DAEMON = "the daemon"


def divide_work(
    effort: _core.Effort, totals: _core.Totals, decisions: Decisions
) -> dict[Wait, float]:
    """The workers' seconds, by cause."""
    if decisions.engine.value is Engine.DAEMON:
        return {Wait.DAEMON: totals.sample_seconds}
    making = totals.sample_seconds - effort.excess - effort.writing_samples
    collating = totals.collate_seconds - effort.assembling - effort.writing_batches
    storage = effort.asleep - effort.excess_asleep
    if decisions.loads_in_collation:
        making, collating, storage = making + collating, 0, effort.collating_asleep
    # Not every kernel tells a wait for a core from a wait for storage.
    cores = _core.own_cores() * totals.elapsed_seconds
    if not effort.queued and totals.sample_cpu_seconds > _MOST_CORES_USED * cores:
        storage = 0
    parts = {
        Wait.SLOW_SAMPLES: effort.excess,
        Wait.CORES: making - storage,
        Wait.STORAGE: storage,
        Wait.COLLATION: collating,
        Wait.COPYING: effort.writing_samples + effort.writing_batches + effort.assembling,
    }
    return {wait: max(seconds, 0.0) for wait, seconds in parts.items()}


def divide_waiting(
    journal: _core.Journal, totals: _core.Totals, work: dict[Wait, float]
) -> dict[Wait, float]:
    """The trainer's seconds, by cause, the longest first."""
    waits = {
        wait: journal.waits[Cause[wait.name]] if wait.name in Cause.__members__ else 0.0
        for wait in Wait
        if wait is not Wait.DAEMON or wait in work
    }
    on_work = journal.waits[Cause.WORK]
    # Workers are also idle while a pool grows, or at an epoch's end. That makes no sample slow.
    if totals.p99_cost < _UNEVEN * totals.median_cost:
        on_work += (unexplained := max(waits[Wait.SLOW_SAMPLES] - journal.effort.excess, 0))
        waits[Wait.SLOW_SAMPLES] -= unexplained
    for wait, seconds in work.items():
        waits[wait] += on_work * seconds / (sum(work.values()) or 1)
    return dict(sorted(waits.items(), key=lambda pair: -pair[1]))

"""What to change, and what the simulator says that it would gain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace import _core
from headrace._core import Policy
from headrace._plan.decisions import Decisions, Engine, Grain, Order
from headrace._plan.options import MOST_AUTO_WORKERS, MOST_FIRST_WORKERS
from headrace._report.simulation import Workload
from headrace._report.stats import Stats
from headrace._report.waits import Wait

MOST_KEYS = 20_000

_LEAST_GAIN = 1.03
_LEAST_SHARE = 0.15  # of the waiting, for a cause to be worth a change
_MOST_QUEUED = 0.15
_MOST_SHOWN = 4

_Seconds = npt.NDArray[np.float64]


@dataclass(frozen=True)
class Advice:
    change: str
    speed: float  # times today's
    simulated: bool = True  # or else it is the measured wait, taken away


@dataclass(frozen=True)
class _Setup:
    workload: Workload
    workers: int
    policy: Policy
    works_ahead: bool
    has_keys: bool = True  # and workers to share them

    def pace(self) -> float:
        if not self.workers:
            work = self.workload.costs.mean() * self.workload.batch_size
            return float(self.workload.step / (self.workload.step + work))
        return 1 - self.workload.idleness(self.policy, self.workers, first=not self.works_ahead)

    def costing(self, costs: _Seconds) -> "_Setup":
        return replace(self, workload=replace(self.workload, costs=np.maximum(costs, 1e-7)))


def _more_workers(
    now: _Setup, queued_share: float, cpu_share: float
) -> Iterator[tuple[str, _Setup]]:
    """The shares are of a sample's time, and of that without its waits for a core."""
    alone = now.costing(now.workload.costs * (1 - queued_share))
    needed = math.ceil(1.25 * now.workload.least_workers())
    wanted = max(
        min(needed, 4 * now.workers or MOST_FIRST_WORKERS, MOST_AUTO_WORKERS), now.workers + 1
    )
    is_crowded = queued_share > _MOST_QUEUED  # no core is free for another worker
    fitting = 0 if is_crowded else min(math.floor(_core.own_cores() / max(cpu_share, 0.01)), wanted)
    if fitting > now.workers:
        yield f"num_workers={fitting}", replace(now, workers=fitting)
    if wanted > fitting:
        cores = math.ceil(wanted * cpu_share)
        yield f"num_workers={wanted}, with {cores} free cores", replace(alone, workers=wanted)


def _changes(
    now: _Setup, stats: Stats, cpu: _Seconds, work: dict[Wait, float], matters: set[Wait]
) -> Iterator[tuple[str, _Setup]]:
    costs = now.workload.costs
    each = {cause: seconds / stats.samples for cause, seconds in work.items()}
    if Wait.SLOW_SAMPLES in matters:
        if now.policy is not Policy.HEADRACE and now.has_keys:
            yield 'let samples move, with order="samples"', replace(now, policy=Policy.HEADRACE)
        usual = np.minimum(costs, 2 * np.median(costs))
        yield "make the slowest samples as cheap as the rest", now.costing(usual)
    if Wait.STORAGE in matters:
        yield (
            "faster storage, or a cache",
            now.costing(cpu + each[Wait.COLLATION] + each[Wait.COPYING]),
        )
    if Wait.CORES in matters and stats.steps:
        name, seconds = next(iter(stats.steps.items()))
        halved = costs * (1 - seconds / sum(stats.steps.values()) / 2)
        yield f"halve the cost of {name}", now.costing(halved)
    if Wait.COLLATION in matters:
        yield "halve the cost of collation", now.costing(costs - each[Wait.COLLATION] / 2)
    if Wait.COPYING in matters:
        yield (
            "samples of half the bytes, as with a smaller dtype",
            now.costing(costs - each[Wait.COPYING] / 2),
        )


def advise(
    stats: Stats,
    decisions: Decisions,
    seconds: Any,
    waits: dict[Wait, float],
    work: dict[Wait, float],
    queued: float,
) -> list[Advice]:
    """`seconds` are of single keys, and empty if batches are loaded whole."""
    wall, cpu, works_ahead = seconds["wall"], seconds["cpu"], decisions.work_ahead.value
    matters = {cause for cause, time in waits.items() if time >= _LEAST_SHARE * stats.wait_seconds}
    found = [
        Advice(
            change,
            stats.elapsed_seconds / max(stats.elapsed_seconds - waits[cause], 1e-6),
            False,
        )
        for cause, change in (
            (Wait.EPOCH_START, "persistent_workers=True, in a loader that is made once"),
            (Wait.DAEMON, "more workers in the daemon, or a greater --weight"),
            (Wait.FETCHING, "a cache on local disk, or a store that is nearer"),
            (Wait.SAMPLER, "a cheaper sampler, or larger batches"),
        )
        if cause in matters and not (cause is Wait.EPOCH_START and decisions.persistent)
    ]
    if decisions.engine.value is Engine.DAEMON:
        return found
    total, making = sum(work.values()), sum(work.values()) - work[Wait.COLLATION]
    if not len(wall):
        wall = np.full(min(stats.samples, MOST_KEYS), making / stats.samples)
        cpu = wall * (1 - work[Wait.STORAGE] / (making or 1))
    step = max((stats.elapsed_seconds - stats.wait_seconds) / stats.batches, 1e-6)
    # The simulator gives each worker a core, and has no collation but what is added here.
    costs = wall + max(total / stats.samples - wall.mean(), 0)
    workload = Workload(costs, max(round(stats.samples / stats.batches), 1), step)
    policy = Policy.HEADRACE if decisions.order.value is Order.SAMPLES else Policy.HEADRACE_STRICT
    has_keys = decisions.workers > 0 and decisions.grain.value is not Grain.STREAMED
    now = _Setup(workload, decisions.workers + decisions.remote, policy, works_ahead, has_keys)
    changes = list(_changes(now, stats, cpu, work, matters))
    if matters & work.keys() and decisions.may_get_workers:
        queued_share = min(queued / (total or 1), 0.99)
        asleep = np.maximum(wall - cpu, 0).mean() - queued / stats.samples
        cpu_share = 1 - max(float(asleep), 0) / max(costs.mean() * (1 - queued_share), 1e-7)
        changes += _more_workers(now, queued_share, cpu_share)
    pace = now.pace()
    # No change gains more than all the waiting that it is aimed at.
    most = stats.elapsed_seconds / max(
        stats.elapsed_seconds - sum(waits[cause] for cause in work), 1e-6
    )
    for change, setup in changes:
        # Nor do further workers gain more than their number. Without any, the trainer is one.
        added = setup.workers / now.workers if now.workers else setup.workers + 1
        limit = most if setup.workers == now.workers else min(most, added)
        found.append(Advice(change, min(setup.pace() / pace, limit)))
    busy = max(1 - stats.idleness, 1e-6)  # a GPU may have lost less than its host
    found = [replace(advice, speed=min(advice.speed, 1 / busy)) for advice in found]
    worthwhile = [advice for advice in found if advice.speed >= _LEAST_GAIN]
    return sorted(worthwhile, key=lambda advice: -advice.speed)[:_MOST_SHOWN]

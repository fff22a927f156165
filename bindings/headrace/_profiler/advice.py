"""What to change, and what the simulator says that it would gain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from headrace import _core
from headrace._plan import Plan
from headrace._simulate import Job
from headrace._stats import Stats

MOST_KEYS = 20_000

_LEAST_GAIN = 1.03
_LEAST_SHARE = 0.15  # of the waiting, for a cause to be worth a change
_MOST_WORKERS = 64
_MOST_SHOWN = 4

_Seconds = npt.NDArray[np.float64]


@dataclass(frozen=True)
class Advice:
    change: str
    speed: float  # times today's
    simulated: bool = True  # or else it is the measured wait, taken away


@dataclass(frozen=True)
class _Setup:
    job: Job
    workers: int
    policy: str
    works_ahead: bool

    def pace(self) -> float:
        return 1 - self.job.idleness(self.policy, self.workers, first=not self.works_ahead)

    def costing(self, costs: _Seconds) -> "_Setup":
        return replace(self, job=replace(self.job, costs=np.maximum(costs, 1e-7)))


def _more_workers(now: _Setup, cpu_share: float) -> Iterator[tuple[str, _Setup]]:
    needed = math.ceil(1.25 * now.job.least_workers())
    wanted = max(min(needed, 4 * now.workers, _MOST_WORKERS), now.workers + 1)
    fitting = min(math.floor(_core.own_cores() / max(cpu_share, 0.01)), wanted)
    if fitting > now.workers:
        yield f"num_workers={fitting}", replace(now, workers=fitting)
    if wanted > fitting and (cores := math.ceil(wanted * cpu_share)) > _core.own_cores():
        yield f"num_workers={wanted}, with {cores} cores", replace(now, workers=wanted)


def _changes(
    now: _Setup, stats: Stats, plan: Plan, cpu: _Seconds, work: dict[str, float], matters: set[str]
) -> Iterator[tuple[str, _Setup]]:
    costs = now.job.costs
    each = {cause: seconds / stats.samples for cause, seconds in work.items()}
    if "slow samples" in matters:
        if plan.order != "samples":
            yield 'let samples move, with order="samples"', replace(now, policy="Headrace")
        usual = np.minimum(costs, 2 * np.median(costs))
        yield "make the slowest samples as cheap as the rest", now.costing(usual)
    if "storage" in matters:
        yield "faster storage, or a cache", now.costing(cpu + each["collation"] + each["copying"])
    if "too few cores" in matters and stats.steps:
        name, seconds = next(iter(stats.steps.items()))
        halved = costs * (1 - seconds / sum(stats.steps.values()) / 2)
        yield f"halve the cost of {name}", now.costing(halved)
    if "collation" in matters:
        yield "halve the cost of collation", now.costing(costs - each["collation"] / 2)
    if "copying" in matters:
        yield (
            "samples of half the bytes, as with a smaller dtype",
            now.costing(costs - each["copying"] / 2),
        )


def advise(
    stats: Stats, plan: Plan, wall: _Seconds, cpu: _Seconds, work: dict[str, float], queued: float
) -> list[Advice]:
    """`wall` and `cpu` are of single keys, and empty if batches are loaded whole."""
    matters = {
        cause for cause, time in stats.waits.items() if time >= _LEAST_SHARE * stats.wait_seconds
    }
    found = [
        Advice(
            change,
            stats.elapsed_seconds / max(stats.elapsed_seconds - stats.waits[cause], 1e-6),
            False,
        )
        for cause, change in (
            (
                "epoch starts",
                "persistent_workers=True, or longer epochs"
                if plan._boundary_reason
                else "longer epochs",
            ),
            ("the sampler", "a cheaper sampler, or larger batches"),
        )
        if cause in matters
    ]
    total, making = sum(work.values()), sum(work.values()) - work["collation"]
    if not len(wall):
        wall = np.full(min(stats.samples, MOST_KEYS), making / stats.samples)
        cpu = wall * (1 - work["storage"] / (making or 1))
    step = max((stats.elapsed_seconds - stats.wait_seconds) / stats.batches, 1e-6)
    # The simulator gives each worker a core, and has no collation but what is added here.
    costs = wall + max(total / stats.samples - wall.mean(), 0)
    job = Job(costs, max(round(stats.samples / stats.batches), 1), step)
    policy = "Headrace" if plan.order == "samples" else "in order"
    now = _Setup(job, plan.workers + plan._remote, policy, not plan._boundary_reason)
    changes = list(_changes(now, stats, plan, cpu, work, matters))
    if matters & work.keys():
        unqueued = now.costing(costs * (1 - queued / (total or 1)))
        asleep = np.maximum(wall - cpu, 0).mean() - queued / stats.samples
        changes += _more_workers(unqueued, 1 - max(float(asleep), 0) / unqueued.job.costs.mean())
    pace = now.pace()
    # No change gains more than all the waiting that it is aimed at.
    most = stats.elapsed_seconds / max(
        stats.elapsed_seconds - sum(stats.waits[cause] for cause in work), 1e-6
    )
    found += [Advice(change, min(setup.pace() / pace, most)) for change, setup in changes]
    worthwhile = [advice for advice in found if advice.speed >= _LEAST_GAIN]
    return sorted(worthwhile, key=lambda advice: -advice.speed)[:_MOST_SHOWN]

"""Where a loader's time went, as data and as text."""

import contextlib
import os
from dataclasses import dataclass, field
from typing import Any

from headrace import _core
from headrace._format import format_bytes, format_rows, format_seconds
from headrace._inspect import LocalReference, name_sample
from headrace._plan import Plan
from headrace._transport import restore_key

_NEGLIGIBLE_WAIT = 0.05
_BUSY_WORKERS = 0.8
_SLOWEST_SHOWN = 5
_MOST_FINAL_REPORTS = 8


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
    first_batch_wait_seconds: float = 0.0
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


def read_stats(history: _core.History) -> Stats:
    values = history.read()
    values["slowest"] = [
        SlowSample(restore_key(number, name), seconds)
        for number, name, seconds in values["slowest"]
    ]
    values["mean_shift"] = values.pop("total_shift") / max(values["samples"], 1)
    values["slow_sample_delay"] = values.pop("slow_delay") / max(values.pop("slow_samples"), 1)
    return Stats(**values)


def _advice(stats: Stats, plan: Plan, load: float) -> str:
    if stats.idleness < _NEGLIGIBLE_WAIT:
        return "the loader keeps up"
    if stats.first_batch_wait_seconds > stats.wait_seconds / 2:
        return "most waiting is for each epoch's first batch; persistent_workers=True shortens it"
    if load < _BUSY_WORKERS:
        remedy = "a freer order" if plan.order != "samples" else "a larger max_delay"
        return f"workers have time to spare; {remedy} or a larger memory_budget may help"
    if stats.sample_cpu_seconds < stats.sample_seconds / 2:
        return "samples mostly wait, for storage or for a core; with free cores, add workers"
    return "the workers are always busy; it takes more cores or cheaper samples"


def write_report(stats: Stats, plan: Plan, dataset: object) -> str:
    title = "Headrace report"
    if not stats.batches:
        reason = "torch's own iterator is not measured" if plan.order == "torch" else "no batch yet"
        return format_rows(title, [("nothing", reason)])
    load = (stats.sample_seconds + stats.collate_seconds) / stats.elapsed_seconds / plan.workers
    cpu_share = stats.sample_cpu_seconds / stats.sample_seconds if stats.sample_seconds else 0.0
    rows = [
        (
            "delivered",
            f"{stats.samples} samples in {stats.batches} batches and {stats.epochs} epoch(s), "
            f"in {format_seconds(stats.elapsed_seconds)}; {stats.native_samples} made in C",
        ),
        (
            "waiting",
            f"{stats.idleness:.1%} of the time: {format_seconds(stats.wait_seconds)}, of which "
            f"{format_seconds(stats.first_batch_wait_seconds)} for first batches",
        ),
        (
            "cost",
            f"median {format_seconds(stats.median_cost)}, p90 {format_seconds(stats.p90_cost)}, "
            f"p99 {format_seconds(stats.p99_cost)} a sample; {cpu_share:.0%} of it on the CPU",
        ),
        (
            "workers",
            f"{min(load, 1):.0%} busy: {format_seconds(stats.sample_seconds)} on samples, "
            f"{format_seconds(stats.collate_seconds)} on collation",
        ),
        (
            "moved",
            f"{stats.moved_samples} samples, none more than {stats.longest_delay} batches late; "
            f"the mean move was {stats.mean_shift:.2f} batches, and slow samples came "
            f"{stats.slow_sample_delay:+.2f} late",
        ),
        ("memory", f"at most {format_bytes(stats.peak_bytes)} of prepared data"),
    ]
    if stats.working_set_bytes:
        rows.append(("", f"a working set of {format_bytes(stats.working_set_bytes)} in all"))
    if stats.stolen_seconds > _NEGLIGIBLE_WAIT * stats.sample_seconds:
        rows.append(("stolen", f"{format_seconds(stats.stolen_seconds)} by the hypervisor"))
    if stats.replaced_workers:
        rows.append(("died", f"{stats.replaced_workers} workers, which were replaced"))
    for rank, slow in enumerate(stats.slowest[:_SLOWEST_SHOWN]):
        text = f"{format_seconds(slow.seconds):>9}  {name_sample(dataset, slow.key)}"
        rows.append(("" if rank else "slowest", text))
    rows.append(("verdict", _advice(stats, plan, load)))
    return format_rows(title, rows)


# The latest loaders, which are usually gone by the time of their report. None unless it is wanted.
_for_exit: dict[_core.History, tuple[int, Plan, LocalReference]] | None = None


def keep_for_exit() -> None:
    global _for_exit
    _for_exit = {}


def note_for_exit(history: _core.History, plan: Plan, dataset: object) -> None:
    if _for_exit is None:
        return
    reference = LocalReference()
    with contextlib.suppress(TypeError):  # a list, say
        reference = LocalReference(dataset)
    _for_exit.pop(history, None)
    _for_exit[history] = os.getpid(), plan, reference
    if len(_for_exit) > _MOST_FINAL_REPORTS:
        del _for_exit[next(iter(_for_exit))]


def final_reports() -> list[str]:
    return [
        f"{plan}\n{write_report(read_stats(history), plan, dataset())}"
        for history, (process, plan, dataset) in (_for_exit or {}).items()
        if process == os.getpid()
    ]

"""A report for the terminal."""

from collections.abc import Iterable
from typing import Any

from headrace import _core
from headrace._base.format import format_bytes, format_rows, format_seconds, printable
from headrace._plan.datasets import name_sample
from headrace._plan.decisions import Engine
from headrace._report.advice import Advice
from headrace._report.findings import NEGLIGIBLE, Findings
from headrace._report.plan import describe_images
from headrace._report.stats import Stats
from headrace._report.waits import Wait

_TITLE = "Headrace report"
_MOST_LISTED = 5
_UNMEASURED = "torch's own iterator is not measured"
_Rows = list[tuple[str, str]]


def _listed(label: str, texts: Iterable[str]) -> _Rows:
    return [
        ("" if place else label, text) for place, text in enumerate(texts) if place < _MOST_LISTED
    ]


def shares(seconds: dict[str, float]) -> list[tuple[str, float]]:
    """Those of a hundredth or more."""
    total = sum(seconds.values()) or 1
    return [(name, part / total) for name, part in seconds.items() if part >= 0.01 * total]


def verdict(findings: Findings) -> str:
    if findings.bottleneck is None:
        return "the loader keeps up"
    cause, workers, cores = findings.bottleneck.value, findings.plan.workers, _core.own_cores()
    if findings.bottleneck is Wait.CORES and workers < cores:
        cause += f" at work: {workers} of {cores:g} have a worker"
    return f"the largest cause of waiting is {cause}"


def gain(advice: Advice) -> str:
    return f"{advice.speed:.2f} times as fast ({'simulated' if advice.simulated else 'at most'})"


def _fetched(stats: Stats) -> dict[str, str | bool]:
    if not stats.fetches.get("requests") and not stats.fetches.get("local"):
        return {}
    fetches = _core.Fetches(**stats.fetches)  # type: ignore[arg-type]
    return {
        "fetched": f"{format_bytes(fetches.downloaded_bytes)} in {fetches.requests} requests, "
        f"up to {fetches.most_in_flight} at once: {fetches.retries} retries, {fetches.hedges} "
        f"hedges and {fetches.failures} failed samples; {fetches.local} samples needed none",
        "latency": bool(fetches.median_latency)
        and f"median {format_seconds(fetches.median_latency)}, "
        f"p90 {format_seconds(fetches.p90_latency)}, p99 {format_seconds(fetches.p99_latency)} "
        "a fetch, which is no part of a sample's cost",
    }


def summary(findings: Findings) -> _Rows:
    stats, decisions = findings.stats, findings.decisions
    working = stats.sample_seconds + stats.collate_seconds
    load = working / stats.elapsed_seconds / (decisions.workers + decisions.remote or 1)
    cpu_share = stats.sample_cpu_seconds / (stats.sample_seconds or 1)
    unit = "batch" if decisions.times_batches else "sample"
    memory = f"at most {format_bytes(stats.peak_bytes)} of prepared data"
    if stats.working_set_bytes:
        memory += f"; a working set of {format_bytes(stats.working_set_bytes)} in all"
    rows = {
        "delivered": f"{stats.samples} samples in {stats.batches} batches and {stats.epochs} "
        f"epoch(s), in {format_seconds(stats.elapsed_seconds)}"
        + f"; {stats.native_samples} made wholly in C"
        * bool(stats.native_samples),
        "images": bool(findings.images) and describe_images(findings.images),
        **_fetched(stats),
        "cost": not decisions.loads_in_collation
        and decisions.engine.value is not Engine.DAEMON
        and f"median {format_seconds(stats.median_cost)}, p90 {format_seconds(stats.p90_cost)}, "
        f"p99 {format_seconds(stats.p99_cost)} a {unit}; "
        f"{cpu_share:.0%} of it on the CPU",
        "workers": decisions.workers
        and f"{min(load, 1):.0%} busy: {format_seconds(stats.sample_seconds)} on samples, "
        f"{format_seconds(stats.collate_seconds)} on batches",
        "moved": stats.moved_samples
        and f"{stats.moved_samples} samples, none more than {stats.longest_delay} batches late; "
        f"the mean move was {stats.mean_shift:.2f} batches, and slow samples came "
        f"{abs(stats.slow_sample_delay):.2f} batches "
        f"{'early' if stats.slow_sample_delay < 0 else 'late'}",
        "memory": decisions.workers and memory,
        "queued": findings.journal.effort.queued > NEGLIGIBLE * stats.sample_seconds
        and f"{format_seconds(findings.journal.effort.queued)} for a core, behind other work",
        "stolen": stats.stolen_seconds > NEGLIGIBLE * stats.sample_seconds
        and f"{format_seconds(stats.stolen_seconds)} by the hypervisor",
        "died": stats.replaced_workers and f"{stats.replaced_workers} workers, which were replaced",
        **findings.notes,
    }
    return [(label, text) for label, text in rows.items() if isinstance(text, str)]


def _waiting(stats: Stats) -> str:
    share, held = f"{stats.idleness:.1%} of the time", format_seconds(stats.wait_seconds)
    if stats.gpu_wait_seconds is None:
        return f"{share}: {held}"
    lost = format_seconds(stats.gpu_wait_seconds)
    return f"{share} on the GPU: {lost}; the host was held for {held}"


class Text(str):
    """A notebook shows it as it is printed, and not as a literal."""

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def title(findings: Findings) -> str:
    return f"{_TITLE}: {printable(findings.name)}" if findings.name else _TITLE


def write(findings: Findings) -> str:
    stats = findings.stats
    if not stats.batches:
        reason = _UNMEASURED if findings.decisions.engine.value is Engine.STOCK else "no batch yet"
        return Text(format_rows(title(findings), [("nothing", reason)]))
    slowest = (
        f"{format_seconds(slow.seconds):>8}  {name_sample(None, slow.key, findings.path(slow.key))}"
        for slow in stats.slowest
    )
    rows = [
        ("waiting", _waiting(stats)),
        *_listed("causes", (f"{share:>8.0%}  {cause}" for cause, share in shares(stats.waits))),
        *summary(findings),
        *_listed("steps", (f"{share:>8.0%}  {step}" for step, share in shares(stats.steps))),
        *_listed("slowest", slowest),
        ("verdict", verdict(findings)),
        *_listed("try", (f"{advice.change}: {gain(advice)}" for advice in findings.advice)),
    ]
    return Text(format_rows(title(findings), [(label, printable(text)) for label, text in rows]))

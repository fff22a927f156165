"""Decisions in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace._base.format import format_bytes, format_rows
from headrace._deferred.work import IN_C
from headrace._plan.decisions import Decisions, Engine, Grain, Native, Order

_MOST_CAUSES = 3


@dataclass(frozen=True)
class Plan:
    """What `DataLoader.plan()` returns. Printing it gives the reasons too.

    Its fields are `order`, `workers`, `native_steps`, `memory_budget` and `max_delay`.
    """

    order: str
    workers: int
    native_steps: tuple[str, ...] = ()
    memory_budget: int | None = None
    max_delay: int = 0
    _rows: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return format_rows("Headrace plan", self._rows)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def _describe_workers(decisions: Decisions) -> str:
    if decisions.engine.value is Engine.DAEMON:
        return f"none: {decisions.engine.why}"
    if decisions.engine.value in (Engine.INLINE, Engine.STOCK):
        return f"{decisions.workers} of torch's" if decisions.workers else "none"
    threads = decisions.native.value is Native.THREADS
    text = f"{decisions.workers} {'C threads' if threads else 'processes'}"
    if decisions.remote:
        text += f" and {decisions.remote} Ray actors"
    if decisions.cores:
        text += f" for now, sized for {decisions.cores} cores"
    if decisions.cpus:
        text += f", on the {len(decisions.cpus)} CPUs near the GPU"
    if decisions.slow_pool and decisions.engine.value is not Engine.BOUND:
        text += f", of which up to {decisions.slow_pool} start slow samples early"
    if decisions.grain.value is not Grain.SAMPLES:
        text += f"; each makes whole batches, because {decisions.grain.why}"
    return text


def _runtime_rows(decisions: Decisions) -> dict[str, str]:
    python = decisions.python_collation or decisions.grain.value is not Grain.SAMPLES
    deepen = decisions.deepen
    growth = "more if slow samples call for it" if deepen.value else "as torch would"
    if decisions.engine.value is Engine.BOUND and not deepen.value:
        growth += f": {deepen.why}"
    ahead = decisions.work_ahead
    rows = {
        "collation": "in a worker process" if python else "in C",
        "window": f"{decisions.window} batches of keys, {growth}",
        "next epoch": "starts before this one ends"
        if ahead.value
        else f"waits for iter(): {ahead.why}",
        "memory": f"a budget of {format_bytes(decisions.memory_budget or 0)} for prepared data",
    }
    if decisions.burst:
        rows["window"] += f"; ready for a trainer that takes {decisions.burst + 1} at once"
    if decisions.reads_ahead:
        rows["storage"] = "samples have waited for it, so files are read ahead"
    return rows


def describe_images(counts: Mapping[str, int]) -> str:
    """Of the JPEGs that Pillow was asked to load, by the cause for which it had to."""
    total = sum(counts.values())
    causes = sorted(counts.keys() - {IN_C}, key=lambda cause: -counts[cause])[:_MOST_CAUSES]
    rest = "".join(f"; {counts[cause] / total:.0%} did not, because {cause}" for cause in causes)
    return f"{counts.get(IN_C, 0) / total:.0%} of Pillow's {total} JPEGs ran in C{rest}"


def explain(
    decisions: Decisions, device: object = None, images: Mapping[str, int] | None = None
) -> Plan:
    order, native, steps = decisions.order, decisions.native, decisions.native_steps
    rows = {
        "order": f"{order.value.value}: {order.why}",
        "native": f"none: {native.why}" if native.value is Native.NOWHERE else ", ".join(steps),
        "workers": _describe_workers(decisions),
    }
    if order.value in (Order.SAMPLES, Order.BATCHES):
        rows["order"] += f"; no sample is more than {decisions.max_delay} batches late"
    if native.value is Native.PROCESSES:
        rows["native"] += f"; the rest is in Python: {native.why}"
    if images:
        rows["images"] = describe_images(images)
    elif decisions.defers_images.value and native.value is Native.NOWHERE:
        rows["images"] = (
            "whatever Pillow is asked to do runs in C, where that gives the same pixels"
        )
    if (ahead := decisions.fetches_ahead) is not None:
        rows["fetching"] = (
            "ahead of the workers" if ahead.value else f"as each sample is made: {ahead.why}"
        )
    if decisions.overtakes:
        rows["order"] += "; with in_order=False, a worker's batches may overtake another's"
    if decisions.engine.value in (Engine.RUNTIME, Engine.BOUND):
        rows |= _runtime_rows(decisions)
    if device:
        rows["device"] = str(device)
    limits = decisions.memory_budget, decisions.max_delay
    return Plan(order.value.value, decisions.workers, steps, *limits, tuple(rows.items()))

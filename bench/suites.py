"""Each suite: how it is run, and how its result is shown."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rich.table import Table

from . import (
    advice,
    daemon,
    drop_in,
    endurance,
    files,
    first_epoch,
    guest,
    memory,
    overhead,
    own,
    paper,
    profiling,
    remote,
    reordering,
    scheduling,
    streams,
    tables,
    throughput,
    traces,
    training,
    varied,
    workloads,
)
from .context import Context


class Suite(NamedTuple):
    run: Callable[[Context], Any]
    tables: Callable[[Any], list[Table]]


def _traces(context: Context) -> dict[str, Any]:
    names = dict.fromkeys(context.options.trace or [*traces.STANDARD, traces.SHORT_STEPS])
    return {name: traces.run(name, context) for name in names}


def _workload(name: str, option: str) -> Suite:
    return Suite(
        lambda context: workloads.run(name, getattr(context.options, option), context),
        lambda result: tables.throughput_tables(name.capitalize(), {name: result}),
    )


def _endurance_tables(result: dict[str, Any]) -> list[Table]:
    caption = "Two workers, and samples that cost nothing."
    return [tables.figures_table("Endurance", caption, result["figures"])]


SUITES = {
    "habits": Suite(drop_in.run, tables.habit_tables),
    "traces": Suite(_traces, tables.trace_tables),
    "images": Suite(throughput.run, partial(tables.throughput_tables, "The ImageNet recipe")),
    "first_epoch": Suite(first_epoch.run, tables.first_epoch_tables),
    "detection": _workload("detection", "coco"),
    "speech": _workload("speech", "speech"),
    "volumes": _workload("volumes", "masks"),
    "files": Suite(files.run, lambda r: [tables.files_table(r)]),
    "remote": Suite(remote.run, tables.remote_tables),
    "paper": Suite(paper.run, tables.paper_tables),
    "reordering": Suite(reordering.run, tables.reordering_tables),
    "varied": Suite(varied.run, tables.varied_tables),
    "streams": Suite(streams.run, tables.stream_tables),
    "daemon": Suite(lambda c: daemon.run(c.photos, c.seed, c.announce), tables.daemon_tables),
    "memory": Suite(lambda c: memory.run(c.photos, c.announce), lambda r: [tables.memory_table(r)]),
    "overhead": Suite(lambda c: overhead.run(c.photos, c.announce), tables.overhead_tables),
    "profiling": Suite(profiling.run, tables.profiling_tables),
    "advice": Suite(advice.run, lambda r: [tables.advice_table(r)]),
    "scheduling": Suite(scheduling.run, tables.scheduling_tables),
    "guest": Suite(guest.run, tables.guest_tables),
    "endurance": Suite(lambda c: endurance.run(c.announce), _endurance_tables),
    "training": Suite(
        lambda c: training.run(c.photos, c.options.masks, c.scratch, c.announce),
        lambda r: [tables.training_table(r)],
    ),
    "own": Suite(own.run, tables.own_tables),
}

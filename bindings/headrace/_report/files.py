"""A report as JSON, as CSV, and as a trace for Perfetto."""

import csv
import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, TextIO

import numpy as np

from headrace._base.arguments import expand
from headrace._base.format import printable
from headrace._report import page, timeline
from headrace._report.findings import Findings

Destination = str | os.PathLike[str]


def write_json(findings: Findings, file: TextIO) -> None:
    stats = {**vars(findings.stats), "idleness": findings.stats.idleness}
    stats["slowest"] = [
        {
            "key": slow.key if type(slow.key) in (int, str) else repr(slow.key),
            "seconds": slow.seconds,
            "path": findings.path(slow.key),
        }
        for slow in findings.stats.slowest
    ]
    plan = {name: value for name, value in vars(findings.plan).items() if name[0] != "_"}
    advice = list(map(dataclasses.asdict, findings.advice))
    report = {
        "name": findings.name,
        "notes": findings.notes,
        "bottleneck": findings.bottleneck and findings.bottleneck.value,
        "advice": advice,
        **stats,
        "plan": plan,
    }
    print(json.dumps({"version": 1, **report}, indent=2), file=file)


def _cell(text: str) -> str:
    """A spreadsheet would take some texts for formulas."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_csv(findings: Findings, file: TextIO) -> None:
    """One row for each key, the slowest first."""
    keys, seconds = findings.costs[0], findings.seconds()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["key", "seconds", "cpu_seconds", "path"])
    for row in np.argsort(-seconds["wall"], kind="stable"):
        key = int(keys[row])
        path = findings.path(key) if key >= 0 else None
        writer.writerow(
            [key, *(f"{seconds[kind][row]:.6g}" for kind in ("wall", "cpu")), _cell(path or "")]
        )


def write_trace(findings: Findings, file: TextIO) -> None:
    """In the Trace Event Format."""
    events = timeline.events(findings)
    lanes = timeline.lanes(events)
    threads = {lane: place + 1 for place, lane in enumerate(lanes)}
    entries: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "Headrace"}},
        *(
            {
                "ph": "M",
                "name": "thread_name",
                "pid": 1,
                "tid": threads[lane],
                "args": {"name": name},
            }
            for lane, name in lanes.items()
        ),
    ]
    ends = dict.fromkeys(lanes, 0)
    for event in events:
        # Perfetto drops a slice that partly overlaps another.
        start, end = (
            max(round(event.start * 1e6), ends[event.lane]),
            round((event.start + event.seconds) * 1e6),
        )
        if end > start:
            ends[event.lane] = end
            place = {"pid": 1, "tid": threads[event.lane], "ts": start, "dur": end - start}
            details = {"what": printable(timeline.title(event, findings))}
            entries.append(
                {"ph": "X", "name": timeline.KINDS[event.kind], **place, "args": details}
            )
    json.dump({"traceEvents": entries, "displayTimeUnit": "ms"}, file)


WRITERS: dict[str, Callable[[Findings, TextIO], None]] = {
    "json": write_json,
    "csv": write_csv,
    "html": page.write,
    "trace": write_trace,
}


def save(findings: Findings, paths: Mapping[str, Destination | None]) -> None:
    for form, path in paths.items():
        if path is None:
            continue
        try:
            with open(expand(path), "w", encoding="utf-8", newline="") as file:
                WRITERS[form](findings, file)
        except OSError as error:
            error.filename = os.fspath(path)  # a failed write names none
            raise

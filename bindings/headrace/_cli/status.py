"""`headrace status`."""

import argparse
import json
import os
from typing import Any

from headrace import _core
from headrace._base.arguments import as_bytes
from headrace._base.format import format_bytes, format_table


def _dataset_row(dataset: dict[str, Any], worked: float) -> list[str]:
    return [
        dataset["name"],
        *(f"{dataset[name]:,}" for name in ("length", "made", "failed")),
        f"{dataset.get('kept', 0):,}",
        f"{dataset['weight']:g}",
        f"{dataset['worker_seconds'] / worked if worked else 0:.0%}",
        f"{format_bytes(dataset['held_bytes'])} of {format_bytes(dataset['budget_bytes'])}",
    ]


def _job_row(job: dict[str, Any]) -> list[str]:
    return [
        job["name"],
        job["dataset"],
        f"{job['rank']}/{job['world_size']}",
        *(f"{job[name]:,.0f}" for name in ("batch_size", "epoch", "rate")),
        *(f"{job[name]:.0%}" for name in ("waiting", "share", "reused")),
        "memory" if job["shared_memory"] else "socket",
    ]


def _as_text(report: dict[str, Any]) -> str:
    datasets, jobs = report["datasets"], report["jobs"]
    worked = sum(dataset["worker_seconds"] for dataset in datasets)
    title = f"Up for {report['seconds']:,.0f} s; workers: {report['workers']}; jobs: {len(jobs)}"
    if report["waiting_for"]:
        title += f"; the first epoch waits for {report['waiting_for']} more"
    heads = ["dataset", "length", "made", "failed", "kept", "weight", "worker time", "memory"]
    parts = [title, format_table(heads, [_dataset_row(dataset, worked) for dataset in datasets])]
    if jobs:
        heads = ["job", "dataset", "rank", "batch", "epoch", "samples/s"]
        heads += ["waiting", "share", "reused", "by"]
        parts.append(format_table(heads, list(map(_job_row, jobs))))
    return "\n\n".join(parts)


def run(options: argparse.Namespace) -> None:
    files = as_bytes(options.token_file), as_bytes(options.ca_file)
    report = _core.ask_status(os.fsencode(options.url), *files)
    for dataset in report["datasets"]:
        dataset.pop("description", None)  # only for matching
    print(json.dumps(report, indent=2) if options.json else _as_text(report))

"""`headrace bench`: runs the chosen suites, with progress, and writes their results."""

import argparse
import json
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

import headrace

from . import (
    accuracy,
    daemon,
    endurance,
    guest,
    memory,
    overhead,
    photos,
    scheduling,
    tables,
    throughput,
    traces,
    training,
    turns,
    workloads,
)
from .loaders import BenchError


def _machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "headrace": headrace.__version__,
    }


def _announcer(progress: Progress, steps: int) -> Callable[[str], None]:
    task = progress.add_task("", total=steps, completed=-1)

    def announce(text: str) -> None:
        progress.update(task, description=text, advance=1, refresh=True)
        if not progress.console.is_terminal:
            progress.console.print(f"[{progress.tasks[0].completed + 1:.0f}/{steps}] {text}")

    return announce


def _load_photos(folder: Path | None, scratch: Path) -> tuple[list[str], str]:
    photos.require_torchvision()
    paths = photos.make_photos(scratch) if folder is None else photos.find_photos(folder)
    photos.check_photos(paths)
    return paths, "made-up photos" if folder is None else ascii(str(folder))


def _run_suites(
    suites: Sequence[str], trace_names: Sequence[str], options: argparse.Namespace, out: Console
) -> dict[str, Any]:
    folder, seed = options.images, options.seed % 2**63
    results: dict[str, Any] = {"version": 1, "seed": seed, "machine": _machine()}
    steps = {
        "traces": len(trace_names) * len(traces.LOADERS),
        "images": (1 + turns.ROUNDS) * len(throughput.TARGETS),
        **dict.fromkeys(workloads.TARGETS, 1 + turns.ROUNDS),
        "overhead": len(overhead.CASES),
        "scheduling": scheduling.STEPS,
        "endurance": endurance.STEPS,
        "guest": guest.STEPS,
        "daemon": daemon.STEPS,
        "training": training.STEPS,
        "memory": len(memory.LOADERS),
    }
    # Redrawn only between measurements: a thread that animates it would disturb them.
    progress = Progress(
        *(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")),
        console=Console(stderr=True, markup=False, highlight=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    digits = accuracy.load(options.digits) if options.digits else None
    with tempfile.TemporaryDirectory() as scratch:
        paths: list[str] = []
        if set(suites) & {"images", "memory", "overhead", "daemon", "training"}:
            progress.console.print("Making photos" if folder is None else "Checking the photos")
            paths, results["photos"] = _load_photos(folder, Path(scratch))
        out.print(", ".join(f"{name} {value}" for name, value in results["machine"].items()), "\n")
        announce = _announcer(progress, sum(steps[suite] for suite in set(suites)))
        if "traces" in suites:
            with progress:
                results["traces"] = {name: traces.run(name, seed, announce) for name in trace_names}
            out.print(tables.idleness_table(results["traces"]), "")
        if "images" in suites:
            with progress:
                torch.manual_seed(seed)
                results["images"] = throughput.run(paths, options.dali_python, announce)
            title = f"The ImageNet recipe on {results['photos']}"
            out.print(*tables.throughput_tables(title, results["images"]))
        given = {"detection": options.coco, "speech": options.speech, "volumes": options.masks}
        if chosen := [name for name in given if name in suites]:
            with progress:
                for name in chosen:
                    results[name] = workloads.run(name, given[name], Path(scratch), announce)
            title = "Beside a torch dataset that does the same work"
            out.print(*tables.throughput_tables(title, {name: results[name] for name in chosen}))
        if "memory" in suites:
            with progress:
                results["memory"] = memory.run(paths, announce)
            out.print(tables.memory_table(results["memory"]))
        if "overhead" in suites:
            with progress:
                results["overhead"] = overhead.run(paths, announce)
            out.print(tables.overhead_table(results["overhead"]))
        if "scheduling" in suites:
            with progress:
                results["scheduling"] = scheduling.run(seed, digits, announce)
            out.print(*tables.scheduling_tables(results["scheduling"]))
        if "guest" in suites:
            with progress:
                results["guest"] = guest.run(seed, announce)
            out.print(*tables.guest_tables(results["guest"]))
        if "daemon" in suites:
            with progress:
                results["daemon"] = daemon.run(paths, seed, announce)
            out.print(*tables.daemon_tables(results["daemon"]))
        if "training" in suites:
            with progress:
                results["training"] = training.run(paths, options.masks, Path(scratch), announce)
            out.print(tables.training_table(results["training"]))
        if "endurance" in suites:
            with progress:
                results["endurance"] = endurance.run(announce)
            caption = "Two workers, and samples that cost nothing."
            out.print(tables.figures_table("Endurance", caption, results["endurance"]["figures"]))
    return results


def run(suites: Sequence[str], options: argparse.Namespace) -> None:
    """With --json -, the JSON takes standard output and the tables standard error."""
    trace_names, json_path = options.trace, options.json
    if unknown := [name for name in trace_names if name not in traces.TRACES]:
        raise BenchError(f"there is no trace {unknown[0]!r}; there are {', '.join(traces.TRACES)}")
    if json_path and json_path != "-":
        target = Path(json_path)
        if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
            raise BenchError(f"cannot write to {json_path}")
    logging.getLogger("headrace").setLevel(logging.ERROR)
    out = Console(stderr=json_path == "-", markup=False, highlight=False)
    if not out.is_terminal:
        out.width = 100
    names = list(dict.fromkeys(trace_names or traces.STANDARD))
    text = json.dumps(_run_suites(suites, names, options, out), indent=2) + "\n"
    if json_path == "-":
        sys.stdout.write(text)
    elif json_path:
        Path(json_path).write_text(text)

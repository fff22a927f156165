"""`headrace bench`: runs the chosen suites, with progress, and writes their results."""

import argparse
import json
import logging
import operator
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from headrace._base.arguments import check_writable
from headrace._base.machine import stolen_and_busy

from . import traces
from .context import Context, describe_machine, describe_theft
from .loaders import MissingError
from .suites import SUITES

_WIDTH_IN_A_FILE = 160


def _announcer(progress: Progress, suites: int) -> Callable[[str], None]:
    task = progress.add_task("", total=suites)

    def announce(text: str) -> None:
        progress.update(task, description=text, refresh=True)
        if not progress.console.is_terminal:
            progress.console.print(f"[{progress.tasks[0].completed + 1:.0f}/{suites}] {text}")

    return announce


def _choose(options: argparse.Namespace) -> list[str]:
    if unknown := [name for name in options.trace if name not in traces.TRACES]:
        raise ValueError(f"there is no trace {unknown[0]!r}; there are {', '.join(traces.TRACES)}")
    for given in (one for one in vars(options).values() if isinstance(one, Path)):
        if not given.exists():
            raise ValueError(f"{given} does not exist")
    named = ["own"] * bool(options.target) + ["traces"] * bool(options.trace) + options.suite
    left_out = ("own",) if torch.cuda.is_available() else ("own", "training")
    return list(dict.fromkeys(named)) or [name for name in SUITES if name not in left_out]


def run(options: argparse.Namespace) -> None:
    """With --json -, the JSON takes standard output and the tables standard error. A file is
    written after each suite, so that a run which is cut short leaves what it has measured."""
    suites = _choose(options)
    file = check_writable(options.json) if options.json not in (None, "-") else None
    logging.getLogger("headrace").setLevel(logging.ERROR)
    plainly: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
    out = Console(stderr=options.json == "-", **plainly)
    out.width = out.width if out.is_terminal else _WIDTH_IN_A_FILE
    # Redrawn only between measurements: a thread that animates it would disturb them.
    progress = Progress(
        *(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, **plainly),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    results: dict[str, Any] = {"version": 1, "seed": options.seed, "repeats": options.repeats}
    results["machine"] = describe_machine()
    out.print(", ".join(f"{name} {value}" for name, value in results["machine"].items()), "\n")
    with tempfile.TemporaryDirectory() as scratch:
        context = Context(options, Path(scratch), _announcer(progress, len(suites)))
        for name in suites:
            try:
                with progress:
                    before = stolen_and_busy()
                    results[name] = SUITES[name].run(context)
                    stolen, busy = map(operator.sub, stolen_and_busy(), before)
                results.setdefault("stolen", {})[name] = share = stolen / max(busy, 1)
                out.print(*SUITES[name].tables(results[name]), describe_theft(share), "")
            except MissingError as error:
                if options.suite:
                    raise
                out.print(f"The suite {name} did not run: {error}\n")
            progress.advance(progress.task_ids[0])
            if file is not None:
                file.write_text(json.dumps(results, indent=2) + "\n")
    if options.json == "-":
        print(json.dumps(results, indent=2), file=sys.stdout)

"""`headrace profile`: runs the user's loader for a while, and reports."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from headrace import _target
from headrace._arguments import check_writable
from headrace._loader import DataLoader
from headrace._plan import torch_reason
from headrace._profiler import files, text


def _train(
    loader: DataLoader[Any], step: Callable[[Any], object], epochs: int, seconds: float
) -> None:
    deadline = None
    for _ in range(epochs):
        for batch in loader:
            deadline = deadline or time.monotonic() + seconds
            step(batch)
            if time.monotonic() > deadline:
                return


def profile(options: argparse.Namespace) -> None:
    paths = {form: getattr(options, form) for form in files.WRITERS}
    piped = [form for form, path in paths.items() if path == "-"]
    if len(piped) > 1:
        raise ValueError("only one of the forms can go to standard output")
    paths = {form: check_writable(path) for form, path in paths.items() if path not in (None, "-")}
    if len(set(map(os.path.realpath, paths.values()))) < len(paths):
        raise ValueError("each form needs a file of its own")
    with contextlib.redirect_stdout(sys.stderr if piped else sys.stdout):
        loader, step = _target.loader_and_step(options.target, options.step)
        if not (options.workers or loader.num_workers):
            print("The loader has no workers, so it is profiled with one.", file=sys.stderr)
        loader.num_workers = options.workers or loader.num_workers or 1
        loader.order = "strict" if loader.order == "torch" else loader.order
        loader._observations.announced_move = True  # the report tells
        if reason := torch_reason(loader):
            raise ValueError(
                f"this loader cannot be profiled, since {reason}; try `headrace bench`"
            )
        try:
            _train(loader, step, options.epochs, options.seconds)
        except KeyboardInterrupt:
            if not loader.stats().batches:
                raise
        except Exception as error:
            raise RuntimeError(_target.describe(error)) from None
        findings = loader._findings()
        if not findings.stats.batches:
            raise RuntimeError("the loader gives no batch")
        print(f"{findings.plan}\n{text.write(findings)}")
    files.save(findings, paths)
    for form in piped:
        files.WRITERS[form](findings, sys.stdout)

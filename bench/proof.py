"""`headrace prove`: the doctor, the GPU tests and the training benchmark, within a time limit. Each
runs in a process of its own, so that one which hangs or crashes leaves time for the next."""

import argparse
import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from . import training
from .context import Context, describe_machine

RESULTS = "results.json"

# For each: the most of the time that is left which it may take.
_SHARES = {"doctor": 0.2, "tests": 0.4, "training": 1.0}
_PLANNED_SHARE = 0.8  # of its time; the rest is for starting, and for surprises


def _save(folder: Path, **more: Any) -> None:
    """The file is whole at every moment."""
    path = folder / RESULTS
    known = json.loads(path.read_text()) if path.exists() else {}
    path.with_suffix(".new").write_text(json.dumps(known | more, indent=2) + "\n")
    path.with_suffix(".new").replace(path)


def _run_stage(arguments: list[str], log: Path, seconds: float) -> str:
    with log.open("wb") as file:
        command = [sys.executable, "-u", "-m", *arguments]
        child = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        return "failed" if child.wait(max(seconds, 0)) else "passed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def run(options: argparse.Namespace) -> int:
    folder, ends = options.folder, time.monotonic() + 60 * options.minutes
    if options.images is not None and not options.images.is_dir():
        raise ValueError(f"{options.images} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RESULTS).unlink(missing_ok=True)
    outcomes: dict[str, str] = {}
    command = f"headrace prove --minutes {options.minutes:g}"
    _save(folder, version=1, command=command, machine=describe_machine(), proof=outcomes)
    for name, share in _SHARES.items():
        seconds, log = share * (ends - time.monotonic()), folder / f"{name}.txt"
        planned = str(time.time() + _PLANNED_SHARE * seconds)
        arguments = {
            "doctor": ["headrace", "doctor"],
            "tests": ["headrace._gpu_tests", "--verbose"],
            "training": [__name__, str(folder), planned, str(options.images or "")],
        }
        outcomes[name] = _run_stage(arguments[name], log, seconds)
        _save(folder, proof=outcomes)
        print(f"{name}: {outcomes[name]}; see {log}", flush=True)
    return int(set(outcomes.values()) != {"passed"})


def _train(folder: Path, planned_end: float, images: str) -> None:
    logging.getLogger("headrace").setLevel(logging.ERROR)
    options = argparse.Namespace(images=Path(images) if images else None)
    with tempfile.TemporaryDirectory() as scratch:
        paths = Context(options, Path(scratch), print).photos
        seconds = planned_end - time.time()
        training.run(
            paths, None, Path(scratch), print, seconds, lambda one: _save(folder, training=one)
        )


if __name__ == "__main__":
    _train(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3])

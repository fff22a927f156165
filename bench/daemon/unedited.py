"""What three runs of one unedited script cost a daemon, against one. This is that script too."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from headrace import _core
from headrace._bench import habits
from headrace._bench.daemon.processes import served_arguments, serving
from headrace._bench.loaders import BenchError, check_exactly_once
from headrace._bench.photos import BATCH_SIZE, WORKERS

_EPOCHS, _STEP_SECONDS = 10, 0.05


def _loader(paths: list[str]) -> Any:
    dataset, _ = habits.own_class(paths, Path())
    return torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=WORKERS)


def served() -> Any:
    return _loader(served_arguments())


def _train(paths: list[str]) -> None:
    loader = _loader(paths)
    for _ in range(_EPOCHS):
        keys = []
        for _, labels in loader:
            keys.append(labels)
            time.sleep(_STEP_SECONDS)
        check_exactly_once("an unedited run", keys, len(paths))


def _worker_seconds(runs: int, paths: list[str]) -> float:
    """They are started together, and the daemon does not wait for them."""
    with serving(served, arguments=paths) as daemon:
        command = [sys.executable, "-m", "headrace", "run", "--connect", daemon.ipc, "-m", __name__]
        pipes: Any = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        children = [subprocess.Popen(command, **pipes) for _ in range(runs)]
        for child in children:
            print(json.dumps(paths), file=child.stdin, flush=True)
        for child in children:
            log = child.communicate()[1]
            if child.returncode or "stays local" in log:
                raise BenchError(f"an unedited run was not fed by the daemon: {log}")
        status = _core.ask_status(daemon.ipc.encode(), None, None)
    return float(status["datasets"][0]["worker_seconds"])


def run(paths: list[str]) -> float:
    return _worker_seconds(3, paths) / _worker_seconds(1, paths)


if __name__ == "__main__":
    _train(json.loads(input()))

"""Daemons and jobs for the measurements."""

import contextlib
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..loaders import BenchError, check_exactly_once

FORK = multiprocessing.get_context("fork")

_ARGUMENTS = "HEADRACE_BENCH_ARGUMENTS"
_SECONDS_TO_START = 120


class Daemon(NamedTuple):
    pid: int
    ipc: str
    tcp: str


def served_arguments() -> Any:
    return json.loads(Path(os.environ[_ARGUMENTS]).read_text())


@contextlib.contextmanager
def serving(function: Callable[[], Any], *flags: str, arguments: Any = None) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory() as folder:
        log, given = Path(folder, "log"), Path(folder, "arguments")
        given.write_text(json.dumps(arguments))
        command = [sys.executable, "-m", "headrace", "serve", *flags]
        command += [f"{function.__module__}:{function.__name__}"]
        command += ["--listen", f"ipc://{folder}/socket", "--listen", "tcp://127.0.0.1:0"]
        with log.open("w") as file:
            child = subprocess.Popen(
                command, stderr=file, env={**os.environ, _ARGUMENTS: str(given)}
            )
        try:
            deadline = time.monotonic() + _SECONDS_TO_START
            while len(urls := re.findall("listening on (.*)\n", log.read_text())) < 2:
                if child.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"the daemon has not started: {log.read_text()}")
                time.sleep(0.05)
            yield Daemon(child.pid, *urls)
        finally:
            child.terminate()
            child.wait()


def checked_batches(loader: Any, count: int) -> Iterator[Any]:
    """Epoch after epoch, each of which must hold every key once."""
    while True:
        keys: list[int] = []
        for batch in loader:
            keys += loader.last_keys
            yield batch
        check_exactly_once("a job", [torch.tensor(keys)], count)


class Window(NamedTuple):
    """The time that counts. Jobs run before and after it, so that their queues are as full at its
    start as at its end."""

    start: float
    end: float

    @classmethod
    def after(cls, warm_up: float, seconds: float) -> "Window":
        return cls(time.monotonic() + warm_up, time.monotonic() + warm_up + seconds)

    def rate(self, amounts: Iterator[float]) -> float:
        """A second, between the first arrival within it and the first after it."""
        while time.monotonic() < self.start:
            next(amounts)
        started, total = time.monotonic(), 0.0
        while not total or time.monotonic() < self.end:
            total += next(amounts)
        return total / (time.monotonic() - started)


@contextlib.contextmanager
def forked(jobs: Sequence[Callable[[], Any]], results: list[Any]) -> Iterator[list[int]]:
    """Gives their pids, and at its end waits for their results."""
    pipes = [FORK.Pipe(False) for _ in jobs]
    children = [
        FORK.Process(target=lambda job, end: end.send(job()), args=(job, pipe[1]))
        for job, pipe in zip(jobs, pipes, strict=True)
    ]
    for child in children:
        child.start()
    yield [child.pid or 0 for child in children]
    for child, (answer, _) in zip(children, pipes, strict=True):
        child.join()
        if child.exitcode:
            raise BenchError("a job has failed")
        results.append(answer.recv())

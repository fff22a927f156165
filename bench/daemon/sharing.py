"""One job and four, beside as many loaders of their own."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import headrace

from .. import habits
from ..loaders import HEADRACE, make_loader
from ..photos import BATCH_SIZE, WORKERS, imagenet_recipe
from ..processes import cpu_seconds
from .processes import Window, checked_batches, forked, served_arguments, serving

ROUNDS = 5
_WARM_UP, _SECONDS = 1.0, 3.0


def _loader(paths: list[str], is_own_class: bool) -> Any:
    dataset = habits.own_class(paths, Path())[0] if is_own_class else imagenet_recipe(paths)
    return make_loader(HEADRACE, dataset, BATCH_SIZE, WORKERS)


def served() -> Any:
    return _loader(*served_arguments())


def _train(open_loader: Callable[[], Any], count: int, window: Window) -> float:
    batches = checked_batches(open_loader(), count)
    rate = window.rate(len(labels) for _, labels in batches)
    while time.monotonic() < window.end + 0.2:  # until its CPU time has been read
        next(batches)
    return rate


def _measure(
    open_loader: Callable[[], Any], jobs: int, count: int, daemon: int
) -> dict[str, float]:
    """The CPU is for an image that every job gets."""
    window, rates, readings = Window.after(_WARM_UP, _SECONDS), list[float](), []
    with forked([functools.partial(_train, open_loader, count, window)] * jobs, rates) as pids:
        for moment in window:
            time.sleep(max(moment - time.monotonic(), 0))
            readings.append((time.monotonic(), cpu_seconds([daemon]), cpu_seconds(pids)))
    seconds, in_daemon, in_jobs = (after - before for before, after in zip(*readings, strict=True))
    images = seconds * sum(rates) / jobs
    return {
        "images_per_second": sum(rates),
        "daemon_cpu_seconds": in_daemon / images,
        "cpu_seconds": (in_daemon + in_jobs) / images,
    }


def run(paths: list[str], is_own_class: bool = False) -> dict[str, Any]:
    own = _loader(paths, is_own_class)
    turns: dict[str, list[dict[str, float]]] = {}
    with serving(served, arguments=[paths, is_own_class]) as daemon:
        ways = {"loader": lambda: own, "job": lambda: headrace.connect(daemon.ipc)}
        for _ in range(ROUNDS):
            for jobs, way in ((1, "loader"), (1, "job"), (4, "job"), (4, "loader")):
                figures = _measure(ways[way], jobs, len(paths), daemon.pid)
                turns.setdefault(f"{jobs} {way}{'s' * (jobs > 1)}", []).append(figures)

    def times(figure: str, first: str, second: str) -> float:
        pairs = zip(turns[first], turns[second], strict=True)
        return statistics.median(ours[figure] / theirs[figure] for ours, theirs in pairs)

    return {
        "ways": {
            way: {name: statistics.median(turn[name] for turn in each) for name in each[0]}
            for way, each in turns.items()
        },
        "four_times_loaders": times("images_per_second", "4 jobs", "4 loaders"),
        "one_times_loader": times("images_per_second", "1 job", "1 loader"),
        "four_cpu_times_one": times("cpu_seconds", "4 jobs", "1 job"),
    }

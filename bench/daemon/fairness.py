"""Two datasets, whose samples cost 2 and 20 ms of CPU, on the same workers."""

import functools
import statistics
import time
from typing import Any

import headrace

from ..photos import WORKERS
from .processes import Window, checked_batches, forked, serving

ROUNDS = 3
_COSTS = {"cheap": 0.002, "dear": 0.02}
_WEIGHTS = (1, 3, 1 / 3)  # of the cheap one
_KEYS = 960
_WARM_UP, _SECONDS = 0.5, 4.0


class _Busy:
    """A sample is the time for which it has held its worker, so the daemon's word is not needed."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return _KEYS

    def __getitem__(self, key: int) -> float:
        started, end = time.perf_counter(), time.thread_time() + self.seconds
        while time.thread_time() < end:
            pass
        return time.perf_counter() - started


def served() -> Any:
    datasets: dict[str, Any] = {name: _Busy(cost) for name, cost in _COSTS.items()}
    return {
        name: headrace.DataLoader(one, 4, True, num_workers=WORKERS)
        for name, one in datasets.items()
    }


def _train(url: str, name: str, window: Window) -> tuple[float, float]:
    """Samples a second, and workers."""
    seconds: list[float] = []

    def count(batch: Any) -> int:
        seconds.extend(batch.tolist() if time.monotonic() > window.start else ())
        return len(batch)

    rate = window.rate(map(count, checked_batches(headrace.connect(url, dataset=name), _KEYS)))
    return rate, rate * statistics.mean(seconds)


def _measure(url: str, *names: str) -> list[tuple[float, float]]:
    window, results = Window.after(_WARM_UP, _SECONDS), list[tuple[float, float]]()
    with forked([functools.partial(_train, url, name, window) for name in names], results):
        return results


def _with_weight(weight: float) -> dict[str, float]:
    shares, losses = [], []
    with serving(served, "--weight", f"cheap={weight:f}") as daemon:
        for _ in range(ROUNDS):
            alone = [_measure(daemon.ipc, name)[0][0] for name in _COSTS]
            rates, workers = zip(*_measure(daemon.ipc, *_COSTS), strict=True)
            shares.append(workers[0] / sum(workers))
            losses.append(1 - rates[0] / alone[0] - rates[1] / alone[1])
    return {
        "due": weight / (1 + weight),
        "share": statistics.median(shares),
        "loss": statistics.median(losses),
    }


def run() -> dict[str, Any]:
    runs = list(map(_with_weight, _WEIGHTS))
    return {
        "runs": runs,
        # Relative to the smaller of the two shares.
        "worst_deviation": max(
            abs(one["share"] - one["due"]) / min(one["due"], 1 - one["due"]) for one in runs
        ),
        "worst_loss": max(one["loss"] for one in runs),
    }

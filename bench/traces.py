"""Idleness: the share of wall time in which a simulated accelerator has no batch.

Samples and training steps are sleeps, which stands for a machine with a core for each worker.
"""

import math
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .loaders import HEADRACE, HEADRACE_STRICT, TORCH, TORCH_TUNED, check_exactly_once, make_loader

LOADERS = (TORCH, TORCH_TUNED, HEADRACE, HEADRACE_STRICT)
TARGET = 0.08
MEASURED_EPOCHS = 3

_Costs = Callable[[random.Random, int], list[float]]


@dataclass(frozen=True)
class Trace:
    costs: _Costs  # in milliseconds
    samples: int
    batch_size: int
    workers: int
    load: float  # the share of the workers' capacity that the trainer asks for


def _two_kinds(usual: float, slow: float, slow_count: int) -> _Costs:
    return lambda rng, count: rng.sample(
        [slow] * slow_count + [usual] * (count - slow_count), count
    )


def _log_normal(rng: random.Random, count: int) -> list[float]:
    return [rng.lognormvariate(math.log(47), 0.38) for _ in range(count)]


def _pareto(rng: random.Random, count: int) -> list[float]:
    # paretovariate starts at one, so it is the 1 + Pareto of NumPy's convention.
    return [min(2 * rng.paretovariate(1.3), 800) for _ in range(count)]


TRACES = {
    "speech-3s": Trace(_two_kinds(5, 30, 192), 960, 24, 12, 0.85),
    "speech-10s": Trace(_two_kinds(5, 100, 96), 480, 24, 12, 0.85),
    "segmentation": Trace(_log_normal, 168, 3, 12, 0.85),
    "rare": Trace(_two_kinds(2, 600, 8), 4096, 32, 8, 0.70),
    "pareto": Trace(_pareto, 2048, 32, 8, 0.80),
}


class Sleeper:
    def __init__(self, seconds: list[float]) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, key: int) -> int:
        time.sleep(self.seconds[key])
        return key


def _train(loader: Any, step: float, keys: list[torch.Tensor]) -> float:
    """Runs an epoch, and returns the time spent in steps."""
    busy = 0.0
    for batch in loader:
        started = time.perf_counter()
        time.sleep(step)
        busy += time.perf_counter() - started
        keys.append(batch)
    torch.rand(1)  # as a validation pass would, so that the next order cannot be foreseen
    return busy


def _measure(name: str, trace: Trace, seconds: list[float], step: float) -> dict[str, float]:
    loader = make_loader(name, Sleeper(seconds), trace.batch_size, trace.workers)
    epochs: list[list[torch.Tensor]] = [[] for _ in range(1 + MEASURED_EPOCHS)]
    started = time.perf_counter()
    first_busy = _train(loader, step, epochs[0])
    warm = time.perf_counter()
    busy = sum(_train(loader, step, keys) for keys in epochs[1:])
    ended = time.perf_counter()
    for keys in epochs:
        check_exactly_once(name, keys, trace.samples)
    return {
        "idleness": 1 - busy / (ended - warm),
        "first_epoch_idleness": 1 - first_busy / (warm - started),
        "epoch_seconds": (ended - warm) / MEASURED_EPOCHS,
    }


def run(name: str, seed: int, announce: Callable[[str], None]) -> dict[str, Any]:
    trace = TRACES[name]
    seconds = [cost / 1000 for cost in trace.costs(random.Random(seed), trace.samples)]
    step = statistics.fmean(seconds) * trace.batch_size / trace.workers / trace.load
    results = {}
    for loader in LOADERS:
        announce(f"{name}: {loader}")
        torch.manual_seed(seed)
        results[loader] = _measure(loader, trace, seconds, step)
    return {
        "accelerator": "simulated",
        "samples": trace.samples,
        "batch_size": trace.batch_size,
        "workers": trace.workers,
        "step_seconds": step,
        "loaders": results,
        "target": TARGET,
        "met": results[HEADRACE]["idleness"] <= TARGET,
    }

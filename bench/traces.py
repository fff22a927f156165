"""Idleness: the share of wall time in which a simulated accelerator has no batch.

Samples and training steps are sleeps, which stands for a machine with a core for each worker.
"""

import math
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from . import contest
from .context import Context
from .loaders import HEADRACE, HEADRACE_STRICT, TORCH, TORCH_TUNED, Epoch, epoch_of, make_loader

LOADERS = (TORCH, TORCH_TUNED, HEADRACE, HEADRACE_STRICT)
NO_LOADER = "no loader"
TARGET = 0.01
SHORT_STEPS, SHORT_STEPS_TARGET = "3.5 ms steps", 0.02
WIDER_TARGET = 0.04  # on the unsteady traces
MEASURED_EPOCHS = 3

_Costs = Callable[[random.Random, int], list[float]]


@dataclass(frozen=True)
class Trace:
    costs: _Costs  # in milliseconds
    samples: int
    batch_size: int
    workers: int
    load: float  # the share of the workers' capacity that the trainer asks for
    varies: str = ""  # "randomly" or "by drifting"
    burst: int = 1  # the trainer takes this many batches at once
    guests: int = 1  # that take turns on the accelerator


def _mix(usual: float, slow: float, slow_count: int, rng: random.Random, count: int) -> list[float]:
    return rng.sample([slow] * slow_count + [usual] * (count - slow_count), count)


def two_kinds(usual: float, slow: float, slow_count: int) -> _Costs:
    return partial(_mix, usual, slow, slow_count)


def _log_normal(rng: random.Random, count: int) -> list[float]:
    return [rng.lognormvariate(math.log(47), 0.38) for _ in range(count)]


def _pareto(rng: random.Random, count: int) -> list[float]:
    # paretovariate starts at one, so it is the 1 + Pareto of NumPy's convention.
    return [min(2 * rng.paretovariate(1.3), 800) for _ in range(count)]


def _reads(rng: random.Random, count: int) -> list[float]:
    """One read in a hundred goes down a long chain of snapshots."""
    tail = [rng.uniform(50, 500) for _ in range(count // 100)]
    return tail + [rng.lognormvariate(math.log(4), 0.5) for _ in range(count - len(tail))]


TRACES = {
    "speech-3s": Trace(two_kinds(5, 30, 192), 960, 24, 12, 0.85),
    "speech-10s": Trace(two_kinds(5, 100, 96), 480, 24, 12, 0.85),
    "segmentation": Trace(_log_normal, 168, 3, 12, 0.85),
    "rare": Trace(two_kinds(2, 600, 8), 4096, 32, 8, 0.70),
    "pareto": Trace(_pareto, 2048, 32, 8, 0.80),
    SHORT_STEPS: Trace(two_kinds(3, 3, 0), 480, 12, 12, 0.85),
    "random": Trace(two_kinds(4, 120, 96), 1920, 16, 8, 0.80, "randomly"),
    "drift": Trace(two_kinds(4, 80, 192), 1920, 16, 8, 0.80, "by drifting"),
    "bursts": Trace(two_kinds(5, 100, 192), 960, 12, 12, 0.80, burst=8),
    "time-sliced": Trace(two_kinds(12, 120, 96), 960, 12, 6, 0.80, guests=4),
    "long-tailed reads": Trace(_reads, 1920, 16, 8, 0.80, "randomly"),
}
STANDARD = ("speech-3s", "speech-10s", "segmentation", "rare", "pareto")
UNSTEADY = ("random", "drift", "bursts")


class Sleeper:
    def __init__(self, seconds: list[float]) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, key: int) -> int:
        time.sleep(self.seconds[key])
        return key


class _RandomSleeper(Sleeper):
    """Each visit costs what some other key would, by the loader's seeding."""

    def __getitem__(self, key: int) -> int:
        time.sleep(random.choice(self.seconds))
        return key


class _DriftingSleeper(Sleeper):
    """Costs double in the course of the run, and in each epoch's time a third of the keys trade
    their cost for another's."""

    def __init__(self, seconds: list[float], epoch_seconds: float) -> None:
        super().__init__(seconds)
        self.epoch_seconds, self.started = epoch_seconds, time.monotonic()

    def __getitem__(self, key: int) -> int:
        epochs = (time.monotonic() - self.started) / self.epoch_seconds
        trades = math.floor(epochs / 3 + key / len(self))
        growth = 0.5 + 0.5 * min(epochs / (1 + MEASURED_EPOCHS), 1)
        time.sleep(self.seconds[(key + 101 * trades) % len(self)] * growth)
        return key


def _dataset(trace: Trace, seconds: list[float], step: float) -> Sleeper:
    if trace.varies == "by drifting":
        return _DriftingSleeper(seconds, step * trace.samples / trace.batch_size)
    return _RandomSleeper(seconds) if trace.varies else Sleeper(seconds)


def _open(name: str, trace: Trace, seconds: list[float], step: float, _: object) -> Epoch:
    dataset = _dataset(trace, seconds, step)
    return epoch_of(make_loader(name, dataset, trace.batch_size, trace.workers))


def _open_nothing(trace: Trace, _: object) -> Epoch:
    """Only wraps keys that are there already in a tensor, which no loader can do without."""
    batches = np.arange(trace.samples).reshape(-1, trace.batch_size)
    ready = [(keys.tolist(), keys) for keys in batches]
    return lambda: ((keys, torch.from_numpy(array)) for keys, array in ready)


def run(name: str, context: Context) -> dict[str, Any]:
    trace = TRACES[name]
    seconds = [cost / 1000 for cost in trace.costs(random.Random(context.seed), trace.samples)]
    step = statistics.fmean(seconds) * trace.batch_size / trace.workers / trace.load
    accelerator = contest.Accelerator(step, trace.burst, trace.guests)
    openers: dict[str, contest.Opener] = {
        loader: partial(_open, loader, trace, seconds, step) for loader in LOADERS
    }
    if name in (*STANDARD, SHORT_STEPS):
        openers[NO_LOADER] = partial(_open_nothing, trace)
    trials = {
        loader: partial(contest.trial, opener, accelerator, trace.samples, MEASURED_EPOCHS)
        for loader, opener in openers.items()
    }
    results = contest.run(name, trials, context)
    targets = {HEADRACE: SHORT_STEPS_TARGET if name == SHORT_STEPS else WIDER_TARGET}
    if name in STANDARD:
        targets = dict.fromkeys((HEADRACE, HEADRACE_STRICT), TARGET)
    return {
        "accelerator": "simulated",
        "step_seconds": step,
        "loaders": results,
        "targets": targets,
        "met": all(results[one]["idleness"]["median"] <= target for one, target in targets.items()),
    }

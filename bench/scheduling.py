"""The scheduler where it is hardest: unsteady costs, no tuning, bias, and scale."""

import hashlib
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from headrace._core import Policy
from headrace._report.simulation import EPOCHS, POLICIES, Workload

from . import accuracy, traces
from .context import Context
from .loaders import HEADRACE, against_limits, check_exactly_once, make_loader

_TURNS = 11
_Draw = Callable[[np.random.Generator, int], npt.NDArray[np.float64]]


@dataclass
class Hashing:
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, key: int) -> int:
        hashlib.pbkdf2_hmac("sha256", b"", b"", 4000)
        return key


class Fetching:
    """It waits 20 ms, as for an object store, and then works a little."""

    def __len__(self) -> int:
        return 1200

    def __getitem__(self, key: int) -> int:
        time.sleep(0.02)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 500)
        return key


def _train(loader: Any, step: float, keys: list[torch.Tensor]) -> None:
    for batch in loader:
        time.sleep(step)
        keys.append(batch)
    torch.rand(1)  # as a validation pass would


def _rate(loader: Any, step: float) -> float:
    keys: list[torch.Tensor] = []
    started = time.perf_counter()
    _train(loader, step, keys)
    seconds = time.perf_counter() - started
    check_exactly_once(HEADRACE, keys, len(loader.dataset))
    return len(loader.dataset) / seconds


def sizing(dataset: Any, step: float, counts: list[int], rounds: int = _TURNS) -> dict[str, Any]:
    """Each turn is a new loader's second epoch, so that none gains by working in another's turn."""
    rates: dict[Any, list[float]] = {count: [] for count in (*counts, "auto")}
    for _ in range(rounds):
        for count, turns in rates.items():
            loader = make_loader(HEADRACE, dataset, 20, count)
            _rate(loader, step)
            turns.append(_rate(loader, step))
            settled = loader.plan().workers
            del loader
    medians = {count: statistics.median(turns) for count, turns in rates.items()}
    auto = medians.pop("auto")
    best = rates[max(medians, key=medians.__getitem__)]
    ratios = [ours / fixed for ours, fixed in zip(rates["auto"], best, strict=True)]
    return {
        "fixed": medians,
        "auto": auto,
        "auto_workers": settled,
        "shortfall": 1 - statistics.median(ratios),
    }


def shortfalls(results: dict[str, Any]) -> dict[str, tuple[float, float]]:
    return {
        f"auto below the best fixed count, {name}, %": (100 * result["shortfall"], 5.0)
        for name, result in results.items()
    }


def _class_shares() -> list[float]:
    """Of a class of 20% that is 60 times slower, in each tenth of an epoch, with no trainer."""
    count = 2000
    loader = make_loader(
        HEADRACE, traces.Sleeper([0.001 if key % 5 else 0.06 for key in range(count)]), 20, 12
    )
    epochs: list[list[torch.Tensor]] = [[] for _ in range(9)]
    for keys in epochs:
        _train(loader, 0, keys)
        check_exactly_once(HEADRACE, keys, count)
    slow = torch.stack([torch.cat(keys) % 5 == 0 for keys in epochs[1:]])
    return slow.reshape(-1, 10, count // 10).float().mean((0, 2)).tolist()


def _speech(slow: float) -> _Draw:
    return lambda _, count: np.where(np.arange(count) % 5, 0.508, slow)


def _detection(rng: np.random.Generator, count: int) -> npt.NDArray[np.float64]:
    usual, tail = rng.lognormal(np.log(0.028), 0.12, count), rng.uniform(0.035, 0.176, count)
    return np.where(rng.random(count) < 0.035, tail, usual)


# Costs, samples and batch size: KiTS19, COCO and LibriSpeech, with the paper's twelve workers.
_PAPER: dict[str, tuple[_Draw, int, int]] = {
    "segmentation": (
        lambda rng, count: rng.lognormal(np.log(0.47), 0.38, count).clip(0.01, 2.23),
        168,
        3,
    ),
    "detection": (_detection, 118_287, 48),
    "speech-3s": (_speech(3.008), 281_241, 24),
    "speech-10s": (_speech(10.008), 281_241, 24),
}


def _workload(costs: npt.NDArray[np.float64], batch_size: int, workers: int) -> Workload:
    return Workload(costs, batch_size, costs.mean() * batch_size / workers / 0.85)


def _paper(name: str, seed: int) -> dict[str, Any]:
    draw, count, batch_size = _PAPER[name]
    workload = _workload(draw(np.random.default_rng(seed), count), batch_size, 12)
    idleness = {name: workload.idleness(policy, 12, seed) for policy, name in POLICIES.items()}
    return {"idleness": idleness, "met": idleness["Headrace"] < idleness["MinatoLoader"]}


def _microseconds_for_each_sample(workers: int, seed: int) -> float:
    """The whole simulation's, so the scheduler's own is less."""
    workload = _workload(_speech(3.008)(np.random.default_rng(seed), 281_241), 24, workers)
    times = []
    for _ in range(3):
        started = time.thread_time()
        workload.idleness(Policy.HEADRACE, workers, seed)
        times.append(time.thread_time() - started)
    return statistics.median(times) / len(workload.costs) / EPOCHS * 1e6


def run(context: Context) -> dict[str, Any]:
    seed, announce = context.seed, context.announce
    digits = accuracy.load(context.options.digits) if context.options.digits else None
    results: dict[str, Any] = {
        "traces": {name: traces.run(name, context) for name in traces.UNSTEADY}
    }
    cores = len(os.sched_getaffinity(0))
    torch.manual_seed(seed)
    announce("worker counts: CPU-bound")
    results["sizing"] = {
        "CPU-bound": sizing(Hashing(400 * cores), 0.001, [cores, cores + 1, 4 * cores])
    }
    announce("worker counts: storage-bound")
    results["sizing"]["storage-bound"] = sizing(Fetching(), 0.016, [24, 32, 64])
    announce("bias")
    shares = results["class_shares"] = _class_shares()
    announce("the simulator")
    results["paper"] = {name: _paper(name, seed) for name in _PAPER}
    figures = {
        **shortfalls(results["sizing"]),
        "a slow class's share of a tenth, points from 20%": (
            100 * max(abs(share - 0.2) for share in shares),
            4,
        ),
        **{
            f"microseconds a sample, {workers} simulated workers": (
                _microseconds_for_each_sample(workers, seed),
                2,
            )
            for workers in (8, 1000)
        },
    }
    announce("accuracy")
    learnt = results["accuracy"] = accuracy.run(*digits) if digits else None
    if learnt:
        name = "mean accuracy, points from torch's (limit: its standard deviation)"
        figures[name] = (100 * learnt["gap"], round(100 * learnt["spread"], 2))
    return {**results, "figures": against_limits(figures)}

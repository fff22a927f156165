"""Streams and torch's own order, in which a stalled worker can only be helped by its own lead."""

import contextlib
import os
import random
import statistics
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.utils import data

import headrace

from . import contest, traces
from .context import Context
from .loaders import CONTENDERS, HEADRACE, TORCH, TORCH_TUNED, BenchError, Epoch, against_limits
from .overhead import ROUNDS, paired
from .processes import held_bytes

TORCH_DEEP = "torch, prefetch_factor=64"
HEADRACE_FREE = "headrace, in_order=False"
STREAMS, SAMPLES, BATCH_SIZE, STEP = 4, 1200, 8, 0.018
_SAMPLE_SECONDS, _STALL_SECONDS, _STALL_EVERY = 0.003, 0.45, 150
_SAMPLE_BYTES = 256 << 10
_SECONDS_TO_FILL = 5.0
_CHEAP_SAMPLES = 40_000

_LOADERS = {
    **{name: CONTENDERS[name] for name in (TORCH, TORCH_TUNED)},
    TORCH_DEEP: (data.DataLoader, {"prefetch_factor": 64}),
    HEADRACE: (headrace.DataLoader, {"order": "torch"}),
    HEADRACE_FREE: (headrace.DataLoader, {"order": "torch", "in_order": False}),
}


def _own_keys(count: int) -> range:
    info = data.get_worker_info()
    return range(info.id, count, info.num_workers) if info else range(count)


class _Stalling(data.IterableDataset[Any]):
    """The streams stall in turn, as when each opens its next shard."""

    def __iter__(self) -> Iterator[Any]:
        keys = _own_keys(STREAMS * SAMPLES)
        for place, key in enumerate(keys, 1 + keys.start * _STALL_EVERY // STREAMS):
            time.sleep(_SAMPLE_SECONDS + (0 if place % _STALL_EVERY else _STALL_SECONDS))
            yield torch.ones(_SAMPLE_BYTES, dtype=torch.uint8), key


class _Cheap(data.IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return ((torch.full((16,), key), key) for key in _own_keys(_CHEAP_SAMPLES))


class _WithState(_Cheap):
    def __init__(self) -> None:
        self.rows = [{"ids": list(range(64))} for _ in range(5000)]

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]


def _loader(name: str, dataset: Any, batch_size: int, workers: int) -> Any:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    kind, options = _LOADERS[name]
    shuffle = not isinstance(dataset, data.IterableDataset)
    return kind(
        dataset, batch_size, shuffle, num_workers=workers, persistent_workers=True, **options
    )


def _epoch_of(loader: Any) -> Epoch:
    return lambda: (((one if torch.is_tensor(one) else one[-1]).tolist(), one) for one in loader)


def _trial(name: str, arguments: tuple[Any, ...], step: float, count: int) -> contest.Figures:
    """Its memory is what the loader holds once the trainer has paused and the queues are full."""
    before = held_bytes(os.getppid())
    epoch = _epoch_of(_loader(name, *arguments))
    figures = contest.trial(lambda _: epoch, contest.Accelerator(step), count, 1)
    with contextlib.closing(epoch()) as batches:  # type: ignore[type-var]
        next(iter(batches))
        time.sleep(_SECONDS_TO_FILL)
        return figures | {"memory_bytes": held_bytes(os.getppid()) - before}


def _contest(title: str, context: Context, *arguments: Any) -> dict[str, Any]:
    results = contest.run(
        title, {one: partial(_trial, one, *arguments) for one in _LOADERS}, context
    )
    if results[HEADRACE]["order_checksum"] != results[TORCH]["order_checksum"]:
        raise BenchError(f"{title}: Headrace's batches are not torch's")
    return results


def _times_torch(dataset: Any) -> float:
    loaders = {name: _loader(name, dataset, 32, 2) for name in (TORCH, HEADRACE)}

    def seconds(name: str) -> float:
        started = time.perf_counter()
        if sum(len(keys) for _, keys in loaders[name]) != _CHEAP_SAMPLES:
            raise BenchError(f"{name} did not deliver {_CHEAP_SAMPLES} samples")
        return time.perf_counter() - started

    return 1 / paired(ROUNDS, seconds)[2]


def run(context: Context) -> dict[str, Any]:
    rare = traces.TRACES["rare"]
    seconds = [cost / 1000 for cost in rare.costs(random.Random(context.seed), rare.samples)]
    step = statistics.fmean(seconds) * rare.batch_size / rare.workers / rare.load
    cases = {
        "stalling streams": ((_Stalling(), BATCH_SIZE, STREAMS), STEP, STREAMS * SAMPLES),
        "rare": ((traces.Sleeper(seconds), rare.batch_size, rare.workers), step, rare.samples),
    }
    contests = {title: _contest(title, context, *case) for title, case in cases.items()}

    def idle(case: str, loader: str) -> float:
        return 100 * float(contests[case][loader]["idleness"]["median"])

    behind = idle("rare", HEADRACE) - idle("rare", TORCH_DEEP)
    context.announce("streams: cheap samples")
    most = {
        "idleness on stalling streams, %": (idle("stalling streams", HEADRACE), 4),
        "idleness on rare, points above prefetch_factor=64": (behind, 2),
    }
    least = {
        "a cheap stream's rate, times torch's": (_times_torch(_Cheap()), 1),
        "the same with 5,000 rows of state": (_times_torch(_WithState()), 1),
    }
    return {"contests": contests, "figures": against_limits(most) | against_limits(least, True)}

"""Datasets on which reordering gains nothing, so that only the loader's own cost shows."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data

import headrace

from .loaders import HEADRACE, TORCH, against_limits, check_exactly_once
from .photos import WORKERS, imagenet_recipe
from .processes import cpu_seconds

ROUNDS = 5
STARTS = 15
RATE_TARGET = 1.0
FIRST_BATCH_TARGET = 1.1
LARGE_BATCH = 1024

_FREE_SAMPLES = 300_000


class _Rows:
    """Sample k is (make(k), k)."""

    def __init__(self, count: int, make: Callable[[int], object]) -> None:
        self.count, self.make = count, make

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, key: int) -> tuple[object, int]:
        return self.make(key), key


def _pad(samples: list[tuple[list[int], int]]) -> tuple[torch.Tensor, torch.Tensor]:
    rows = [torch.tensor(tokens) for tokens, _ in samples]
    keys = torch.tensor([key for _, key in samples])
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), keys


def _tensors(_: list[str]) -> Any:
    return data.TensorDataset(torch.randn(100_000, 32), torch.arange(100_000))


def _tokens(_: list[str]) -> Any:
    rng = np.random.default_rng(0)
    texts = [rng.integers(50_000, size=rng.integers(16, 256)).tolist() for _ in range(20_000)]
    return _Rows(len(texts), texts.__getitem__)


def _record(key: int) -> dict[str, object]:
    features, box = np.full(64, key, np.float32), np.arange(4)
    return {"features": features, "box": box, "name": f"sample-{key}", "weight": 0.5}


def _volume(key: int) -> Any:
    return np.full(2_500_000, key, np.float32)


@dataclass(frozen=True)
class Case:
    make: Callable[[list[str]], Any]
    batch_size: int
    collate_fn: Callable[[Any], Any] | None = None


CASES = {
    "TensorDataset, 100,000 rows": Case(_tensors, 256),
    "token lists, padded": Case(_tokens, 64, _pad),
    "dicts of small arrays": Case(lambda _: _Rows(20_000, _record), 64),
    "Pillow, native=False": Case(imagenet_recipe, 32),
    "10 MB arrays": Case(lambda _: _Rows(96, _volume), 4),
}


def _loader(name: str, case: Case, dataset: Any, persistent: bool) -> Any:
    # The loaders take turns, so none may work before its clock starts.
    options: dict[str, Any] = {"native": False, "work_ahead": False} if name == HEADRACE else {}
    kind = headrace.DataLoader if name == HEADRACE else data.DataLoader
    options.update(num_workers=WORKERS, collate_fn=case.collate_fn, persistent_workers=persistent)
    return kind(dataset, case.batch_size, shuffle=True, **options)


def _epoch_seconds(name: str, loader: Any) -> float:
    started = time.perf_counter()
    keys = [batch[1].clone() for batch in loader]
    seconds = time.perf_counter() - started
    check_exactly_once(name, keys, len(loader.dataset))
    return seconds


def _first_batch_seconds(loader: Any) -> float:
    started = time.perf_counter()
    iterator = iter(loader)
    next(iterator)
    return time.perf_counter() - started


def paired(rounds: int, measure: Callable[[str], float]) -> tuple[float, float, float]:
    """The medians of torch's time, of Headrace's, and of the second over the first."""
    pairs = [(measure(TORCH), measure(HEADRACE)) for _ in range(1 + rounds)][1:]
    return (
        statistics.median(theirs for theirs, _ in pairs),
        statistics.median(ours for _, ours in pairs),
        statistics.median(ours / theirs for theirs, ours in pairs),
    )


def _measure(case: Case, paths: list[str]) -> dict[str, Any]:
    dataset = case.make(paths)
    first = paired(STARTS, lambda name: _first_batch_seconds(_loader(name, case, dataset, False)))
    loaders = {name: _loader(name, case, dataset, True) for name in (TORCH, HEADRACE)}
    epoch = paired(ROUNDS, lambda name: _epoch_seconds(name, loaders[name]))
    return {
        "samples": len(dataset),
        "batch_size": case.batch_size,
        "loaders": {
            name: {"samples_per_second": len(dataset) / epoch[i], "first_batch_seconds": first[i]}
            for i, name in enumerate((TORCH, HEADRACE))
        },
        "times_torch": 1 / epoch[2],
        "first_batch_times_torch": first[2],
        "met": 1 / epoch[2] >= RATE_TARGET and first[2] <= FIRST_BATCH_TARGET,
    }


class _Pairs(data.Dataset[Any]):
    def __init__(self, inputs: Any, labels: Any) -> None:
        self.inputs, self.labels = inputs, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, key: int) -> tuple[Any, Any]:
        return self.inputs[key], self.labels[key]


def _nearly_free() -> dict[str, Any]:
    keys = np.arange(_FREE_SAMPLES)
    rows = np.zeros((len(keys), 16), np.float32)
    return {
        "numbers from lists": _Pairs((keys / 2).tolist(), keys.tolist()),
        "rows of arrays": _Pairs(rows, keys),
        "rows of tensors": _Pairs(torch.from_numpy(rows), torch.from_numpy(keys)),
        "from a function, and so seeded": _Rows(len(keys), float),
    }


def _cpu_share(dataset: Any) -> tuple[float, float]:
    """And torch's own time for a sample."""

    def seconds(name: str) -> float:
        before = cpu_seconds([os.getpid()])
        _epoch_seconds(name, loaders[name])
        return cpu_seconds([os.getpid()]) - before

    case = Case(lambda _: dataset, LARGE_BATCH)
    loaders = {name: _loader(name, case, dataset, True) for name in (TORCH, HEADRACE)}
    theirs, _, share = paired(ROUNDS, seconds)
    return share, theirs / len(dataset)


def run(paths: list[str], announce: Callable[[str], None]) -> dict[str, Any]:
    results, most = {}, {}
    for name, case in CASES.items():
        announce(f"overhead: {name}")
        results[name] = _measure(case, paths)
    for name, dataset in _nearly_free().items():
        announce(f"overhead: {name}")
        share, seconds = _cpu_share(dataset)
        most[f"{name} (torch: {1e6 * seconds:.1f} us)"] = share, 1.0
    return {"cases": results, "figures": against_limits(most)}

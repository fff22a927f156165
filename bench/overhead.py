"""Datasets on which reordering gains nothing, so that only the loader's own cost shows."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data

import headrace

from .loaders import HEADRACE, TORCH, check_exactly_once
from .photos import WORKERS, imagenet_recipe

ROUNDS = 5
STARTS = 15
RATE_TARGET = 1.0
FIRST_BATCH_TARGET = 1.1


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


def run(paths: list[str], announce: Callable[[str], None]) -> dict[str, Any]:
    results = {}
    for name, case in CASES.items():
        announce(f"overhead: {name}")
        results[name] = _measure(case, paths)
    return results

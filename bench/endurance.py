"""Long runs, large datasets, hoarded batches and sudden ends."""

import contextlib
import gc
import itertools
import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import headrace

from . import isolation
from .loaders import BenchError, against_limits
from .processes import family, total_pss
from .traces import Sleeper

_MILLION = 1_000_000
_BATCH = 250
_TURNS = 10
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


class _Scattered:
    """A permutation that takes no memory. torch's shuffle takes 40 bytes a key, and would hide
    the loader's own state."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        return (index * 7_368_787 % self.count for index in range(self.count))


def _loader(keys: int) -> Any:
    dataset: Any = range(keys)
    options: dict[str, Any] = {"order": "samples", "persistent_workers": True}
    return headrace.DataLoader(dataset, _BATCH, sampler=_Scattered(keys), num_workers=2, **options)


def _footprint() -> dict[str, int]:
    def count(folder: str) -> int:
        return sum(len(os.listdir(f"/proc/{pid}/{folder}")) for pid in family())

    return {"bytes": total_pss(), "descriptors": count("fd"), "threads": count("task")}


def _anonymous_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return sum(
        int(line.split()[1]) * 1024 for line in lines if line.startswith(("RssAnon", "RssShmem"))
    )


def _long_run() -> list[dict[str, int]]:
    """After each of eleven epochs of a million samples."""
    loader = _loader(_MILLION)
    footprints = []
    for _ in range(11):
        if sum(int(batch.sum()) for batch in loader) != sum(range(_MILLION)):
            raise BenchError("an epoch did not deliver the sampler's keys")
        footprints.append(_footprint())
    return footprints


def _state_for_each_key() -> float:
    """Everything that the trainer gains by an epoch of ten million keys, fixed costs included."""
    before = _anonymous_bytes()
    loader = _loader(10 * _MILLION)
    for _ in loader:
        pass
    return (_anonymous_bytes() - before) / (10 * _MILLION)


def _seconds_for_each_sample() -> list[float]:
    """With one and with ten million keys, in turns, so that both meet the same machine."""
    iterators = [iter(_loader(keys)) for keys in (_MILLION, 10 * _MILLION)]
    times: list[list[float]] = [[], []]
    samples = _MILLION // _TURNS
    for _, which in itertools.product(range(_TURNS), range(2)):
        started = time.perf_counter()
        for _ in itertools.islice(iterators[which], samples // _BATCH):
            pass
        times[which].append((time.perf_counter() - started) / samples)
    return [statistics.median(turns) for turns in times]


class _Rows:
    def __getitem__(self, key: int) -> torch.Tensor:
        return torch.full((12_500,), float(key))


def _memory_of_kept_batches() -> float:
    before = _anonymous_bytes()
    dataset: Any = _Rows()
    kept = list(headrace.DataLoader(dataset, 4, sampler=range(20_000), num_workers=2))
    gc.collect()
    return float((_anonymous_bytes() - before) / sum(batch.nbytes for batch in kept))


def _train_until_ended() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dataset: Any = Sleeper([0.0] * 4 + [100.0] * 4)
    iterator = iter(headrace.DataLoader(dataset, 4, num_workers=4))
    next(iterator)
    time.sleep(0.5)
    print(flush=True)
    next(iterator)


def _is_running(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rsplit(b")")[-1].split()[0] != b"Z"
    return False


def _seconds_to_vanish(ending: int) -> float:
    with isolation.start(_train_until_ended) as trainer:
        if not trainer.stdout or not trainer.stdout.readline():
            raise BenchError(f"a measurement failed:\n{trainer.communicate()[1]}")
        workers = family(trainer.pid)[1:]
        started = time.perf_counter()
        trainer.send_signal(ending)
        while any(map(_is_running, workers)):
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        trainer.communicate()
    return seconds


def run(announce: Callable[[str], None]) -> dict[str, Any]:
    """Each figure, with its limit."""

    def measure(text: str, function: Callable[[], Any]) -> Any:
        announce(f"endurance: {text}")
        return isolation.in_fresh_interpreter(function)

    first, *later = footprints = measure("eleven million samples", _long_run)
    state = measure("ten million keys", _state_for_each_key)
    few, many = measure("the time for each sample", _seconds_for_each_sample)
    kept = measure("5,000 kept batches", _memory_of_kept_batches)
    announce("endurance: signals")
    growth = {name: max(footprint[name] for footprint in later) - first[name] for name in first}
    figures = {
        "growth of memory over 10 million samples, %": (100 * growth["bytes"] / first["bytes"], 1),
        "growth of descriptors": (growth["descriptors"], 0),
        "growth of threads": (growth["threads"], 0),
        "time for a sample, 10 against 1 million keys, % apart": (100 * abs(many / few - 1), 20),
        "the loader's state, bytes a key": (state, 16),
        "memory of 5,000 kept batches, times their data": (kept, 1.1),
        **{
            f"seconds until the workers are gone, {ending.name}": (_seconds_to_vanish(ending), 2)
            for ending in _ENDINGS
        },
    }
    return {
        "footprints": footprints,
        "seconds_for_each_sample": [few, many],
        "figures": against_limits(figures),
    }

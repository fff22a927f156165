"""How many of Ray's actors one trainer can use. Only the cost of relaying is measured."""

import functools
import importlib
import importlib.util
import os
import time
from typing import Any

import numpy as np
import torch

import headrace
from headrace import _core

COST, ROUND_TRIP, LOAD = 0.05, 1e-3, 0.8
SIZES = {"150 kB": 150_528, "600 kB": 602_112, "10 MB": 10_000_000}
LINKS = {"10 Gbit/s": 1.25e9, "100 Gbit/s": 12.5e9}

MANY = 250

_ACTORS = 6
_ALONE_SECONDS = 0.011  # so that no two samples share a chunk
_ENOUGH = 0.025
_MOST_ACTORS = 4096
_BATCH_SIZE = 32


class _Remote:
    """Hardly any samples are left to the local worker."""

    def __init__(self, size: int, seconds: float) -> None:
        self.size, self.seconds = size, seconds

    def __getitem__(self, key: int) -> tuple[int, torch.Tensor]:
        info = torch.utils.data.get_worker_info()
        is_remote = int(bool(info and info.id))
        time.sleep(self.seconds if is_remote else 0.1)
        return is_remote, torch.zeros(self.size, dtype=torch.uint8)


def _relay_seconds(workers: headrace.ray.Workers, size: int, seconds: float) -> float:
    """All of the trainer's CPU for a remote sample, as if none of it could run in parallel."""
    dataset: Any = _Remote(size, seconds)
    keys = range(min(3000 if seconds else 20_000, 4_000_000_000 // size))
    options: Any = {"num_workers": 1, "remote": workers, "order": "samples"}
    batches = iter(headrace.DataLoader(dataset, _BATCH_SIZE, sampler=keys, **options))
    for _ in range(len(keys) // _BATCH_SIZE // 4):  # until the arena has its pages
        next(batches)
    started = time.process_time()
    count = sum(int(flags.sum()) for flags, _ in batches)
    return (time.process_time() - started) / max(count, 1)


def _idleness(actors: int, passage: float, seed: int) -> float:
    costs = np.random.default_rng(seed).lognormal(0, 0.5, max(20_000, 100 * actors))
    costs *= COST / costs.mean()
    step = COST * _BATCH_SIZE / actors / LOAD
    scenario = _core.Scenario(
        policy=_core.Policy.HEADRACE,
        batch_size=_BATCH_SIZE,
        workers=1,
        epochs=3,
        step=step,
        seed=seed,
        remote=actors,
        passage=passage,
        round_trip=ROUND_TRIP,
    )
    return _core.simulate(scenario, costs.tobytes()).later


@functools.cache
def _most_actors(passage: float, seed: int) -> int:
    low, high = 0, _MOST_ACTORS + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _idleness(middle, passage, seed) <= _ENOUGH else (low, middle)
    return low


def run(seed: int) -> dict[str, Any]:
    """Empty without Ray."""
    if importlib.util.find_spec("ray") is None:
        return {}
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    ray = importlib.import_module("ray")
    ray.init("local", num_cpus=1, include_dashboard=False, log_to_driver=False)
    workers = headrace.ray.Workers(_ACTORS, num_cpus=0)
    relays, chunked = (
        {name: _relay_seconds(workers, size, seconds) for name, size in SIZES.items()}
        for seconds in (_ALONE_SECONDS, 0)
    )
    ray.shutdown()
    return {
        name: {
            "relay_seconds": relays[name],
            "chunked_seconds": chunked[name],
            "idleness": _idleness(MANY, max(size / LINKS["10 Gbit/s"], relays[name]), seed),
            "actors": {
                **{
                    link: _most_actors(max(size / speed, relays[name]), seed)
                    for link, speed in LINKS.items()
                },
                "the scheduler alone": _most_actors(0, seed),
            },
        }
        for name, size in SIZES.items()
    }

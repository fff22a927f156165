"""How many of Ray's actors one trainer can use. Only the cost of relaying is measured."""

import importlib
import importlib.util
import time
from typing import Any

import numpy as np
import torch

import headrace
from headrace import _core

COST, ROUND_TRIP, LOAD = 0.05, 1e-3, 0.8
SIZES = {"150 kB": 150_528, "600 kB": 602_112, "10 MB": 10_000_000}
LINKS = {"10 Gbit/s": 1.25e9, "100 Gbit/s": 12.5e9}

_ENOUGH = 0.025
_MOST_ACTORS = 4096
_BATCH_SIZE = 32


class _Remote:
    """Hardly any samples are left to the local worker."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __getitem__(self, key: int) -> tuple[int, torch.Tensor]:
        info = torch.utils.data.get_worker_info()
        is_remote = int(bool(info and info.id))
        time.sleep(0 if is_remote else 0.1)
        return is_remote, torch.zeros(self.size, dtype=torch.uint8)


def _relay_seconds(workers: headrace.ray.Workers, size: int) -> float:
    """All of the trainer's CPU for a remote sample, as if none of it could run in parallel."""
    dataset: Any = _Remote(size)
    keys = range(min(2000, 2_000_000_000 // size))
    batches = iter(headrace.DataLoader(dataset, 8, sampler=keys, num_workers=1, remote=workers))
    next(batches)
    started = time.process_time()
    count = sum(int(flags.sum()) for flags, _ in batches)
    return (time.process_time() - started) / max(count, 1)


def _most_actors(passage: float, seed: int) -> int:
    def keeps_up(actors: int) -> bool:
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
        return _core.simulate(scenario, costs.tobytes()).later <= _ENOUGH

    low, high = 0, _MOST_ACTORS + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if keeps_up(middle) else (low, middle)
    return low


def run(seed: int) -> dict[str, Any]:
    """Empty without Ray."""
    if importlib.util.find_spec("ray") is None:
        return {}
    ray = importlib.import_module("ray")
    ray.init("local", num_cpus=1, include_dashboard=False, log_to_driver=False)
    workers = headrace.ray.Workers(1)
    relays = {name: _relay_seconds(workers, size) for name, size in SIZES.items()}
    ray.shutdown()
    return {
        name: {
            "relay_seconds": relays[name],
            "actors": {
                **{
                    link: _most_actors(max(size / speed, relays[name]), seed)
                    for link, speed in LINKS.items()
                },
                "10 Gbit/s, free relay": _most_actors(size / LINKS["10 Gbit/s"], seed),
                "the scheduler alone": _most_actors(0, seed),
            },
        }
        for name, size in SIZES.items()
    }

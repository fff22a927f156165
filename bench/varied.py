"""The scheduler on real work whose cost varies: as it is on this machine's cores, and with its
recorded costs replayed as sleeps, for more workers than there are cores."""

import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from headrace._core import Policy
from headrace._report.simulation import Workload

from . import contest, varied_datasets
from .context import Context
from .loaders import HEADRACE, HEADRACE_WITHIN_EPOCHS, TORCH, TORCH_TUNED, MissingError
from .photos import WORKERS

LOADERS = (TORCH, TORCH_TUNED, HEADRACE_WITHIN_EPOCHS, HEADRACE)
REPLAYED_WORKERS = (8, 16, 32)
LOAD = 0.85
EPOCH_SECONDS = 3.0
VISITS = 8  # to each file, whose costs are recorded

_EPOCHS = 2


class _Replay:
    """Each visit costs what one of the recorded visits to that key's file did."""

    def __init__(self, costs: list[list[float]], samples: int) -> None:
        self.costs, self.samples = costs, samples

    def __len__(self) -> int:
        return self.samples

    def cost(self, key: int) -> float:
        return random.choice(self.costs[key % len(self.costs)])

    def __getitem__(self, key: int) -> int:
        time.sleep(self.cost(key))
        return key


def _record(dataset: Any, visits: int) -> dict[str, Any]:
    def seconds(key: int) -> float:
        started = time.perf_counter()
        dataset[key]
        return time.perf_counter() - started

    torch.set_num_threads(1)
    seconds(0)
    return {"costs": [[seconds(key) for _ in range(visits)] for key in range(len(dataset.files))]}


def _trial(name: str, dataset: Any, size: int, workers: int, step: float) -> contest.Trial:
    opener = partial(contest.open_loader, name, (dataset, size, workers))
    return partial(contest.trial, opener, contest.Accelerator(step), len(dataset), _EPOCHS)


def _measure(
    title: str, make: Callable[[int], Any], batch_size: int, context: Context
) -> dict[str, Any]:
    context.announce(f"{title}: recording the costs")
    costs: Any = contest.alone(partial(_record, make(0), VISITS), context.seed)["costs"]
    mean = float(np.mean(costs))

    def samples(workers: int) -> int:
        """Each file is read equally often."""
        return len(costs) * max(round(EPOCH_SECONDS * LOAD * workers / mean / len(costs)), 1)

    real = make(samples(WORKERS))
    unbraked = _trial(TORCH_TUNED, real, batch_size, WORKERS, 0)
    rates = [contest.alone(unbraked, context.seed)["samples_per_second"] for _ in range(2)]
    step = batch_size / statistics.fmean(rates) / LOAD
    trials = {name: _trial(name, real, batch_size, WORKERS, step) for name in LOADERS}
    rows: dict[int, Any] = {
        WORKERS: {"replayed": False, "loaders": contest.run(title, trials, context)}
    }
    for workers in REPLAYED_WORKERS:
        replay, step = _Replay(costs, samples(workers)), mean * batch_size / workers / LOAD
        trials = {name: _trial(name, replay, batch_size, workers, step) for name in LOADERS}
        model = Workload(np.array([*map(replay.cost, range(len(replay)))]), batch_size, step)
        rows[workers] = {
            "replayed": True,
            "loaders": contest.run(f"{title}, replayed for {workers}", trials, context),
            "minato": [model.idleness(Policy.MINATO, workers, first=one) for one in (False, True)],
        }
    return {"batch_size": batch_size, "costs": costs, "workers": rows}


def run(context: Context) -> dict[str, Any]:
    options = context.options
    random.seed(context.seed)
    try:
        context.announce("preparing the videos and the scans")
        videos = varied_datasets.videos(options.videos, context.scratch)
        scans = varied_datasets.scans(options.masks, context.scratch)
        import av  # noqa: F401
    except ImportError as error:
        raise MissingError(f"it needs {error.name}: pip install 'headrace[bench]'") from None
    return {
        "clips": _measure("clips", partial(varied_datasets.Clips, videos), 4, context),
        "patches": _measure("patches", partial(varied_datasets.Patches, scans), 2, context),
    }

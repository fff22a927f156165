"""What the profiler, which is always on, costs on the ImageNet recipe.

A machine's noise can hide 1%, so its two parts are also measured apart. What it does for each
sample shows on thumbnails, which are many times cheaper. The tracing of a Python worker's steps
shows when each sample is made twice in a row, with it and without."""

import itertools
import statistics
import time
from pathlib import Path
from typing import Any, cast

from PIL import Image

from headrace._base.generators import seed_globals
from headrace._worker import steps

from .context import Context
from .loaders import HEADRACE, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe

TARGET = 0.01
FIRST_SECONDS = 20

# Two loaders that are set alike differ by chance too, so the pairs are renewed, and swap places.
_PAIRS = 8
_TURNS = {"native": 12, "native=False": 4}
_THUMBNAIL_SIDE, _THUMBNAIL_VISITS = 16, 4


def _thumbnails(paths: list[str], folder: Path) -> list[str]:
    small = [str(folder / f"thumbnail-{number}.jpeg") for number in range(len(paths))]
    for path, target in zip(paths, small, strict=True):
        with Image.open(path) as image:
            image.convert("RGB").resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)).save(target)
    return small


def _seconds_for_a_sample(loader: Any) -> float:
    started = time.perf_counter()
    for _ in loader:
        pass
    return (time.perf_counter() - started) / len(loader.dataset)


def _pair(dataset: Any, way: str, plain: int) -> tuple[float, float]:
    """A sample's time without the profiler, and what the profiler adds."""
    pair = [
        make_loader(HEADRACE, dataset, BATCH_SIZE, WORKERS, True, native=way == "native")
        for _ in range(2)
    ]
    pair[plain]._profiled, pair[1 - plain]._profiled = False, True
    for loader in pair:
        _seconds_for_a_sample(loader)
    turns = [
        {one._profiled: _seconds_for_a_sample(one) for one in pair[:: 1 if turn % 2 else -1]}
        for turn in range(_TURNS[way])
    ]
    return (
        statistics.median(turn[False] for turn in turns),
        statistics.median(turn[True] - turn[False] for turn in turns),
    )


def _measure(title: str, dataset: Any, way: str, context: Context) -> dict[str, float]:
    pairs = []
    for number in range(1, _PAIRS + 1):
        context.announce(f"profiling, {way}, {title}: pair {number} of {_PAIRS}")
        pairs.append(_pair(dataset, way, number % 2))
    plain, added = zip(*pairs, strict=True)
    return {
        "seconds_for_a_sample": statistics.mean(plain),
        "seconds_added": statistics.mean(added),
        "standard_error": statistics.stdev(added) / _PAIRS**0.5,
    }


class _CountingPort:
    traces = 0

    def add_step_time(self, name: bytes, seconds: float) -> None:
        pass

    def discount(self, seconds: float) -> None:
        self.traces += 1


def _tracing_share(dataset: Any) -> float:
    """Over a worker's first seconds, in which it traces most often."""
    port, load = _CountingPort(), dataset.__getitem__
    spent = {load: 0.0}
    timed = steps.timed(cast(Any, port), load)
    added = total = 0.0
    for turn in itertools.count():
        traces = port.traces
        for function in (load, timed)[:: 1 if turn % 2 else -1]:
            seed_globals(turn)
            started = time.thread_time()
            function(turn % len(dataset))
            spent[function] = time.thread_time() - started
        total += spent[load]
        added += (spent[timed] - spent[load]) * (port.traces > traces)
        if total > FIRST_SECONDS:
            break
    return added / total


def run(context: Context) -> dict[str, Any]:
    small = _thumbnails(context.photos, context.scratch) * _THUMBNAIL_VISITS
    datasets = {
        "photos": imagenet_recipe(context.photos),
        "thumbnails": imagenet_recipe(small, side=_THUMBNAIL_SIDE),
    }
    ways = {
        way: {title: _measure(title, one, way, context) for title, one in datasets.items()}
        for way in _TURNS
    }
    return {"ways": ways, "tracing_share": _tracing_share(datasets["photos"])}

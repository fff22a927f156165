"""What the profiler, which is always on, costs on the ImageNet recipe.

A machine's noise can hide 1%, so its two parts are also measured apart. What it does for each
sample shows on thumbnails, which are many times cheaper. The thread that looks at a Python
worker's stack has a CPU clock of its own."""

import statistics
import threading
import time
from pathlib import Path
from typing import Any

from PIL import Image

from headrace._profiler.steps import THREAD_NAME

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
    pair[plain]._profiled = False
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


def _thread_clock(_: object) -> tuple[float, float]:
    """As a collate_fn, which runs in a worker."""
    (thread,) = (one for one in threading.enumerate() if one.name == THREAD_NAME)
    assert thread.ident is not None
    return time.clock_gettime(time.pthread_getcpuclockid(thread.ident)), time.monotonic()


def _thread_share(dataset: Any) -> float:
    """Over a worker's first seconds, in which it looks most often."""
    loader = make_loader(HEADRACE, dataset, BATCH_SIZE, 1, True, _thread_clock, native=False)
    started = now = time.monotonic()
    while now < started + FIRST_SECONDS:
        *_, (spent, now) = loader
    return float(spent / (now - started))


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
    return {"ways": ways, "thread_share": _thread_share(datasets["photos"])}

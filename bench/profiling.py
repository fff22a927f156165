"""What the profiler, which is always on, costs on the ImageNet recipe.

A machine's noise can hide 1%. So the same steps also run on thumbnails, where a sample is many
times cheaper and the profiler has as much to do."""

import statistics
import time
from pathlib import Path
from typing import Any

from PIL import Image

from .context import Context
from .loaders import HEADRACE, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe

TARGET = 0.01

# Two loaders that are set alike differ by chance too, so the pairs are renewed.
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


def _pair(dataset: Any, way: str) -> tuple[float, float]:
    """A sample's time without the profiler, and what the profiler adds."""
    pair = [
        make_loader(HEADRACE, dataset, BATCH_SIZE, WORKERS, True, native=way == "native")
        for _ in range(2)
    ]
    pair[1]._profiled = False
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
        pairs.append(_pair(dataset, way))
    plain, added = zip(*pairs, strict=True)
    return {
        "seconds_for_a_sample": statistics.mean(plain),
        "seconds_added": statistics.mean(added),
        "standard_error": statistics.stdev(added) / _PAIRS**0.5,
    }


def run(context: Context) -> dict[str, Any]:
    small = _thumbnails(context.photos, context.scratch) * _THUMBNAIL_VISITS
    datasets = {
        "photos": imagenet_recipe(context.photos),
        "thumbnails": imagenet_recipe(small, side=_THUMBNAIL_SIDE),
    }
    return {
        way: {title: _measure(title, one, way, context) for title, one in datasets.items()}
        for way in _TURNS
    }

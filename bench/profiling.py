"""What the profiler, which is always on, costs on the ImageNet recipe."""

import statistics
import time
from typing import Any

from .context import Context
from .loaders import HEADRACE, against_limits, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe

# Two loaders that are set alike differ by chance too, so the pairs are renewed.
_LOADERS = 8
_TURNS = {"native": 12, "native=False": 4}


def _seconds(loader: Any) -> float:
    started = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - started


def _ratios(paths: list[str], way: str) -> list[float]:
    options = {"native": way == "native"}
    pair = [
        make_loader(HEADRACE, imagenet_recipe(paths), BATCH_SIZE, WORKERS, True, **options)
        for _ in range(2)
    ]
    pair[1]._profiled = False
    for loader in pair:
        _seconds(loader)
    ratios = []
    for turn in range(_TURNS[way]):
        times = {loader._profiled: _seconds(loader) for loader in pair[:: 1 if turn % 2 else -1]}
        ratios.append(times[True] / times[False])
    return ratios


def run(context: Context) -> dict[str, Any]:
    figures, errors = {}, {}
    for way in _TURNS:
        ratios = []
        for pair in range(_LOADERS):
            context.announce(f"profiling, {way}: pair {pair + 1} of {_LOADERS}")
            ratios.append(statistics.median(_ratios(context.photos, way)))
        figures[f"time added, {way}, %"] = 100 * (statistics.mean(ratios) - 1), 1
        errors[way] = 100 * statistics.stdev(ratios) / len(ratios) ** 0.5
    return {"figures": against_limits(figures), "standard_errors": errors}

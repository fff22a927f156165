"""The ImageNet recipe on photos that the loader has never seen, with its start-up."""

import contextlib
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from headrace import ops

from . import contest, peers
from .context import Context
from .loaders import HEADRACE, TORCH, Epoch, against_limits, epoch_of, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe
from .turns import rate_of

PHOTOS = 5000
CACHE_TARGET = 0.85  # of the rate without a cache

_CACHE_BYTES = 8 << 30


def _copies(paths: list[str], folder: Path) -> list[str]:
    """Each ends in its own number, so that nothing that is learnt of one serves another."""
    folder.mkdir()
    copies = [folder / f"{number}.jpg" for number in range(PHOTOS)]
    for number, copy in enumerate(copies):
        copy.write_bytes(Path(paths[number % len(paths)]).read_bytes() + b"%d" % number)
    time.sleep(0.1)  # the cache would wait for their times to settle
    return list(map(str, copies))


def _first_rate(name: str, paths: list[str], cache: int) -> contest.Figures:
    dataset = imagenet_recipe(paths)
    if cache:
        dataset.loader = ops.ImagePipeline(cache=cache)
    epoch = epoch_of(make_loader(name, dataset, BATCH_SIZE, WORKERS, in_turns=True))
    return {"rate": rate_of(name, epoch, len(paths))}


def run(context: Context) -> dict[str, Any]:
    paths = _copies(context.photos, context.scratch / "copies")
    ways = {TORCH: (TORCH, 0), HEADRACE: (HEADRACE, 0), "filling": (HEADRACE, _CACHE_BYTES)}
    rates: dict[str, list[float]] = {way: [] for way in (*ways, "earlier")}
    with contextlib.ExitStack() as stack:
        earlier: Epoch | None = None
        if folder := context.options.earlier:
            earlier = peers.earlier_release(paths, folder, stack)
            rate_of("the earlier release", earlier, len(paths))
        for repeat in range(context.options.repeats):
            context.announce(f"first epochs, {repeat + 1} of {context.options.repeats}")
            for way, (name, cache) in ways.items():
                trial = partial(_first_rate, name, paths, cache)
                rates[way].append(contest.alone(trial, context.seed + repeat)["rate"])
            if earlier:
                rates["earlier"].append(rate_of("the earlier release", earlier, len(paths)))

    def times(first: str, second: str) -> float:
        return statistics.median(a / b for a, b in zip(rates[first], rates[second], strict=True))

    least = {
        "times torch's first epoch": (times(HEADRACE, TORCH), 1.0),
        "filling the cache, times the rate without it": (times("filling", HEADRACE), CACHE_TARGET),
    }
    if earlier:
        least["times the earlier release's later epochs"] = times(HEADRACE, "earlier"), 1.0
    return {"rate": statistics.median(rates[HEADRACE]), "figures": against_limits(least, True)}

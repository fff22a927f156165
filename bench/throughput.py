"""Images per second on the ImageNet recipe, with a trainer that takes batches at once."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from headrace import _core, ops
from headrace._native import catalog

from . import peers
from .loaders import HEADRACE, TORCH, TORCH_TUNED, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe
from .turns import Epoch, Target, compare, epoch_of

CACHED = "headrace, cached"
DECODING = {"libjpeg-turbo alone": True, "our decoder alone": False}
# Times torch with Pillow, on the same transform.
TARGETS = {"plain": 3.3, "RandAugment": 2.5, "a Python step": 1.8}

_CACHE_BYTES = 4 << 30


def _epoch(name: str, dataset: Any) -> Epoch:
    return epoch_of(make_loader(name, dataset, BATCH_SIZE, WORKERS, in_turns=True))


def _decoding(paths: list[str], transform: Any, stock: bool) -> Epoch:
    """Reading each file and decoding its crop, on bare threads."""
    recipe = ops.ImagePipeline(transform)._compile().prefix.recipe
    source = catalog.of_paths(paths).open(_core.decoding_routine(recipe, stock))

    def epoch() -> range:
        with ThreadPoolExecutor(1) as pool:  # this thread forks, so it must not use OpenMP
            return range(len(pool.submit(source.check, 0, len(paths), WORKERS).result()))

    return epoch


def _plain(
    paths: list[str], dali_python: str | None, announce: Callable[[str], None]
) -> dict[str, Any]:
    dataset, cached = imagenet_recipe(paths), imagenet_recipe(paths)
    cached.loader = ops.ImagePipeline(cache=_CACHE_BYTES)
    with contextlib.ExitStack() as stack:
        found, missing = peers.start(paths, dali_python, stack)
        epochs = {
            TORCH_TUNED: _epoch(TORCH_TUNED, dataset),
            **found,
            TORCH: _epoch(TORCH, dataset),
            HEADRACE: _epoch(HEADRACE, dataset),
            **{
                name: _decoding(paths, dataset.transform, stock) for name, stock in DECODING.items()
            },
            CACHED: _epoch(HEADRACE, cached),
        }
        targets = [
            Target(HEADRACE, TARGETS["plain"], [TORCH]),
            Target(HEADRACE, 2, list(found)),
            *(Target(HEADRACE, 0.8, [name]) for name in DECODING),
            Target(CACHED, 10, [TORCH]),
        ]
        return {**compare("ImageNet", epochs, len(paths), targets, announce), "not_run": missing}


def run(
    paths: list[str], dali_python: str | None, announce: Callable[[str], None]
) -> dict[str, Any]:
    results = {"plain": _plain(paths, dali_python, announce)}
    for variant in list(TARGETS)[1:]:
        epochs = {name: _epoch(name, imagenet_recipe(paths, variant)) for name in (TORCH, HEADRACE)}
        targets = [Target(HEADRACE, TARGETS[variant], [TORCH])]
        results[variant] = compare(
            f"ImageNet with {variant}", epochs, len(paths), targets, announce
        )
    return results

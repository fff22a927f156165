"""Images per second on the ImageNet recipe, with a trainer that takes batches at once."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from headrace import _core, ops
from headrace._formats import catalog

from . import contest, peers, workloads
from .context import Context
from .loaders import HEADRACE, TORCH, TORCH_TUNED, Epoch, epoch_of, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe
from .turns import Target, compare

CACHED = "headrace, cached"
DECODING = {"libjpeg-turbo alone": True, "our decoder alone": False}
# Times torch with Pillow, on the same transform.
TARGETS = {"plain": 6.0, "RandAugment": 2.5, "a Python step": 1.8}

_TIMES_PEERS = 3.3
_CACHE_BYTES = 4 << 30


def _epoch(name: str, dataset: Any) -> Epoch:
    return epoch_of(make_loader(name, dataset, BATCH_SIZE, WORKERS, in_turns=True))


def _decoding(paths: list[str], transform: Any, stock: bool) -> Epoch:
    """Reading each file and decoding its crop, on bare threads."""
    recipe = ops.ImagePipeline(transform)._compile().prefix.recipe
    source = catalog.of_paths(paths).open(_core.decoding_routine(recipe, stock))

    def epoch() -> list[tuple[range, None]]:
        with ThreadPoolExecutor(1) as pool:  # this thread forks, so it must not use OpenMP
            statuses = pool.submit(source.check, 0, len(paths), WORKERS).result()
        return [(range(len(statuses)), None)]

    return epoch


def _plain(paths: list[str], context: Context) -> dict[str, Any]:
    dataset, cached = imagenet_recipe(paths), imagenet_recipe(paths)
    cached.loader = ops.ImagePipeline(cache=_CACHE_BYTES)
    with contextlib.ExitStack() as stack:
        found, missing = peers.find(paths, context.options)
        epochs = {
            TORCH_TUNED: _epoch(TORCH_TUNED, dataset),
            **{name: opener(stack) for name, opener in found.items()},
            TORCH: _epoch(TORCH, dataset),
            HEADRACE: _epoch(HEADRACE, dataset),
            **{
                name: _decoding(paths, dataset.transform, stock) for name, stock in DECODING.items()
            },
            CACHED: _epoch(HEADRACE, cached),
        }
        targets = [
            Target(HEADRACE, TARGETS["plain"], [TORCH]),
            Target(HEADRACE, _TIMES_PEERS, list(found)),
            *(Target(HEADRACE, 0.8, [name]) for name in DECODING),
            Target(CACHED, 10, [TORCH]),
        ]
        result = compare("ImageNet", epochs, len(paths), targets, context.announce)
    epochs.clear()
    openers = {
        name: partial(contest.open_loader, name, (dataset, BATCH_SIZE, WORKERS))
        for name in (TORCH, TORCH_TUNED, HEADRACE)
    }
    fed = workloads.feed("ImageNet", {**found, **openers}, result, BATCH_SIZE, context)
    return {**result, "not_run": missing, "fed": fed}


def run(context: Context) -> dict[str, Any]:
    paths, announce = context.photos, context.announce
    torch.manual_seed(context.seed)
    results = {"plain": {**_plain(paths, context), "data": context.photos_used}}
    for variant in list(TARGETS)[1:]:
        epochs = {name: _epoch(name, imagenet_recipe(paths, variant)) for name in (TORCH, HEADRACE)}
        targets = [Target(HEADRACE, TARGETS[variant], [TORCH])]
        results[variant] = compare(
            f"ImageNet with {variant}", epochs, len(paths), targets, announce
        )
    return results

"""Real photos through the very same Python, so that scheduling is all that differs from torch.

Headrace's other gains are kept out: it does no work across epochs, and batches are small NumPy
arrays, since torch takes milliseconds to hand over even a small tensor."""

import statistics
from functools import partial
from typing import Any

import numpy as np
import torch

from . import contest
from .context import Context
from .loaders import HEADRACE_WITHIN_EPOCHS, TORCH, TORCH_TUNED
from .photos import WORKERS, imagenet_recipe

BATCH_SIZE, EVERY = 8, 40

_MOST_PHOTOS = 400
_LOADERS = TORCH, TORCH_TUNED, HEADRACE_WITHIN_EPOCHS
# Whether some photos are also warped, and the share of torch's top speed that the trainer asks for.
_CASES = {
    "even": (False, 0.85),
    "some warped": (True, 0.85),
    "some warped, too few cores": (True, 1.5),
}


class _Photos:
    def __init__(self, paths: list[str], warps: bool) -> None:
        from torchvision import transforms

        self.recipe, self.warps = imagenet_recipe(paths), warps
        self.warp = transforms.ElasticTransform(sigma=10.0)

    def __len__(self) -> int:
        return len(self.recipe)

    def __getitem__(self, key: int) -> tuple[Any, int]:
        image, label = self.recipe[key]
        if self.warps and key % EVERY == 0:
            image = self.warp(image)
        return torch.nn.functional.adaptive_avg_pool2d(image, 8).numpy(), label


def _collate(samples: list[tuple[Any, int]]) -> list[Any]:
    return [np.stack(column) for column in zip(*samples, strict=True)]


def _trial(name: str, dataset: _Photos, step: float) -> contest.Trial:
    options = {"native": False} if name == HEADRACE_WITHIN_EPOCHS else {}
    arguments = dataset, BATCH_SIZE, WORKERS
    opener = partial(contest.open_loader, name, arguments, collate_fn=_collate, **options)
    return partial(contest.trial, opener, contest.Accelerator(step), len(dataset), 2)


def run(context: Context) -> dict[str, Any]:
    results = {}
    for case, (warps, load) in _CASES.items():
        dataset = _Photos(context.photos[:_MOST_PHOTOS], warps)
        context.announce(f"{case}: torch's top speed")
        unbraked = [contest.alone(_trial(TORCH_TUNED, dataset, 0), context.seed) for _ in range(3)]
        step = BATCH_SIZE / statistics.median(one["samples_per_second"] for one in unbraked) / load
        trials = {name: _trial(name, dataset, step) for name in _LOADERS}
        results[case] = contest.run(case, trials, context)
    return results

"""Real photos through the very same Python, so that scheduling is all that differs from torch."""

from functools import partial
from typing import Any

from . import contest
from .context import Context
from .loaders import HEADRACE, TORCH, TORCH_TUNED
from .photos import WORKERS, imagenet_recipe

BATCH_SIZE, EVERY = 8, 40

_MOST_PHOTOS = 400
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
        self.warp = transforms.ElasticTransform()

    def __len__(self) -> int:
        return len(self.recipe)

    def __getitem__(self, key: int) -> tuple[Any, int]:
        image, label = self.recipe[key]
        return self.warp(image) if self.warps and key % EVERY == 0 else image, label


def _trial(name: str, dataset: _Photos, step: float) -> contest.Trial:
    options = {"native": False} if name == HEADRACE else {}
    opener = partial(contest.open_loader, name, (dataset, BATCH_SIZE, WORKERS), **options)
    return partial(contest.trial, opener, contest.Accelerator(step), len(dataset), 1)


def run(context: Context) -> dict[str, Any]:
    results = {}
    for case, (warps, load) in _CASES.items():
        dataset = _Photos(context.photos[:_MOST_PHOTOS], warps)
        context.announce(f"{case}: torch's top speed")
        top = contest.alone(_trial(TORCH_TUNED, dataset, 0), context.seed)["samples_per_second"]
        step = BATCH_SIZE / top / load
        trials = {name: _trial(name, dataset, step) for name in (TORCH, TORCH_TUNED, HEADRACE)}
        results[case] = contest.run(case, trials, context)
    return results

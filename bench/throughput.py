"""Images per second on the ImageNet recipe, with a trainer that takes batches at once."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from .loaders import HEADRACE, TORCH, TORCH_TUNED, check_exactly_once, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe

LOADERS = (TORCH, TORCH_TUNED, HEADRACE)
ROUNDS = 9
# Times torch with Pillow, on the same transform.
TARGETS = {"plain": 3.3, "RandAugment": 2.5, "a Python step": 1.8}


def _rate(name: str, loader: Any) -> float:
    started = time.perf_counter()
    keys = [labels.clone() for _, labels in loader]
    seconds = time.perf_counter() - started
    check_exactly_once(name, keys, len(loader.dataset))
    return len(loader.dataset) / seconds


def _measure(variant: str, paths: list[str], announce: Callable[[str], None]) -> dict[str, Any]:
    """The loaders take turns, an epoch each, so that a noisy machine affects them alike."""
    dataset = imagenet_recipe(paths, variant)
    loaders = {
        name: make_loader(name, dataset, BATCH_SIZE, WORKERS, in_turns=True) for name in LOADERS
    }
    rates: dict[str, list[float]] = {name: [] for name in LOADERS}
    for turn in range(1 + ROUNDS):
        announce(f"ImageNet recipe, {variant}: round {turn} of {ROUNDS}")
        for name, loader in loaders.items():
            rates[name].append(_rate(name, loader))
    results: dict[str, dict[str, Any]] = {}
    for name, (first, *rest) in rates.items():
        ratios = [rate / peer for rate, peer in zip(rest, rates[TORCH][1:], strict=True)]
        results[name] = {
            "images_per_second": statistics.median(rest),
            "first_epoch_images_per_second": first,
            "times_torch": statistics.median(ratios),
            "times_torch_range": [min(ratios), max(ratios)],
        }
    return {
        "images": len(paths),
        "batch_size": BATCH_SIZE,
        "workers": WORKERS,
        "rounds": ROUNDS,
        "loaders": results,
        "target": TARGETS[variant],
        "met": results[HEADRACE]["times_torch"] >= TARGETS[variant],
    }


def run(paths: list[str], announce: Callable[[str], None]) -> dict[str, Any]:
    return {variant: _measure(variant, paths, announce) for variant in TARGETS}

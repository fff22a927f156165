"""Total memory on the ImageNet recipe: the PSS of the trainer and of all its descendants."""

import time
from collections.abc import Callable
from typing import Any

from .isolation import in_fresh_interpreter
from .loaders import HEADRACE, HEADRACE_PYTHON, TORCH, check_exactly_once, make_loader
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe
from .processes import total_pss

LOADERS = (TORCH, HEADRACE, HEADRACE_PYTHON)
EPOCHS = 20
MOST_GROWTH = 0.05
_SECONDS_TO_FILL = 0.3


def _measure(name: str, paths: list[str]) -> dict[str, Any]:
    loader = make_loader(name, imagenet_recipe(paths), BATCH_SIZE, WORKERS)
    peaks = []
    for _ in range(EPOCHS):
        keys = []
        peak = 0
        for index, (_, labels) in enumerate(loader):
            keys.append(labels.clone())
            # The trainer pauses once, so that the loader is measured with its queues full.
            if index == len(loader) // 4:
                time.sleep(_SECONDS_TO_FILL)
                peak = total_pss()
        check_exactly_once(name, keys, len(paths))
        peaks.append(max(peak, total_pss()))
    return {
        "peak_bytes": max(peaks),
        "epoch_peak_bytes": peaks,
        # The last five epochs against the five after the first.
        "growth": max(peaks[-5:]) / max(peaks[1:6]) - 1,
        "budget_bytes": None if name == TORCH else loader.plan().memory_budget,
    }


def run(paths: list[str], announce: Callable[[str], None]) -> dict[str, Any]:
    results = {}
    for name in LOADERS:
        announce(f"memory over {EPOCHS} epochs: {name}")
        results[name] = in_fresh_interpreter(_measure, name, paths)
    for name in (HEADRACE, HEADRACE_PYTHON):
        result = results[name]
        result["limit_bytes"] = results[TORCH]["peak_bytes"] + result["budget_bytes"]
        result["met"] = (
            result["peak_bytes"] <= result["limit_bytes"] and result["growth"] <= MOST_GROWTH
        )
    return {
        "epochs": EPOCHS,
        "loaders": results,
        "most_growth": MOST_GROWTH,
        "met": all(results[name]["met"] for name in (HEADRACE, HEADRACE_PYTHON)),
    }

"""`./run demo`: an ordinary dataset under torch's loader and under Headrace's, on one screen."""

import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import headrace

from . import habits, photos
from .loaders import BenchError

_MADE_UP = 256
_EPOCHS = 5
_LOAD = 0.8
_LOADERS: dict[str, Any] = {"torch": torch.utils.data.DataLoader, "Headrace": headrace.DataLoader}
_NEXT = """What to try next (the commands are in .venv/bin)
  headrace run train.py             your own script, unedited, with a report
  from headrace import DataLoader   or change that one import
  headrace bench train:make_loader  this comparison, on your own loader
  docs/tutorial.md                  from a GPU that waits to one that is fed"""


def _epoch(loader: Any, step: float) -> tuple[float, float]:
    """Its seconds, and those of its steps."""
    started, busy = time.perf_counter(), 0.0
    for _ in loader:
        began = time.perf_counter()
        time.sleep(step)
        busy += time.perf_counter() - began
    return time.perf_counter() - started, busy


def _loader(kind: Any, dataset: Any, **options: Any) -> Any:
    return kind(dataset, photos.BATCH_SIZE, True, num_workers=photos.WORKERS, **options)


def _measure(kind: Any, dataset: Any, step: float) -> tuple[float, float]:
    """Images a second and idleness, after a first epoch."""
    loader = _loader(kind, dataset, persistent_workers=True)
    seconds, busy = zip(*[_epoch(loader, step) for _ in range(1 + _EPOCHS)][1:], strict=True)
    return len(dataset) / statistics.mean(seconds), 1 - sum(busy) / sum(seconds)


def _count_same(dataset: Any) -> tuple[int, int]:
    iterators = []
    for kind, options in zip(_LOADERS.values(), ({}, {"order": "torch"}), strict=True):
        seeded = torch.Generator().manual_seed(0)
        iterators.append(iter(_loader(kind, dataset, generator=seeded, **options)))
    same = [all(map(torch.equal, *pair)) for pair in zip(*iterators, strict=True)]
    return sum(same), len(same)


def run(folder: Path | None) -> None:
    logging.getLogger("headrace").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        paths = (
            photos.find_photos(folder) if folder else photos.make_photos(Path(scratch), _MADE_UP)
        )
        photos.check_photos(paths)
        dataset, _ = habits.own_class(paths, Path(scratch))
        print(f"An ordinary dataset of {len(paths)} {'photos' if folder else 'made-up photos'}:")
        print("Image.open, a random crop, a flip, ToTensor and Normalize, with two workers.\n")
        rates = {name: _measure(kind, dataset, 0)[0] for name, kind in _LOADERS.items()}
        step = photos.BATCH_SIZE / max(rates.values()) / _LOAD
        print(f"{'':12}{'images a second':>18}{'GPU idle':>12}", flush=True)
        for name, kind in _LOADERS.items():
            print(f"  {name:10}{rates[name]:18,.0f}{_measure(kind, dataset, step)[1]:12.0%}")
        print(f"\nHeadrace is {rates['Headrace'] / rates['torch']:.1f} times as fast.")
        print(f"The GPU is simulated: it takes {1e3 * step:.0f} ms a batch, 80% of the top rate.")
        same, count = _count_same(dataset)
        print(
            f'With order="torch", {same} of {count} batches equal torch\'s bit for bit.\n\n{_NEXT}'
        )


if __name__ == "__main__":
    try:
        run(Path(sys.argv[1]) if sys.argv[1:] else None)
    except BenchError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

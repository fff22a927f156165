"""Real training: ResNet-50 and a 3D U-Net, fed by each loader and by data that is already there.

Without a GPU the same code runs on the CPU at a small size, which shows only that it works.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.utils import data

import headrace
from headrace import _core
from headrace._runtime.device import choose, open_outlet

from . import models, photos, workloads
from .loaders import HEADRACE, TORCH, BenchError

RESIDENT = "data already there"
SPEED_TARGET = 0.98
COPY_TARGET = 0.9

_MOST_WORKERS = 16
_COPIED_BYTES = 64 << 20
_CLASSES = 1000


@dataclass(frozen=True)
class _Size:
    photos: int  # in a batch
    steps: int  # in an epoch
    side: int
    widths: list[int]
    rounds: int


_FULL = _Size(128, 60, 128, [32, 64, 128, 256, 320, 320], 3)
_SMALL = _Size(2, 2, 16, [4, 8], 1)


class _Clock:
    """Marks moments in the device's work: by CUDA's events, or on the CPU by the time."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks: list[Any] = []

    def mark(self) -> None:
        self._marks.append(
            torch.cuda.Event(enable_timing=True) if self._on_gpu else time.perf_counter()
        )
        if self._on_gpu:
            self._marks[-1].record()

    def spans(self) -> list[float]:
        pairs = list(itertools.pairwise(self._marks))
        if not self._on_gpu:
            return [end - start for start, end in pairs]
        self._marks[-1].synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in pairs]


class _Trainer:
    def __init__(self, model: torch.nn.Module, device: torch.device) -> None:
        self.model, self.device = model.to(device), device
        self.optimiser = torch.optim.SGD(self.model.parameters(), 1e-3, 0.9)

    def run_epoch(self, batches: Iterable[Any]) -> tuple[float, float]:
        """Samples a second, and idleness. Copying a batch counts as waiting for it."""
        clock, samples, loss = _Clock(self.device), 0, torch.zeros(())
        clock.mark()
        for batch in batches:
            inputs, labels = (part.to(self.device, non_blocking=True) for part in batch[:2])
            clock.mark()
            with torch.autocast(
                self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"
            ):
                labels = labels[:, 0].long().clamp_(max=2) if labels.dim() > 1 else labels
                loss = functional.cross_entropy(self.model(inputs), labels)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            clock.mark()
            samples += len(inputs)
        spans = clock.spans()
        if not math.isfinite(loss.item()):
            raise BenchError("the loss is not finite")
        return samples / sum(spans), sum(spans[::2]) / sum(spans)


def _compare(
    trainer: _Trainer, theirs: Any, ours: Any, batch_size: int, size: _Size
) -> dict[str, Any]:
    """Each loader runs by itself, in whole epochs after a first one, as in a real job."""
    device, workers = trainer.device, min(_core.own_cores(), _MOST_WORKERS)
    options: dict[str, Any] = {
        "batch_size": batch_size,
        "num_workers": workers,
        "persistent_workers": True,
        "drop_last": True,
    }

    def feed(name: str) -> Any:
        dataset = theirs if name == TORCH else ours
        sampler = data.RandomSampler(dataset, num_samples=size.steps * batch_size)
        if name == TORCH:
            return data.DataLoader(
                dataset, sampler=sampler, pin_memory=device.type == "cuda", **options
            )
        loader = headrace.DataLoader(dataset, sampler=sampler, device=device, **options)
        return [next(iter(loader))] * size.steps if name == RESIDENT else loader

    results = {}
    for name in (RESIDENT, TORCH, HEADRACE):
        batches = feed(name)
        epochs = [trainer.run_epoch(batches) for _ in range(1 + size.rounds)][1:]
        rate, idleness = map(statistics.median, zip(*epochs, strict=True))
        results[name] = {"samples_per_second": rate, "idleness": idleness}
        del batches
    share = results[HEADRACE]["samples_per_second"] / results[RESIDENT]["samples_per_second"]
    return {
        "batch_size": batch_size,
        "workers": workers,
        "loaders": results,
        "share_of_resident": share,
    }


def _copy_speeds(device: torch.device) -> dict[str, float]:
    pinned = torch.ones(_COPIED_BYTES, dtype=torch.uint8, pin_memory=True)
    target, clock = pinned.to(device), _Clock(device)
    clock.mark()
    for _ in range(8):
        target.copy_(pinned, non_blocking=True)
        clock.mark()
    ring = open_outlet(device).ring
    return {
        "pinned_bytes_per_second": _COPIED_BYTES / statistics.median(clock.spans()),
        "ring_bytes_per_second": statistics.median(ring.measure(_COPIED_BYTES) for _ in range(3)),
    }


def run(
    paths: list[str], masks: Path | None, scratch: Path, announce: Callable[[str], None]
) -> dict[str, Any]:
    from torchvision.models import resnet50

    on_gpu = torch.cuda.is_available()
    device = choose(torch.device("cuda")) if on_gpu else torch.device("cpu")
    size = _FULL if on_gpu else _SMALL
    torch.backends.cudnn.benchmark = True
    announce("training ResNet-50")
    images = photos.imagenet_recipe(paths[:_CLASSES])
    resnet = _compare(_Trainer(resnet50(), device), images, images, size.photos, size)
    announce("training a 3D U-Net")
    volumes = workloads.load("volumes")
    (scratch / "training").mkdir()
    theirs, ours = volumes.datasets(masks, scratch / "training", size.side)
    unet = _compare(
        _Trainer(models.UNet3d(size.widths, 3), device), theirs, ours, volumes.BATCH_SIZE, size
    )
    return {
        "gpu": torch.cuda.get_device_name(device) if on_gpu else None,
        "models": {"ResNet-50": resnet, "3D U-Net": unet},
        "copies": _copy_speeds(device) if on_gpu else None,
    }

"""Real training, fed by each loader and by data that is already there, within a time limit.

Without a GPU the same code runs on the CPU at a small size, which shows only that it works. It
imports nothing but torch, torchvision and what those need.
"""

import itertools
import math
import random
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.utils import data

import headrace
from headrace import _core
from headrace._runtime import device as devices

from . import habits, models, photos, traces, workloads
from .loaders import CONTENDERS, HEADRACE, TORCH, TORCH_TUNED, BenchError

RESIDENT = "data already there"
OUT_OF_TIME = "out of time"
LOADERS = (HEADRACE, TORCH, TORCH_TUNED)
SPEED_TARGET = 0.98
IDLENESS_TARGET = 0.01
COPY_TARGET = 0.9
SECONDS = 400

_MOST_WORKERS = 16
_COPIED_BYTES = 64 << 20
_CLASSES = 1000
_TRACE = traces.TRACES["pareto"]
_MOST_EPOCHS = 4  # of which the first is not measured
_SLOWNESS = 1.5  # that is allowed for, of a loader against resident data


@dataclass(frozen=True)
class _Size:
    photos: int  # in a batch
    least_steps: int  # in an epoch; torch needs a batch for each worker, and more
    most_steps: int
    side: int
    widths: list[int]


_FULL = _Size(128, 2 * _MOST_WORKERS, 200, 128, [32, 64, 128, 256, 320, 320])
_SMALL = _Size(2, 2, 2, 16, [4, 8])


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

    def run_epoch(self, batches: Iterable[Any]) -> tuple[float, ...]:
        """Samples a second, idleness, and the wait for the first batch. Copying a batch counts as
        waiting for it."""
        clock, samples, loss = _Clock(self.device), 0, torch.zeros(())
        clock.mark()
        for batch in batches:
            inputs, labels = (part.to(self.device, non_blocking=True) for part in batch[:2])
            clock.mark()
            with torch.autocast(
                self.device.type, torch.bfloat16, enabled=self.device.type == "cuda"
            ):
                labels = labels[:, 0].long().clamp_(max=2) if labels.dim() > 1 else labels
                loss = functional.cross_entropy(self.model(inputs.float()), labels)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            clock.mark()
            samples += len(inputs)
        spans = clock.spans()
        if not math.isfinite(loss.item()):
            raise BenchError("the loss is not finite")
        return samples / sum(spans), sum(spans[::2]) / sum(spans), spans[0]

    def measure(self, batches: Any, seconds: float) -> dict[str, float] | None:
        """Whole epochs after a first one, as in a real job. None if that one does not end in the
        time: torch's next epoch would begin by waiting for the batches that were left."""
        ends = time.monotonic() + seconds

        def first_epoch() -> Iterator[Any]:
            for step, batch in enumerate(batches, 1):
                yield batch
                if step < len(batches) and time.monotonic() > ends:
                    raise TimeoutError

        try:
            self.run_epoch(first_epoch())
        except TimeoutError:
            return None
        started = time.monotonic()
        epochs = [self.run_epoch(batches)]
        each = time.monotonic() - started
        while len(epochs) + 1 < _MOST_EPOCHS and time.monotonic() + each < ends:
            epochs.append(self.run_epoch(batches))
        rate, idleness, first = map(statistics.median, zip(*epochs, strict=True))
        return {"samples_per_second": rate, "idleness": idleness, "first_batch_seconds": first}


class _LongTailed(traces.Sleeper):
    """The trace's sleeps, each with an image of bytes, which leaves the cores free."""

    def __init__(self, seconds: list[float]) -> None:
        super().__init__(seconds)
        self.image = torch.randint(4, (3, photos.SIDE, photos.SIDE), dtype=torch.uint8)

    def __getitem__(self, key: int) -> Any:
        return self.image, super().__getitem__(key) % _CLASSES


def _workers() -> int:
    return min(_core.own_cores(), _MOST_WORKERS)


def _long_tailed(rate: float) -> _LongTailed:
    """Its costs are scaled, so that a trainer of that rate puts the trace's load on the workers."""
    costs = _TRACE.costs(random.Random(0), _TRACE.samples)
    scale = _TRACE.load * _workers() / rate / statistics.fmean(costs)
    return _LongTailed([scale * cost for cost in costs])


def _loader(name: str, dataset: Any, batch_size: int, steps: int, device: torch.device) -> Any:
    kind, options = CONTENDERS[name]
    is_ours, on_gpu = kind is headrace.DataLoader, device.type == "cuda"
    way: Any = {"device": "cuda" if device.index is not None else None}
    return kind(
        dataset,
        batch_size,
        sampler=data.RandomSampler(dataset, num_samples=steps * batch_size),
        num_workers=_workers(),
        persistent_workers=True,
        drop_last=True,
        **options | (way if is_ours else {"pin_memory": on_gpu}),
    )


@dataclass(frozen=True)
class _Case:
    name: str
    trainer: _Trainer
    batch_size: int
    theirs: Any
    ours: Any


def _compare(case: _Case, lengths: _Size, seconds: float) -> Iterator[tuple[str, Any]]:
    """Each loader runs by itself, for its part of the time."""
    trainer, size, ends = case.trainer, case.batch_size, time.monotonic() + seconds
    samples = [case.ours[key % len(case.ours)][:2] for key in range(size)]
    batch = [part.to(trainer.device) for part in data.default_collate(samples)]
    resident = trainer.measure([batch] * lengths.least_steps, math.inf)
    assert resident is not None
    yield RESIDENT, resident
    each = max(ends - time.monotonic(), 0) / len(LOADERS)
    fitting = each / _MOST_EPOCHS / _SLOWNESS * resident["samples_per_second"] / size
    steps = min(max(int(fitting), lengths.least_steps), lengths.most_steps)
    for name in LOADERS:
        dataset = case.ours if name == HEADRACE else case.theirs
        loader = _loader(name, dataset, size, steps, trainer.device)
        row: dict[str, Any] | None = trainer.measure(loader, each)
        if row and name == HEADRACE:
            row["report"] = f"{loader.plan()}\n{loader.report()}"
        yield name, row
        del loader


def _copy_speeds(device: torch.device) -> dict[str, float]:
    pinned = torch.ones(_COPIED_BYTES, dtype=torch.uint8, pin_memory=True)
    target, clock = pinned.to(device), _Clock(device)
    clock.mark()
    for _ in range(8):
        target.copy_(pinned, non_blocking=True)
        clock.mark()
    outlet = devices.open_outlet(device)
    return {
        "pinned_bytes_per_second": _COPIED_BYTES / statistics.median(clock.spans()),
        "ring_bytes_per_second": statistics.median(outlet.measure(_COPIED_BYTES) for _ in range(3)),
    }


def _find_device() -> torch.device:
    try:
        return devices.choose(torch.device("cuda"))
    except RuntimeError:
        return torch.device("cpu")


def run(
    paths: list[str],
    masks: Path | None,
    scratch: Path,
    announce: Callable[[str], None],
    seconds: float = SECONDS,
    note: Callable[[dict[str, Any]], None] = lambda _: None,
) -> dict[str, Any]:
    """`note` is given the results each time that they have grown."""
    from torchvision.models import resnet18, resnet50

    ends, device = time.monotonic() + seconds, _find_device()
    on_gpu = device.type == "cuda"
    size = _FULL if on_gpu else _SMALL
    torch.backends.cudnn.benchmark = True
    warnings.filterwarnings("ignore", "This DataLoader will create")
    results: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(device) if on_gpu else None,
        "workers": _workers(),
        "copies": _copy_speeds(device) if on_gpu and not torch.version.hip else None,
        "models": {},
    }

    def cases() -> Iterator[_Case]:
        resnet, light = (
            _Trainer(make().to(memory_format=torch.channels_last), device)
            for make in (resnet50, resnet18)
        )
        labelled = paths[:_CLASSES]
        own, folder = habits.own_class(labelled, scratch)[0], photos.imagenet_recipe(labelled)
        yield _Case("ResNet-50, a dataset of one's own", resnet, size.photos, own, own)
        yield _Case("ResNet-50, ImageFolder", resnet, size.photos, folder, folder)
        rate = next(iter(results["models"].values()))[RESIDENT]["samples_per_second"]
        trace = _long_tailed(rate)
        yield _Case("ResNet-50, a long-tailed trace", resnet, size.photos, trace, trace)
        yield _Case("ResNet-18, a dataset of one's own", light, 2 * size.photos, own, own)
        volumes, unet = workloads.load("volumes"), _Trainer(models.UNet3d(size.widths, 3), device)
        (scratch / "training").mkdir()
        pair = volumes.datasets(masks, scratch / "training", size.side)
        yield _Case("3D U-Net", unet, volumes.BATCH_SIZE, *pair)

    for left, case in zip(range(5, 0, -1), cases(), strict=True):
        rows = results["models"][case.name] = {}
        for name, row in _compare(case, size, (ends - time.monotonic()) / left):
            rows[name] = row
            outcome = f"{row['samples_per_second']:,.1f} a second" if row else OUT_OF_TIME
            announce(f"{case.name}, {name}: {outcome}")
            note(results)
    return results

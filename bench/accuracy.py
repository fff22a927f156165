"""Does reordering change what a model learns, when cost goes with the label?"""

import statistics
import time
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from .loaders import HEADRACE, TORCH, BenchError, make_loader

_SEEDS = range(5)
_EPOCHS = 12
_SLOW_DIGITS = (3, 7)
_BANDS, _FRAMES = 16, 10


@dataclass
class Digits:
    features: torch.Tensor
    labels: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, key: int) -> tuple[torch.Tensor, torch.Tensor]:
        time.sleep(0.06 if int(self.labels[key]) in _SLOW_DIGITS else 0.001)
        return self.features[key] + 0.3 * torch.randn(_BANDS * _FRAMES), self.labels[key]


def _features(path: Path) -> torch.Tensor:
    with wave.open(str(path)) as file:
        samples = torch.tensor(np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768.0)
    window = torch.hann_window(128, dtype=samples.dtype)
    power = torch.stft(samples, 128, window=window, return_complex=True).abs() ** 2
    grid = (
        nn.functional.adaptive_avg_pool2d(power[None], (_BANDS, _FRAMES)).add(1e-9).log().flatten()
    )
    return ((grid - grid.mean()) / grid.std()).float()


def load(folder: Path) -> tuple[Digits, Digits]:
    """For training and for the test, which gets every fifth recording."""
    paths = sorted(folder.glob("[0-9]_*.wav"))
    if len(paths) < 50:
        raise BenchError(f"{folder} has too few files named like 7_jackson_0.wav")
    rows = []
    for path in paths:
        try:
            rows.append(_features(path))
        except (wave.Error, EOFError, RuntimeError, ValueError) as error:
            raise BenchError(f"{path} is not a 16-bit WAV recording: {error}") from None
    features, labels = torch.stack(rows), torch.tensor([int(path.name[0]) for path in paths])
    held = torch.arange(len(paths)) % 5 == 2
    return Digits(features[~held], labels[~held]), Digits(features[held], labels[held])


def _accuracy(name: str, seed: int, training: Digits, test: Digits) -> float:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(_BANDS * _FRAMES, 64), nn.ReLU(), nn.Linear(64, 10))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    loader = make_loader(name, training, 12, 8)
    for _ in range(_EPOCHS):
        for features, labels in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(features), labels).backward()
            optimiser.step()
        torch.rand(1)
    return float((model(test.features).argmax(1) == test.labels).float().mean())


def run(training: Digits, test: Digits) -> dict[str, Any]:
    runs = {
        name: [_accuracy(name, seed, training, test) for seed in _SEEDS]
        for name in (TORCH, HEADRACE)
    }
    return {
        "runs": runs,
        "gap": abs(statistics.fmean(runs[HEADRACE]) - statistics.fmean(runs[TORCH])),
        "spread": statistics.stdev(runs[TORCH]),
    }

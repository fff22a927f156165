"""RNN-T's recipe: 80 normalised log-mel filters at 16 kHz, SpecAugment, and threefold splicing."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from torch.nn import functional
from torch.utils import data
from torchaudio import transforms

from headrace._formats.folders import find_files
from headrace.datasets import FileList
from headrace.ops import PaddedBatch, SpeechPipeline

BATCH_SIZE = 24
COLLATE = PaddedBatch()
SAMPLES = 480

_RATE = 16000
_PIPELINE = SpeechPipeline(normalize=True, freq_masks=2, time_masks=2, splice=3)


class _TorchDataset(data.Dataset[Any]):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        rates = {soundfile.info(path).samplerate for path in set(paths)}
        self.resamplers = {rate: transforms.Resample(rate, _RATE) for rate in rates}
        self.spectrogram = transforms.MelSpectrogram(_RATE, 512, 400, 160, n_mels=80)
        masks = [transforms.FrequencyMasking(27)] * 2 + [transforms.TimeMasking(100)] * 2
        self.augment = torch.nn.Sequential(*masks)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, key: int) -> tuple[torch.Tensor, int]:
        samples, rate = soundfile.read(self.paths[key], dtype="float32")
        wave = torch.from_numpy(samples if samples.ndim == 1 else samples.mean(1))
        features = self.spectrogram(self.resamplers[rate](wave)).add_(1e-6).log_()
        deviation, mean = torch.std_mean(features, 1, correction=0, keepdim=True)
        features = self.augment(features.sub_(mean).div_(deviation + 1e-5)).t()
        return functional.pad(features, (0, 0, 0, -len(features) % 3)).reshape(-1, 240), key


def _make_up(folder: Path) -> Path:
    """Murmurs of about LibriSpeech's lengths, which compress about as well."""
    rng = np.random.default_rng(0)
    for index in range(60):
        noise = rng.normal(0, 0.02, int(rng.uniform(2, 14) * _RATE))
        murmur = np.convolve(noise, np.hanning(5)) * np.sin(np.arange(len(noise) + 4) / 2000) ** 2
        soundfile.write(folder / f"{index}.flac", murmur, _RATE)
    return folder


def datasets(folder: Path | None, scratch: Path) -> tuple[Any, Any]:
    found = find_files(str((folder or _make_up(scratch)).resolve()), SpeechPipeline._extensions)
    if not found:
        raise ValueError(f"{folder} holds no sounds")
    random.Random(0).shuffle(found)
    paths = [found[key % len(found)] for key in range(SAMPLES)]
    rows = [json.dumps({"path": path, "label": key}) for key, path in enumerate(paths)]
    (scratch / "clips.jsonl").write_text("\n".join(rows))
    return _TorchDataset(paths), FileList(scratch / "clips.jsonl", _PIPELINE)

"""headrace.ops.SpeechPipeline."""

from __future__ import annotations

import functools
import struct
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import torch

from headrace import _core
from headrace._formats.place import FilePath, Place, place_of
from headrace._ops.routine import Pipeline, Work

_LARGEST_WAVE = 2**30


def _as_wave(waveform: Any, rate: int) -> Place:
    samples = torch.as_tensor(waveform, device="cpu").detach()
    if not samples.is_floating_point() or samples.dim() not in (1, 2):
        raise ValueError("a waveform has floats, in the shape (samples,) or (channels, samples)")
    channels = len(samples) if samples.dim() == 2 else 1
    if not 0 < channels <= 1024 or not 0 < rate < 2**20 or 4 * samples.numel() >= _LARGEST_WAVE:
        raise ValueError(f"a waveform of shape {tuple(samples.shape)} at {rate} Hz is out of range")
    data = np.ascontiguousarray(samples.float().t().numpy()).tobytes()
    layout = struct.pack("<IHHIIHH", 16, 3, channels, rate, 4 * channels * rate, 4 * channels, 32)
    chunks = b"WAVEfmt " + layout + b"data" + struct.pack("<I", len(data))
    size = struct.pack("<I", len(chunks) + len(data))
    return Place("the waveform", head=b"RIFF" + size + chunks + data)


@dataclass(frozen=True)
class SpeechPipeline(Pipeline):
    """Turns a sound file into log-mel features: float32 of shape (frames, n_mels * splice).

    It mixes the channels, resamples, and takes `log(MelSpectrogram + log_offset)` as torchaudio
    defines them. Then it normalises, masks and splices, if asked. Call it with a path, a file's
    bytes, or a waveform and its rate. Masks are drawn from torch's generator.

    Args:
        sample_rate: In hertz.
        n_mels: The number of filters; None gives the resampled waveform instead.
        n_fft, win_length, hop_length, f_min, f_max: As in torchaudio's MelSpectrogram.
        mel_scale: "htk", or "slaney" for librosa's scale and its filters of equal area.
        normalize: Whether to bring each filter's values to a mean of 0 and a deviation of 1.
        freq_masks, time_masks: How many bands, and how many spans, SpecAugment sets to 0.
        freq_mask_width, time_mask_width: What their widths stay below, in filters and in frames.
        time_mask_share: The most of a clip that one span may cover.
        splice: How many frames are joined into one; the last is filled up with zeros.
    """

    sample_rate: int = 16000
    n_mels: int | None = 80
    _: KW_ONLY
    n_fft: int = 512
    win_length: int = 400
    hop_length: int = 160
    f_min: float = 0
    f_max: float | None = None
    mel_scale: Literal["htk", "slaney"] = "htk"
    log_offset: float = 1e-6
    normalize: bool = False
    freq_masks: int = 0
    freq_mask_width: int = 27
    time_masks: int = 0
    time_mask_width: int = 100
    time_mask_share: float = 1
    splice: int = 1

    _extensions = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")

    def __post_init__(self) -> None:
        if self.mel_scale not in ("htk", "slaney"):
            raise ValueError(f"mel_scale should be 'htk' or 'slaney', but got {self.mel_scale!r}")
        self._check_arguments()

    @functools.cached_property
    def _compiled(self) -> Work:
        recipe = _core.SpeechRecipe(
            rate=self.sample_rate,
            mels=0 if self.n_mels is None else self.n_mels or -1,
            fft=self.n_fft,
            window=self.win_length,
            hop=self.hop_length,
            low=self.f_min,
            high=self.sample_rate // 2 if self.f_max is None else self.f_max,
            slaney=self.mel_scale == "slaney",
            floor=self.log_offset,
            normalise=self.normalize,
            frequency_masks=self.freq_masks,
            frequency_width=self.freq_mask_width,
            time_masks=self.time_masks,
            time_width=self.time_mask_width,
            time_share=self.time_mask_share,
            splice=self.splice,
        )
        routine = _core.speech_routine(recipe)
        names = {
            "decode": True,
            "resample": True,
            "log-mel": self.n_mels,
            "normalise": self.normalize,
            "SpecAugment": self.freq_masks or self.time_masks,
            "splice": self.splice > 1,
        }
        return Work(routine, self, tuple(name for name, used in names.items() if used))

    def _work(self) -> Work:
        return self._compiled

    def __call__(self, sound: FilePath | bytes | Any, sample_rate: int | None = None) -> Any:
        if not isinstance(sound, torch.Tensor | np.ndarray):
            return self._load(place_of(sound))
        if sample_rate is None:
            raise TypeError("a waveform needs its sample_rate")
        return self._load(_as_wave(sound, sample_rate))

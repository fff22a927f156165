"""Datasets whose samples differ widely in cost, in plain Python as people write them. A sample ends
with its key, and key k reads file k modulo their number."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils import data

from headrace._formats.folders import find_files

from .loaders import BenchError

_FRAMES, _FRAME_STEP, _FRAME_SIDE = 8, 2, 112
_PATCH, _SPACING, _WARPED_SHARE = 64, (2.0, 3.0, 3.0), 0.2  # the spacing is in mm
_THINNING = 4  # of each slice's rows and columns, so that an epoch takes seconds
_MOST_FILES = 24


class Clips(data.Dataset[Any]):
    """A clip from anywhere in a video. It is decoded from the key frame before it."""

    def __init__(self, files: list[str], samples: int) -> None:
        self.files, self.samples = files, samples

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, key: int) -> tuple[torch.Tensor, int]:
        import av

        with av.open(self.files[key % len(self.files)]) as video:
            stream: Any = video.streams.video[0]
            stream.thread_count = 1
            length = (_FRAMES + 1) * _FRAME_STEP / stream.average_rate
            start = random.uniform(0, max((video.duration or 0) / av.time_base - length, 0))
            video.seek(int(start / stream.time_base), stream=stream)
            later = (frame for frame in video.decode(stream) if (frame.time or 0) >= start)
            frames = [
                frame.to_ndarray(width=_FRAME_SIDE, height=_FRAME_SIDE, format="rgb24")
                for number, frame in zip(range(_FRAMES * _FRAME_STEP), later, strict=False)
                if number % _FRAME_STEP == 0
            ]
        frames += frames[-1:] * (_FRAMES - len(frames))
        return torch.from_numpy(np.stack(frames)).permute(3, 0, 1, 2) / 255, key


class Patches(data.Dataset[Any]):
    """As MONAI's usual recipe: load a scan, resample it to a common spacing, cut out a patch, and
    now and then warp that."""

    def __init__(self, files: list[str], samples: int) -> None:
        self.files, self.samples = files, samples

    def __len__(self) -> int:
        return self.samples

    def __getitem__(self, key: int) -> tuple[torch.Tensor, int]:
        import nibabel

        scan = nibabel.load(self.files[key % len(self.files)])
        volume = torch.from_numpy(scan.get_fdata(dtype=np.float32))[None, None]
        sides = zip(scan.shape, scan.header.get_zooms(), _SPACING, strict=True)
        size = [max(round(side * own / common), _PATCH) for side, own, common in sides]
        volume = functional.interpolate(volume, size, mode="trilinear")
        z, y, x = (random.randint(0, side - _PATCH) for side in size)
        patch = volume[..., z : z + _PATCH, y : y + _PATCH, x : x + _PATCH]
        if random.random() < _WARPED_SHARE:
            matrix = torch.eye(3, 4)[None] + 0.1 * torch.randn(1, 3, 4)
            grid = functional.affine_grid(matrix, list(patch.shape), align_corners=False)
            patch = functional.grid_sample(patch, grid, align_corners=False)
        return patch[0].clamp(-80, 300).div(300).contiguous(), key


def _some_files(folder: Path, *extensions: str) -> list[str]:
    if not (paths := find_files(str(folder), extensions)):
        raise BenchError(f"{folder} holds no file that ends in {' or '.join(extensions)}")
    return paths[:: -(-len(paths) // _MOST_FILES)]


def _make_up_video(path: Path, frames: int) -> str:
    import av

    rng = np.random.default_rng(frames)
    scene = rng.integers(0, 256, (60, 80, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(path, "w") as video:
        stream: Any = video.add_stream("mpeg4", 25, {"g": "250"})
        stream.height, stream.width = scene.shape[:2]
        for number in range(frames):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, number, 1), "rgb24")))
        video.mux(stream.encode())
    return str(path)


def videos(folder: Path | None, scratch: Path) -> list[str]:
    if folder is not None:
        return _some_files(folder, ".mp4", ".mkv", ".avi", ".webm")
    return [_make_up_video(scratch / f"{frames}.mp4", frames) for frames in (30, 40, 60, 240)]


def _masks(folder: Path | None) -> Iterator[tuple[Any, list[float]]]:
    import nibabel

    if folder is None:
        for depth in (40, 60, 90, 120, 500):
            yield np.zeros((depth, 128, 128), np.uint8), [300 / depth, 3, 3]
        return
    for path in _some_files(folder, ".nii", ".nii.gz"):
        mask = nibabel.load(path)
        spacing = np.multiply(mask.header.get_zooms(), (1, _THINNING, _THINNING))
        yield np.asanyarray(mask.dataobj)[:, ::_THINNING, ::_THINNING], list(spacing)


def scans(folder: Path | None, scratch: Path) -> list[str]:
    """With the masks' sizes and spacings, and made-up intensities."""
    import nibabel

    rng, paths = np.random.default_rng(0), list[str]()
    for mask, spacing in _masks(folder):
        values = rng.integers(0, 32, mask.shape, np.int16) + 100 * mask.astype(np.int16)
        paths.append(str(scratch / f"scan-{len(paths)}.nii.gz"))
        nibabel.save(nibabel.Nifti1Image(values, np.diag([*spacing, 1])), paths[-1])
    return paths

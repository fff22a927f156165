"""3D U-Net's recipe: patches of 128 voxels a side, 40% of them on the foreground, with flips,
brightness and noise. As in MLPerf, the volumes are first made smaller and saved as .npy."""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data

from headrace._formats.folders import find_files
from headrace.datasets import Volumes
from headrace.ops import VolumePipeline

from ..loaders import BenchError

BATCH_SIZE = 3
COLLATE = None
SAMPLES = 168

_SIDE = 128
_VOLUMES = 8
_PIPELINE = VolumePipeline(_SIDE, foreground=0.4, flip=1 / 3, brightness=0.1, noise=0.1)


class _TorchDataset(data.Dataset[Any]):
    """It maps the files, and like nnU-Net knows some voxels of each class beforehand."""

    def __init__(self, files: list[tuple[Path, Path]], side: int) -> None:
        self.files, self.side = files, side
        self.foreground = []
        for _, path in files:
            mask = np.load(path)
            classes = [np.argwhere(mask == label) for label in range(1, mask.max() + 1)]
            self.foreground.append([at[:: len(at) // 1000 + 1].copy() for at in classes if len(at)])

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, key: int) -> tuple[torch.Tensor, torch.Tensor, int]:
        volumes = [np.load(path, mmap_mode="r") for path in self.files[key % len(self.files)]]
        classes = self.foreground[key % len(self.files)]
        room = np.array(volumes[0].shape) - self.side
        if classes and random.random() < _PIPELINE.foreground:
            starts = np.clip(random.choice(random.choice(classes)) - self.side // 2, 0, room)
        else:
            starts = np.random.randint(room + 1)
        box = tuple(slice(start, start + self.side) for start in starts)
        axes = tuple(axis for axis in range(3) if random.random() < _PIPELINE.flip)
        image, mask = (torch.from_numpy(np.flip(v[box], axes).copy()) for v in volumes)
        if random.random() < _PIPELINE.brightness:
            image *= random.uniform(*_PIPELINE.brightness_range)
        if random.random() < _PIPELINE.noise:
            image.add_(torch.randn_like(image), alpha=random.uniform(0, _PIPELINE.noise_std))
        return image[None], mask[None], key


def _made_up_masks() -> Iterator[Any]:
    for depth in range(130, 290, 160 // _VOLUMES):
        z, y, x = np.ogrid[:depth, :256, :256]
        distance = np.sqrt((z - depth / 2) ** 2 + (y - 150) ** 2 + (x - 90) ** 2, dtype=np.float32)
        yield (distance < 30).astype(np.uint8) + (distance < 12)


def _real_masks(folder: Path) -> Iterator[Any]:
    import nibabel

    paths = find_files(str(folder), (".nii", ".nii.gz"))
    if not paths:
        raise BenchError(f"{folder} holds no NIfTI masks")
    for path in paths[:: -(-len(paths) // _VOLUMES)]:
        mask = np.asanyarray(nibabel.load(path).dataobj)
        mask = mask[tuple(slice(None, None, side // 320 + 1) for side in mask.shape)]
        mask = np.pad(mask, [(0, max(_SIDE - side, 0)) for side in mask.shape])
        yield np.ascontiguousarray(mask, np.uint8)


def datasets(folder: Path | None, scratch: Path, side: int = _SIDE) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    files = []
    for index, mask in enumerate(_made_up_masks() if folder is None else _real_masks(folder)):
        files.append((scratch / f"{index}_x.npy", scratch / f"{index}_y.npy"))
        np.save(files[-1][0], rng.standard_normal(mask.shape, np.float32) + mask)
        np.save(files[-1][1], mask)
    images, masks = zip(*(files[key % len(files)] for key in range(SAMPLES)), strict=True)
    return _TorchDataset(files, side), Volumes(images, masks, replace(_PIPELINE, crop=side))

"""Made-up images, and the comparison of the native path with torchvision."""

import numpy as np
import torch
from PIL import Image
from support import assert_same
from torchvision import datasets
from torchvision import transforms as tv

from headrace import DataLoader


def noise(width, height, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    return Image.fromarray(pixels)


def folder_of(root, steps, **options):
    return datasets.ImageFolder(root, tv.Compose(steps), **options)


def load(dataset, **options):
    torch.manual_seed(0)
    loader = DataLoader(dataset, **{"num_workers": 2, **options})
    return list(loader), loader.stats().native_samples


def compare_with_python(dataset, native=True, **options):
    """Returns how many samples C made. With the same seed, even the random crops are the same."""
    batches, made_in_c = load(dataset, native=native, **options)
    assert_same(batches, load(dataset, native=False, **options)[0])
    return made_in_c

"""The ImageNet recipe, on the user's photos or on made-up ones."""

import os
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .loaders import BenchError, MissingError

BATCH_SIZE = 32
WORKERS = 2
MOST_PHOTOS = 1000
SIDE = 224
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def require_torchvision() -> None:
    try:
        import torchvision  # noqa: F401
    except ImportError:
        raise MissingError("it needs torchvision: pip install torchvision") from None


def find_photos(folder: Path) -> list[str]:
    """The images at any depth below the folder, or a fixed choice of them if there are many."""
    from torchvision.datasets.folder import IMG_EXTENSIONS

    if not folder.is_dir():
        raise BenchError(f"{folder} is not a folder")
    paths = sorted(
        os.path.join(parent, name)
        for parent, _, names in os.walk(folder.resolve(), followlinks=True)
        for name in names
        # macOS leaves a "._" file of metadata beside each file that it copies.
        if name.lower().endswith(IMG_EXTENSIONS) and not name.startswith("._")
    )
    if not paths:
        raise BenchError(f"{folder} holds no images ({', '.join(IMG_EXTENSIONS)})")
    return sorted(random.Random(0).sample(paths, min(len(paths), MOST_PHOTOS)))


def make_photos(folder: Path, count: int = 384) -> list[str]:
    """JPEGs of about ImageNet's sizes, with detail at every scale as in a photograph."""
    from PIL import Image

    rng = np.random.default_rng(0)
    for index in range(count):
        size = [(500, 375), (375, 500), (500, 333), (640, 480)][index % 4]
        pixels = np.full((size[1], size[0], 3), 128.0) + rng.normal(0, 5, (size[1], size[0], 1))
        for cell, strength in ((96, 0.6), (16, 0.25), (4, 0.12)):
            shape = (size[1] // cell + 2, size[0] // cell + 2, 3)
            coarse = Image.fromarray(rng.integers(0, 256, shape, dtype=np.uint8))
            pixels += (np.asarray(coarse.resize(size, Image.Resampling.BICUBIC)) - 128.0) * strength
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        image.save(folder / f"{index:04}.jpg", quality=92, subsampling=2 if index % 5 == 0 else 0)
    return find_photos(folder)


def _python_step(image: Any) -> Any:
    return image.point([*range(255, -1, -1)] * 3)


def _transform(variant: str, side: int) -> Any:
    from torchvision import transforms

    extra = {
        "plain": [],
        "RandAugment": [transforms.RandAugment()],
        "a Python step": [_python_step],
    }
    geometry = [transforms.RandomResizedCrop(side), transforms.RandomHorizontalFlip()]
    return transforms.Compose(
        [*geometry, *extra[variant], transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)]
    )


def imagenet_recipe(paths: list[str], variant: str = "plain", side: int = SIDE) -> Any:
    """A stock ImageFolder whose labels are its keys, so that a run can check what it received."""
    from torchvision import datasets

    recipe = _transform(variant, side)
    with tempfile.TemporaryDirectory() as root:
        Path(root, "photos").mkdir()
        dataset = datasets.ImageFolder(root, recipe, allow_empty=True)
    dataset.samples = [(path, key) for key, path in enumerate(paths)]
    return dataset


def check_photos(paths: list[str]) -> None:
    """Names a bad file before any loader trips over it, and brings the rest into the page cache."""
    from torchvision.datasets.folder import pil_loader

    for path in paths:
        try:
            pil_loader(path)
        except Exception as error:
            raise BenchError(f"{path} cannot be read: {error}") from None

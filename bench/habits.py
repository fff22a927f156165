"""Datasets as people write them. Each function takes photos and a folder of its own, and gives a
dataset whose last field is its key, with the loader's arguments."""

import io
import os
import random
import sqlite3
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils import data

from .photos import DEVIATION, MEAN, SIDE, imagenet_recipe

Habit = tuple[Any, dict[str, Any]]

_SHARDS = 10


class _Own(data.Dataset[Any]):
    def __init__(self, sources: list[Any], load: Callable[[Any], Any]) -> None:
        self.sources, self.load = sources, load

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, key: int) -> Any:
        return self.load(self.sources[key]), key


def _recipe() -> Any:
    return imagenet_recipe([]).transform


def own_class(paths: list[str], folder: Path) -> Habit:
    transform = _recipe()
    return _Own(paths, lambda path: transform(Image.open(path).convert("RGB"))), {}


def hugging_face(paths: list[str], folder: Path) -> Habit:
    import datasets

    def augment(rows: Any) -> Any:
        return {"x": [transform(one.convert("RGB")) for one in rows["image"]], "key": rows["key"]}

    def collate(rows: Any) -> Any:
        return torch.stack([row["x"] for row in rows]), torch.tensor([row["key"] for row in rows])

    datasets.disable_progress_bars()
    images = [{"bytes": Path(path).read_bytes(), "path": None} for path in paths]
    table = datasets.Dataset.from_dict({"image": images, "key": range(len(paths))})
    table, transform = table.cast_column("image", datasets.Image()), _recipe()
    return table.with_transform(augment), {"collate_fn": collate}


def web_dataset(paths: list[str], folder: Path) -> Habit:
    import webdataset

    names = [str(folder / f"{shard}.tar") for shard in range(_SHARDS)]
    for shard, name in enumerate(names):
        with tarfile.open(name, "w") as archive:
            for key in range(shard, len(paths), _SHARDS):
                for kind, content in (("jpg", Path(paths[key]).read_bytes()), ("cls", b"%d" % key)):
                    member = tarfile.TarInfo(f"{key:06}.{kind}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    stream = webdataset.WebDataset(names, shardshuffle=_SHARDS).shuffle(50).decode("pil")
    return stream.to_tuple("jpg", "cls").map_tuple(_recipe(), int), {"shuffle": None}


def timm_recipe(paths: list[str], folder: Path) -> Habit:
    from timm.data import ImageDataset, create_transform  # type: ignore[attr-defined]

    for key, path in enumerate(paths):
        (folder / f"{key:06}").mkdir()
        (folder / f"{key:06}" / "photo.jpg").symlink_to(path)
    options: Any = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    transform = create_transform(SIDE, is_training=True, interpolation="bicubic", **options)
    return ImageDataset(str(folder), transform=transform), {}  # type: ignore[no-untyped-call]


def multi_crop(paths: list[str], folder: Path) -> Habit:
    from torchvision import transforms

    def view(side: int, scale: tuple[float, float], blurs: float) -> Any:
        def blur(image: Any) -> Any:
            if random.random() >= blurs:
                return image
            return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))

        return transforms.Compose(
            [
                transforms.RandomResizedCrop(side, scale, interpolation=Image.Resampling.BICUBIC),
                transforms.RandomHorizontalFlip(),
                transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                transforms.RandomGrayscale(0.2),
                blur,
                *_recipe().transforms[-2:],
            ]
        )

    views = [view(SIDE, (0.4, 1), 1), view(SIDE, (0.4, 1), 0.1), *[view(96, (0.05, 0.4), 0.5)] * 6]
    dataset = imagenet_recipe(paths)
    dataset.transform = lambda image: [one(image) for one in views]
    return dataset, {}


def tensor_v2(paths: list[str], folder: Path) -> Habit:
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    geometry = v2.RandomResizedCrop(SIDE, antialias=True), v2.RandomHorizontalFlip()
    ending = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, DEVIATION)
    transform = v2.Compose([*geometry, *ending])
    return _Own(paths, lambda path: transform(decode_image(path, mode="RGB"))), {}


def opencv(paths: list[str], folder: Path) -> Habit:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2
    from albumentations.pytorch import ToTensorV2

    def load(path: str) -> Any:
        pixels: Any = cv2.imread(path)
        return transform(image=cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))["image"]

    cv2.setNumThreads(0)
    geometry = albumentations.RandomResizedCrop((SIDE, SIDE)), albumentations.HorizontalFlip()
    transform = albumentations.Compose([*geometry, albumentations.Normalize(), ToTensorV2()])
    return _Own(paths, load), {}


def database(paths: list[str], folder: Path) -> Habit:
    with sqlite3.connect(folder / "photos") as writer:
        writer.execute("create table photos (file blob)")
        writer.executemany("insert into photos values (?)", ([Path(p).read_bytes()] for p in paths))
    writer.close()
    readers: dict[int, sqlite3.Connection] = {}
    transform = _recipe()

    def load(row: int) -> Any:
        if os.getpid() not in readers:
            readers[os.getpid()] = sqlite3.connect(folder / "photos")
        found = readers[os.getpid()].execute("select file from photos where rowid = ?", [row])
        return transform(Image.open(io.BytesIO(found.fetchone()[0])).convert("RGB"))

    return _Own(list(range(1, len(paths) + 1)), load), {}


def exif_handling(paths: list[str], folder: Path) -> Habit:
    from torchvision import transforms

    geometry = transforms.Resize(256), transforms.CenterCrop(SIDE)
    transform = transforms.Compose([*geometry, *_recipe().transforms[-2:]])

    def load(path: str) -> Any:
        with Image.open(path) as image:
            return transform(ImageOps.exif_transpose(image).convert("RGB"))

    return _Own(paths, load), {}


def folder_subclass(paths: list[str], folder: Path) -> Habit:
    dataset = imagenet_recipe(paths)

    def with_path(self: Any, key: int) -> Any:
        image, label = stock.__getitem__(self, key)
        return image, self.samples[key][0], label

    stock = type(dataset)
    dataset.__class__ = type("WithPaths", (stock,), {"__getitem__": with_path})
    return dataset, {}


def by_hand(paths: list[str], folder: Path) -> Habit:
    def load(path: str) -> Any:
        image = Image.open(path).convert("RGB")
        side = int(min(image.size) * random.uniform(0.6, 1))
        left, top = (random.randint(0, whole - side) for whole in image.size)
        image = image.crop((left, top, left + side, top + side))
        image = image.resize((SIDE, SIDE), Image.Resampling.LANCZOS)
        image = ImageOps.mirror(image) if random.random() < 0.5 else image
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).float() / 255

    return _Own(paths, load), {}


def with_a_mask(paths: list[str], folder: Path) -> Habit:
    from torchvision import transforms
    from torchvision.transforms import functional

    for key, path in enumerate(paths):
        with Image.open(path) as image:
            coarse = image.convert("L").reduce(32).point(lambda level: level // 64)
            coarse.resize(image.size, Image.Resampling.NEAREST).save(folder / f"{key}.png")

    def load(key: int) -> Any:
        image, mask = Image.open(paths[key]).convert("RGB"), Image.open(folder / f"{key}.png")
        box = transforms.RandomResizedCrop.get_params(image, (0.5, 1), (0.75, 1.33))
        image = functional.resized_crop(image, *box, (SIDE, SIDE))
        mask = functional.resized_crop(mask, *box, (SIDE, SIDE), Image.Resampling.NEAREST)
        floats = functional.normalize(functional.to_tensor(image), MEAN, DEVIATION)
        return floats, torch.from_numpy(np.array(mask))

    return _Own(list(range(len(paths))), load), {}


def thumbnails(paths: list[str], folder: Path) -> Habit:
    """Nothing here can be deferred, and each sample is cheap enough for the hooks to show."""
    from torchvision import transforms

    small = [np.array(Image.open(path).convert("RGB").resize((32, 32))) for path in paths]
    steps = transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()
    transform = transforms.Compose([*steps, transforms.PILToTensor()])
    return _Own(small * 8, lambda pixels: transform(Image.fromarray(pixels))), {}

"""Recognises datasets whose images C can load: wholly, on its threads, or in part, within a worker
process that then runs the rest in Python."""

import bisect
import operator
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data

from headrace import _core
from headrace._recipe import PIXELS, Prefix, Recipe, split, split_ending
from headrace._steps import NotNativeError, stock_name


def _check_folder(dataset: Any) -> None:
    if stock_name(dataset, "torchvision.datasets.folder") not in ("ImageFolder", "DatasetFolder"):
        raise NotNativeError(f"{type(dataset).__qualname__} is not torchvision's own ImageFolder")
    folder = sys.modules["torchvision.datasets.folder"]
    if (
        dataset.loader not in (folder.default_loader, folder.pil_loader)
        or {dataset.loader.__module__, folder.pil_loader.__module__} != {folder.__name__}
        or sys.modules["torchvision"].get_image_backend() != "PIL"
    ):
        raise NotNativeError("the dataset has a loader of its own")


def _parts(dataset: Any) -> list[Any] | None:
    name = stock_name(dataset, "torch.utils.data")
    return (
        [dataset.dataset]
        if name == "Subset"
        else dataset.datasets
        if name == "ConcatDataset"
        else None
    )


def _folders(dataset: Any) -> Iterator[Any]:
    parts = _parts(dataset)
    if parts is None:
        _check_folder(dataset)
        yield dataset
    for part in parts or ():
        yield from _folders(part)


def _samples(dataset: Any) -> list[Any]:
    if isinstance(dataset, data.Subset):
        samples = _samples(dataset.dataset)
        indices: Any = dataset.indices
        return [
            samples[index]
            for index in (indices.tolist() if hasattr(indices, "tolist") else indices)
        ]
    if isinstance(dataset, data.ConcatDataset):
        parts = [_samples(part) for part in dataset.datasets]
        if dataset.cumsum(parts) != dataset.cumulative_sizes:
            raise ValueError("a part has changed its length")
        return [sample for part in parts for sample in part]
    if type(dataset.samples) is not list:
        raise TypeError("they are not a list")
    return dataset.samples


@dataclass(frozen=True)
class ImageJob:
    dataset: Any
    prefixes: tuple[Prefix, ...]  # one for each folder
    python_reason: str  # why any step stays in Python
    process_reason: str  # why threads cannot make the samples

    @property
    def step_names(self) -> tuple[str, ...]:
        return max((prefix.names for prefix in self.prefixes), key=len)

    def fingerprint(self) -> tuple[list[Recipe], str, list[Any] | None]:
        try:
            samples = list(_samples(self.dataset))
        except (TypeError, ValueError, IndexError):
            samples = None
        return [prefix.recipe for prefix in self.prefixes], self.process_reason, samples

    def open(self) -> _core.ImageSource:
        try:
            return _core.ImageSource(_samples(self.dataset), self.prefixes[0].recipe)
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            raise NotNativeError(f"the samples are not paths with int labels ({error})") from None


def recognise(dataset: Any, stock_collation: bool) -> ImageJob:
    """Raises NotNativeError unless C can do more than decode."""
    folders = list(_folders(dataset))
    prefixes = tuple(split(folder.transform) for folder in folders)
    reason = next((prefix.reason for prefix in prefixes if prefix.reason), "")
    if all(len(prefix.names) == 1 for prefix in prefixes):
        raise NotNativeError(reason or "the dataset has no transform")
    if any(folder.target_transform is not None for folder in folders):
        reason = reason or "the dataset has a target_transform"
    obstacles = {
        reason: True,
        "the dataset's parts have different transforms": len({prefix.recipe for prefix in prefixes})
        > 1,
        "the samples are Pillow images": prefixes[0].recipe.output == PIXELS,
        "collate_fn gets tv_tensors": not stock_collation and any(p.is_tv_image for p in prefixes),
    }
    return ImageJob(
        dataset,
        prefixes,
        reason,
        next((text for text, holds in obstacles.items() if text and holds), ""),
    )


class _FolderLoader:
    """Stands in for a folder's __getitem__, just after torch's generator has been seeded."""

    def __init__(self, folder: Any) -> None:
        self._folder = folder
        self._prefix = split(folder.transform)
        self._pipeline = _core.ImagePipeline(self._prefix.recipe)
        self._middle, ending = split_ending(self._prefix.rest)
        self._ending = ending and _core.ImagePipeline(ending.recipe)

    def _end(self, image: Any) -> Any:
        is_rgb = isinstance(image, sys.modules["PIL.Image"].Image) and image.mode == "RGB"
        if self._ending and is_rgb and all(image.size):
            return self._ending.finish(image.tobytes(), image.size)
        for transform in self._prefix.rest[len(self._middle) :]:
            image = transform(image)
        return image

    def _as_expected(self, tensor: torch.Tensor) -> Any:
        if self._prefix.recipe.output == PIXELS:
            return sys.modules["PIL.Image"].fromarray(tensor.squeeze(2).numpy())
        if self._prefix.is_tv_image:
            return sys.modules["torchvision.tv_tensors"].Image(tensor)
        return tensor

    def __call__(self, key: Any) -> Any:
        folder = self._folder
        path, target = folder.samples[key]
        is_path = isinstance(path, str | bytes | os.PathLike)
        made = self._pipeline.run(os.fsencode(path), torch.initial_seed()) if is_path else None
        if made is None:
            return folder[key]
        # The rest draws the numbers that it would have drawn after the prefix.
        torch.rand(made[1], dtype=torch.float32, device="cpu")
        image = self._as_expected(made[0])
        for transform in self._middle:
            image = transform(image)
        image = self._end(image)
        return image, target if folder.target_transform is None else folder.target_transform(target)


def with_native_prefix(dataset: Any) -> Callable[[Any], Any]:
    """What gives dataset[key] in a worker process. It falls back on the dataset itself."""
    parts = _parts(dataset)
    if parts is None:
        try:
            _check_folder(dataset)
        except NotNativeError:
            return lambda key: dataset[key]
        return _FolderLoader(dataset)
    loaders = [with_native_prefix(part) for part in parts]

    def load(key: Any) -> Any:
        if type(key) is not int or not 0 <= key < len(dataset):
            return dataset[key]
        if isinstance(dataset, data.Subset):
            return loaders[0](operator.index(dataset.indices[key]))
        part = bisect.bisect_right(dataset.cumulative_sizes, key)
        return loaders[part](key - (dataset.cumulative_sizes[part - 1] if part else 0))

    return load

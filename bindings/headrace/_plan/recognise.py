"""Recognises datasets whose samples C can make: wholly, on its threads, or in part, within a worker
process that then runs the rest in Python."""

import bisect
import operator
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch.utils import data

from headrace import _core
from headrace._base.decision import Decision
from headrace._compat.pillow import changed_functions
from headrace._datasets.detection import CocoDetection
from headrace._datasets.sources import FileList, Folder, Shards, Volumes
from headrace._formats import catalog
from headrace._formats.place import place_of
from headrace._ops.images import ImagePipeline
from headrace._ops.routine import COMPLETE, Pipeline, Work
from headrace._ops.speech import SpeechPipeline
from headrace._ops.steps import NotNativeError, stock_name
from headrace._ops.volumes import VolumePipeline
from headrace._plan.decisions import Native

_OWN_DATASETS = (CocoDetection, FileList, Folder, Shards, Volumes)
_OWN_PIPELINES = (ImagePipeline, SpeechPipeline, VolumePipeline)


def _unknown(dataset: Any) -> NotNativeError:
    name = type(dataset).__qualname__
    for attribute, value in getattr(dataset, "__dict__", {}).items():
        if isinstance(value, Pipeline):
            return NotNativeError(f"{name} is Python, though its {attribute} runs {value._work()}")
    return NotNativeError(f"{name} is neither of headrace.datasets nor torchvision's ImageFolder")


def _folder_pipeline(dataset: Any) -> ImagePipeline:
    """What a stock folder's loader and transform do together."""
    if stock_name(dataset, "torchvision.datasets.folder") not in ("ImageFolder", "DatasetFolder"):
        raise _unknown(dataset)
    if type(dataset.loader) is ImagePipeline:
        return dataset.loader._followed_by(dataset.transform)
    folder = sys.modules["torchvision.datasets.folder"]
    if (
        dataset.loader not in (folder.default_loader, folder.pil_loader)
        or {dataset.loader.__module__, folder.pil_loader.__module__} != {folder.__name__}
        or sys.modules["torchvision"].get_image_backend() != "PIL"
    ):
        raise NotNativeError("the dataset has a loader of its own")
    return ImagePipeline()._followed_by(dataset.transform)


def _work_of(dataset: Any) -> Work:
    if type(dataset) in _OWN_DATASETS:
        if type(dataset._pipeline()) not in _OWN_PIPELINES:
            raise NotNativeError("the dataset's pipeline is a subclass")
        work: Work = dataset._work()
        return work
    work = _folder_pipeline(dataset)._work()
    if dataset.target_transform is None or not work.complete.value:
        return work
    return replace(work, complete=Decision(False, "the dataset has a target_transform"))


def _parts(dataset: Any) -> list[Any] | None:
    name = stock_name(dataset, "torch.utils.data")
    return (
        [dataset.dataset]
        if name == "Subset"
        else dataset.datasets
        if name == "ConcatDataset"
        else None
    )


def _leaves(dataset: Any) -> Iterator[Any]:
    parts = _parts(dataset)
    if parts is None:
        yield dataset
    for part in parts or ():
        yield from _leaves(part)


def _catalog_of(dataset: Any) -> catalog.Catalog:
    if isinstance(dataset, data.Subset):
        return _catalog_of(dataset.dataset).take(dataset.indices)
    if isinstance(dataset, data.ConcatDataset):
        parts = [_catalog_of(part) for part in dataset.datasets]
        if dataset.cumsum(parts) != dataset.cumulative_sizes:
            raise ValueError("a part has changed its length")
        return catalog.concatenate(parts)
    if type(dataset) in _OWN_DATASETS:
        own: catalog.Catalog = dataset._current_catalog()
        return own
    if type(dataset.samples) is not list:
        raise TypeError("they are not a list")
    labels = [label for _, label in dataset.samples]
    if set(map(type, labels)) - {int}:
        key = next(key for key, label in enumerate(labels) if type(label) is not int)
        raise TypeError(f"the label of sample {key} is not an int")
    return catalog.of_paths([path for path, _ in dataset.samples], labels)


def _contents(dataset: Any) -> object:
    """Cheaper than the catalog, and equal only where that is."""
    parts = _parts(dataset)
    if parts is None:
        is_own = type(dataset) in _OWN_DATASETS
        return dataset._current_catalog() if is_own else list(dataset.samples)
    indices: Any = getattr(dataset, "indices", ())
    chosen = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    return chosen, [_contents(part) for part in parts]


@dataclass(frozen=True)
class NativeDataset:
    dataset: Any
    works: tuple[Work, ...]  # one for each part
    complete: Decision[bool]  # no step stays in Python
    where: Decision[Native]

    @property
    def step_names(self) -> tuple[str, ...]:
        return max((work.names for work in self.works), key=len)

    def fingerprint(self) -> object:
        try:
            contents = _contents(self.dataset)
        except TypeError:
            contents = None
        return [work.recipe for work in self.works], self.where.value, self.complete.value, contents

    def open(self) -> _core.Source:
        try:
            return _catalog_of(self.dataset).open(self.works[0].routine)
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            raise NotNativeError(f"the samples are not paths with labels ({error})") from None


def recognise(dataset: Any, stacks_images: bool) -> NativeDataset:
    """Raises NotNativeError unless C can do more than Pillow's decoder would."""
    leaves = list(_leaves(dataset))
    works = tuple(map(_work_of, leaves))
    is_pillows = any(type(leaf) not in _OWN_DATASETS for leaf in leaves)
    if is_pillows and (changed := changed_functions()):
        raise NotNativeError(f"{changed[0]} has been replaced")
    complete = next((work.complete for work in works if not work.complete.value), COMPLETE)
    chosen = any(
        type(leaf) in _OWN_DATASETS or isinstance(leaf.loader, Pipeline) for leaf in leaves
    )
    if not chosen and all(len(work.names) == 1 for work in works):
        raise NotNativeError("the dataset has no transform" if complete.value else complete.why)
    where = Decision(Native.THREADS)
    if not complete.value:
        where = Decision(Native.PROCESSES, complete.why)
    elif any(work.recipe != works[0].recipe for work in works):
        where = Decision(Native.PROCESSES, "the dataset's parts have different transforms")
    elif works[0].gives_pillow:
        where = Decision(Native.PROCESSES, "the samples are Pillow images")
    elif not stacks_images and any(work.gives_tv_image for work in works):
        where = Decision(Native.PROCESSES, "collate_fn gets tv_tensors")
    return NativeDataset(dataset, works, complete, where)


def _folder_loader(folder: Any) -> Callable[[Any], Any]:
    pipeline = _folder_pipeline(folder)

    def load(key: Any) -> Any:
        path, target = folder.samples[key]
        is_path = isinstance(path, str | bytes | os.PathLike)
        compiled = pipeline._compile()
        image = compiled.start(place_of(os.fsdecode(path))) if is_path else None
        if image is None:
            return folder[key]
        image = compiled.finish(image)
        return image, target if folder.target_transform is None else folder.target_transform(target)

    return load


def with_native_prefix(dataset: Any) -> Callable[[Any], Any]:
    """What gives dataset[key] in a worker process. It falls back on the dataset itself."""
    parts = _parts(dataset)
    if parts is None:
        try:
            return _folder_loader(dataset)
        except NotNativeError:
            return lambda key: dataset[key]
    loaders = [with_native_prefix(part) for part in parts]

    def load(key: Any) -> Any:
        if type(key) is not int or not 0 <= key < len(dataset):
            return dataset[key]
        if isinstance(dataset, data.Subset):
            return loaders[0](operator.index(dataset.indices[key]))
        part = bisect.bisect_right(dataset.cumulative_sizes, key)
        return loaders[part](key - (dataset.cumulative_sizes[part - 1] if part else 0))

    return load

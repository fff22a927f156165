"""headrace.datasets.CocoDetection."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import torch

from headrace._base.arguments import expand
from headrace._core import LabelKind
from headrace._datasets.sources import Catalogued
from headrace._formats import catalog, coco
from headrace._formats.folders import Root, check_root, root_of
from headrace._formats.place import FilePath, Place
from headrace._ops import steps
from headrace._ops.images import Compiled, ImagePipeline
from headrace._ops.routine import DeclinedError, Work, run, run_or_raise
from headrace._remote import urls
from headrace._remote.requests import Access


def _as_tv_tensors(target: dict[str, Any], image: Any) -> dict[str, Any]:
    from torchvision import tv_tensors

    size = tuple(image.shape[-2:]) if isinstance(image, torch.Tensor) else image.size[::-1]
    target["boxes"] = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size)
    if "masks" in target:
        target["masks"] = tv_tensors.Mask(target["masks"])
    return target


def _plain(value: Any) -> Any:
    module = sys.modules.get("torchvision.tv_tensors")
    return (
        value.as_subclass(torch.Tensor) if module and isinstance(value, module.TVTensor) else value
    )


def _apply(transform: Any, image: Any, target: Any) -> tuple[Any, Any]:
    sanitises = steps.name_of(transform) == "SanitizeBoundingBoxes"
    if not (sanitises and transform.labels_getter == "default" and "iscrowd" in target):
        image, target = transform(image, target)
        return image, target
    # It drops objects from "labels" alone, so the other field rides along there.
    both = torch.stack([target["labels"], target["iscrowd"]], 1)
    image, target = transform(image, {**target, "labels": both})
    target["labels"], target["iscrowd"] = target["labels"].t().contiguous()
    return image, target


def _in_python(image: Any, target: dict[str, Any], transforms: tuple[Any, ...]) -> tuple[Any, Any]:
    if transforms:
        target = _as_tv_tensors(target, image)
    for transform in transforms:
        image, target = _apply(transform, image, target)
    if isinstance(target, dict):
        target = {name: _plain(value) for name, value in target.items()}
    return _plain(image), target


def usual_root(annotations: str) -> str:
    """As COCO lays them out, annotations/instances_val2017.json is for the folder val2017."""
    folder, name = root_of(annotations, None).rstrip("/"), os.path.basename(urls.shown(annotations))
    usual = os.path.join(os.path.dirname(folder), os.path.splitext(name)[0].rpartition("_")[2])
    is_there = folder.endswith("/annotations") if urls.is_url(folder) else os.path.isdir(usual)
    return usual if "_" in name and is_there else folder or "/"


class CocoDetection(Catalogued):
    """Images and their objects, from COCO's JSON, in the order of the images' ids.

    A sample is (image, target). The target has "image_id"; "original_size", as height and width;
    and for each object "boxes" as x0, y0, x1, y1, "labels" as category ids, "iscrowd" and "masks".

    Args:
        root: The folder of the images.
        transform: A transform of torchvision's v2, an ImagePipeline of one, or any callable that
            takes and returns an image and a target.
        masks: Whether to make the objects' masks.
        crowds: Whether to keep the annotations of crowds.
        storage_options: As for Folder.
    """

    def __init__(
        self,
        root: FilePath,
        annotations: FilePath,
        transform: Any = None,
        *,
        masks: bool = False,
        crowds: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(transform)
        self._masks = bool(masks)
        self._compile()
        file = expand(annotations)
        folder, access = root_of(file, root), Access(storage_options, file, root)
        found = coco.Annotations(file, access, self._masks, crowds).read()
        self.categories, self._flat_boxes = found.categories, found.flat_boxes
        keys = sorted(found.scenes, key=lambda key: (isinstance(key, str), key))
        paths = Root(folder).as_on_disk([found.scenes[key].file for key in keys])
        files = catalog.of_paths(paths, folder=folder)
        check_root(files, f"{found.name}, image {keys[0]}", folder, access)
        self._use(access, files)
        details = (
            [found.scenes.pop(key).pack(key) for key in keys[start : start + 1000]]
            for start in range(0, len(keys), 1000)
        )
        self._catalog = catalog.with_details(files, details, LabelKind.NONE)

    def _pipeline(self) -> ImagePipeline:
        pipeline = super()._pipeline()
        if not isinstance(pipeline, ImagePipeline) or pipeline._reduce:
            raise TypeError("detection takes a transform, or an ImagePipeline without reduce")
        return pipeline

    def _compile(self) -> Compiled:
        return self._pipeline()._compile(self._masks)

    def _work(self) -> Work:
        return self._compile().work

    def __getitem__(self, key: int) -> tuple[Any, Any]:
        place, detail = self._get(key)
        compiled = self._compile()
        try:
            image, target = run(compiled.work.routine, place, detail)
        except DeclinedError as error:
            if error.is_final:
                raise error.explained(place) from None
        else:
            return _in_python(compiled.as_expected(image), target, compiled.prefix.rest)
        (target,) = run_or_raise(compiled.work.routine, Place(place.name), detail)
        image = self._pipeline()._open_with_pillow(place)
        height, width = target["original_size"].tolist()
        if image.size != (width, height):
            raise ValueError(
                f"{place.name} has {image.width} x {image.height} pixels, and its annotations say "
                f"{width} x {height}"
                + "; they may follow its EXIF rotation"
                * (image.size == (height, width))
            )
        return _in_python(image, target, tuple(steps.flatten(self._pipeline().transform)))

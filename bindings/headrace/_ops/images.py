"""headrace.ops.ImagePipeline."""

from __future__ import annotations

import copy
import io
import operator
import os
import sys
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError

from headrace import _core
from headrace._base.decision import Decision
from headrace._core import WHOLE_FILE, Output
from headrace._formats.place import FilePath, Place, place_of
from headrace._ops.recipe import Prefix, split, split_ending
from headrace._ops.routine import DeclinedError, Pipeline, Store, Work, run
from headrace._ops.steps import called_functions

_LARGEST_CACHE = 2**44


def _attributes(transform: Any) -> list[Any]:
    """Enough of a copy to tell whether a stock transform has been changed since."""
    if not type(transform).__module__.startswith("torchvision."):
        return [transform]
    found = [
        value.copy()
        if isinstance(value, list | dict)
        else value.tolist()
        if isinstance(value, torch.Tensor | np.ndarray)
        else value
        for value in getattr(transform, "__dict__", {}).values()
    ]
    return [transform, found, *map(_attributes, getattr(transform, "transforms", ()))]


def _settings(transforms: tuple[Any, ...]) -> list[Any]:
    shared = Image.MAX_IMAGE_PIXELS, torch.get_default_dtype(), called_functions()
    return [shared, *map(_attributes, transforms)]


def to_floats(image: Any, recipe: _core.ImageRecipe) -> Any:
    return _core.render(image.tobytes(), image.size, [], recipe.mean, recipe.deviation)


class Compiled:
    """A pipeline's transform as it was at one moment. `masks` is None, except for detection."""

    def __init__(self, pipeline: ImagePipeline, masks: bool | None) -> None:
        transforms = pipeline._transforms()
        self._settings = _settings(transforms), masks
        self.prefix: Prefix = split(*transforms, with_boxes=masks is not None)
        recipe = self.prefix.recipe._replace(upright=pipeline._exif, reduce=pipeline._reduce)
        self.work = Work(
            _core.image_routine(recipe, pipeline._store.file, masks),
            (recipe, masks, pipeline._store.size and pipeline._store),
            self.prefix.names,
            Decision(not self.prefix.rest, self.prefix.why),
            gives_pillow=recipe.output == Output.PIXELS,
            gives_tv_image=self.prefix.is_tv_image and masks is None,
            pixel_level=max(1 / 255 / abs(deviation) for deviation in recipe.deviation),
        )
        self._middle, self._ending = split_ending(self.prefix.rest)

    def is_current(self, transforms: tuple[Any, ...], masks: bool | None) -> bool:
        try:
            return self._settings == (_settings(transforms), masks)
        except (RuntimeError, ValueError):  # an array has been replaced, and has no truth value
            return False

    def start(self, place: Place) -> torch.Tensor | None:
        """The result of the prefix; None for a file that is left to Pillow."""
        try:
            image: torch.Tensor = run(self.work.routine, place)[0]
        except DeclinedError as error:
            if error.is_final:
                raise error.explained(place) from None
            return None
        return image

    def as_expected(self, tensor: torch.Tensor) -> Any:
        """What torchvision would have after the prefix."""
        if self.prefix.recipe.output == Output.PIXELS:
            return Image.fromarray(tensor.squeeze(2).numpy())
        if self.prefix.is_tv_image:
            return sys.modules["torchvision.tv_tensors"].Image(tensor)
        return tensor

    def finish(self, tensor: torch.Tensor) -> Any:
        image = self.as_expected(tensor)
        for transform in self._middle:
            image = transform(image)
        is_rgb = isinstance(image, Image.Image) and image.mode == "RGB"
        if (
            self._ending
            and is_rgb
            and 0 < min(image.size) <= max(image.size) <= _core.MAX_IMAGE_SIDE
        ):
            return to_floats(image, self._ending.recipe)
        for transform in self.prefix.rest[len(self._middle) :]:
            image = transform(image)
        return image


class ImagePipeline(Pipeline):
    """Decodes an image and transforms it, in C as far as the transform allows.

    `pipeline(path)` gives what `transform(PIL.Image.open(path).convert("RGB"))` gives, and draws
    the same numbers from torch's generator. It also takes a file's bytes, or a Pillow image.

    Args:
        transform: A torchvision transform, or any callable on a Pillow image.
        exif: Whether to turn each photo upright, as its EXIF orientation says.
        reduce: Whether a JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, where the first step
            shrinks it that much anyway. It changes the pixels slightly.
        cache: Bytes of memory for decoded images, shared by all workers and kept between epochs.
    """

    _extensions = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

    def __init__(
        self, transform: Any = None, *, exif: bool = False, reduce: bool = False, cache: float = 0
    ) -> None:
        if isinstance(transform, Pipeline) or not (transform is None or callable(transform)):
            raise TypeError(f"transform should act on a Pillow image, but got {transform!r:.200}")
        size: Any = int(cache) if isinstance(cache, float) and cache.is_integer() else cache
        if not hasattr(size, "__index__") or (
            size and not _core.SMALLEST_STORE <= size < _LARGEST_CACHE
        ):
            raise ValueError(f"cache should be a number of bytes, such as 8 << 30; got {cache!r}")
        self.transform = transform
        self._then: Any = None
        self._exif, self._reduce = bool(exif), bool(reduce)
        self._store = Store(operator.index(size))

    def _transforms(self) -> tuple[Any, ...]:
        return self.transform, self._then

    def _followed_by(self, transform: Any) -> ImagePipeline:
        longer = copy.copy(self)
        longer._then = transform
        return longer

    def _compile(self, masks: bool | None = None) -> Compiled:
        """A transform may be changed at any time, as in progressive resizing."""
        compiled: Compiled | None = vars(self).get("_compiled")
        if compiled is None or not compiled.is_current(self._transforms(), masks):
            compiled = self._compiled = Compiled(self, masks)
        return compiled

    def _work(self) -> Work:
        return self._compile().work

    def _open_with_pillow(self, place: Place) -> Any:
        try:
            whole = place.path is not None and place.size == WHOLE_FILE
            source = os.fsdecode(place.path or b"") if whole else io.BytesIO(place.read())
            with Image.open(source) as image:
                upright = ImageOps.exif_transpose(image) if self._exif else image
                return upright.convert("RGB")
        except Exception as error:
            if isinstance(error, UnidentifiedImageError):
                error.args = (f"{place.name} is not an image in any format that Pillow knows",)
            elif len(error.args) == 1:
                error.args = (f"{place.name} cannot be read: {error}",)
            raise

    def _in_python(self, image: Any) -> Any:
        for transform in self._transforms():
            image = image if transform is None else transform(image)
        return image

    def _load(self, place: Place) -> Any:
        compiled = self._compile()
        image = compiled.start(place)
        if image is None:
            return self._in_python(self._open_with_pillow(place))
        return compiled.finish(image)

    def __call__(self, file: FilePath | bytes | Any) -> Any:
        if isinstance(file, Image.Image):
            image = ImageOps.exif_transpose(file) if self._exif else file
            return self._in_python(image.convert("RGB"))
        return self._load(place_of(file))

    def __repr__(self) -> str:
        return f"<ImagePipeline: {self._work()}>"

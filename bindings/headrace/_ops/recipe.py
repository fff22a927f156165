"""Splits an image transform into the longest prefix that C can run, and the rest."""

from dataclasses import dataclass, replace
from typing import Any

import PIL.Image
import torch

from headrace import _core
from headrace._core import ImageRecipe, Output, Passes
from headrace._ops import steps as _steps
from headrace._ops.steps import NotNativeError

_ENDINGS = ("ConvertImageDtype", "Normalize", "RandomErasing", "ToDtype", "ToImage", "ToTensor")


@dataclass(frozen=True)
class Prefix:
    recipe: ImageRecipe
    names: tuple[str, ...] = ("decode",)
    rest: tuple[Any, ...] = ()
    why: str = ""  # why the rest stays in Python
    is_tv_image: bool = False  # the result is a tv_tensors.Image
    normalised: bool = False
    erased: bool = False


def passes() -> Passes:
    """The installed Pillow's."""
    version = tuple(int(part) for part in PIL.__version__.split(".")[:2])
    if version >= (13, 0):
        return Passes.PILLOW_13
    return Passes.PILLOW_12_2 if version >= (12, 2) else Passes.ROWS_FIRST


def _scales_to_floats(transform: Any, name: str | None) -> bool:
    scales = name == "ConvertImageDtype" or (name == "ToDtype" and transform.scale)
    return bool(scales and transform.dtype is torch.float32)


def _extend_floats(prefix: Prefix, transform: Any, name: str | None) -> Prefix:
    recipe = prefix.recipe
    channels = _steps.channels_after(recipe.steps)
    if recipe.output == Output.HALVES:
        name = None
    if name in ("ConvertImageDtype", "ToDtype") and transform.dtype is torch.float16:
        return replace(prefix, recipe=recipe._replace(output=Output.HALVES))
    if name == "Normalize" and not (prefix.normalised or prefix.erased):
        mean, deviation = (_steps.per_channel(x, channels) for x in (transform.mean, transform.std))
        return replace(
            prefix, recipe=recipe._replace(mean=mean, deviation=deviation), normalised=True
        )
    if name == "RandomErasing":
        steps = (*recipe.steps, _steps.erasing(transform, channels))
        return replace(prefix, recipe=recipe._replace(steps=steps), erased=True)
    raise NotNativeError(
        f"{_steps.describe(transform)} has no native form after {prefix.names[-1]}"
    )


def _extend(prefix: Prefix, transform: Any, with_boxes: bool) -> Prefix:
    name, recipe = _steps.name_of(transform), prefix.recipe
    if name in _ENDINGS:
        _steps.check_options(transform)
    if name == "ToPureTensor":
        return replace(prefix, is_tv_image=False)
    if name == "SanitizeBoundingBoxes" and with_boxes and "ToPureTensor" not in prefix.names:
        sanitized = (*recipe.steps, _steps.sanitizing(transform))
        return replace(prefix, recipe=recipe._replace(steps=sanitized))
    if prefix.is_tv_image and name and not _steps.is_v2(transform):
        raise NotNativeError(f"{_steps.describe(transform)} is of v1, and follows ToImage")
    if recipe.output in (Output.FLOATS, Output.HALVES):
        return _extend_floats(prefix, transform, name)
    if recipe.output == Output.PIXELS and name in ("PILToTensor", "ToImage"):
        return replace(
            prefix, recipe=recipe._replace(output=Output.BYTES), is_tv_image=name == "ToImage"
        )
    if name == "ToTensor" if recipe.output == Output.PIXELS else _scales_to_floats(transform, name):
        if torch.get_default_dtype() is not torch.float32:
            raise NotNativeError("torch's default dtype is not float32")
        return replace(prefix, recipe=recipe._replace(output=Output.FLOATS))
    steps = _steps.steps_of(transform, on_tensor=recipe.output == Output.BYTES)
    if _steps.channels_after(recipe.steps) == 1 and any(len(set(step.fill)) > 1 for step in steps):
        raise NotNativeError(f"{name} fills a grey image with a colour")
    return replace(prefix, recipe=recipe._replace(steps=(*recipe.steps, *steps)))


def _check_boxes_follow(prefix: Prefix, transform: Any) -> None:
    try:
        _core.image_routine(prefix.recipe, _core.StoreFile(), False)
    except ValueError as error:
        raise NotNativeError(f"{_steps.describe(transform)} moves boxes; {error}") from None


def split(*given: Any, with_boxes: bool = False) -> Prefix:
    # A larger image goes to Pillow, which warns of it or refuses it.
    limit = int(min(PIL.Image.MAX_IMAGE_PIXELS or 2**32, 2**32))
    prefix = Prefix(
        ImageRecipe(deviation=(1, 1, 1), max_pixels=limit, passes=passes(), output=Output.PIXELS)
    )
    transforms = [part for transform in given for part in _steps.flatten(transform)]
    for part in transforms if with_boxes else ():
        if _steps.name_of(part) and not _steps.is_v2(part):
            raise ValueError(f"{_steps.describe(part)} knows no boxes; use transforms.v2")
    for index, part in enumerate(transforms):
        try:
            if not index:
                _steps.check_functions()
            longer = _extend(prefix, part, with_boxes)
            _core.image_routine(longer.recipe)
            if with_boxes:
                _check_boxes_follow(longer, part)
        except NotNativeError as error:
            return replace(prefix, rest=tuple(transforms[index:]), why=str(error))
        except (TypeError, ValueError, OverflowError) as error:
            # Python will make of such arguments what torchvision makes of them.
            why = f"{type(part).__name__} has unusual arguments ({error})"
            return replace(prefix, rest=tuple(transforms[index:]), why=why)
        prefix = replace(longer, names=(*prefix.names, type(part).__name__))
    return prefix


def split_ending(rest: tuple[Any, ...]) -> tuple[tuple[Any, ...], Prefix | None]:
    """Takes a final ToTensor, and Normalize, off the steps that stay in Python."""
    for length in (2, 1):
        if len(rest) > length and _steps.name_of(rest[-length]) == "ToTensor":
            ending = split(*rest[-length:])
            if not ending.rest and not ending.recipe.steps:
                return rest[:-length], ending
    return rest, None

"""Recognises datasets and transforms that can run in C.

Only exact types count, and only as torchvision wrote them: a subclass, a hook or a replaced method
may do anything.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from headrace import _core

# The values of hr_step_kind and hr_filter.
_RANDOM_RESIZED_CROP, _RANDOM_FLIP, _RESIZE, _RESIZE_SHORTER, _CENTER_CROP = range(5)
_FILTERS = {"bilinear": 0, "bicubic": 1}

_Triple = tuple[float, float, float]


class NotNativeError(Exception):
    """Says why the dataset stays in Python."""


class _Step(NamedTuple):
    kind: int
    filter: int = 0
    height: int = 0
    width: int = 0
    shorter: int = 0
    longest: int = 0
    scale: tuple[float, ...] = (0, 0)
    ratio: tuple[float, ...] = (0, 0)
    probability: float = 0


class _Recipe(NamedTuple):
    steps: tuple[_Step, ...]
    mean: _Triple
    deviation: _Triple
    max_pixels: int
    passes: int


@dataclass(frozen=True)
class ImageJob:
    """An image folder and its transform, in the form that the runtime takes."""

    samples: list[Any]
    recipe: _Recipe
    step_names: tuple[str, ...]

    def open(self) -> _core.ImageSource:
        try:
            return _core.ImageSource(self.samples, self.recipe)
        except (TypeError, ValueError, OverflowError) as error:
            raise NotNativeError(f"the samples are not paths with int labels ({error})") from None


def _stock_name(value: object, module_name: str) -> str | None:
    """The name of the value's class, if that is in the module and nothing changes what it does."""
    kind = type(value)
    if getattr(sys.modules.get(module_name), kind.__name__, None) is not kind:
        return None
    for name in ("forward", "get_params", "__call__", "__getitem__"):
        method = getattr(value, name, None)
        if method and not getattr(method, "__module__", "").startswith(("torchvision.", "torch.")):
            return None
    if getattr(value, "_forward_hooks", None) or getattr(value, "_forward_pre_hooks", None):
        return None
    return str(kind.__name__)


def _transform_name(transform: object) -> str | None:
    return _stock_name(transform, "torchvision.transforms.transforms")


def _flatten(transform: Any) -> Iterator[Any]:
    if _transform_name(transform) == "Compose":
        for part in transform.transforms:
            yield from _flatten(part)
    elif transform is not None:
        yield transform


def _filter(transform: Any) -> int:
    name = getattr(transform.interpolation, "value", None)
    if name not in _FILTERS:
        raise NotNativeError(f"{type(transform).__name__} uses {name} interpolation")
    return _FILTERS[name]


def _random_resized_crop(transform: Any) -> _Step:
    height, width = transform.size
    scale, ratio = tuple(transform.scale), tuple(transform.ratio)
    return _Step(_RANDOM_RESIZED_CROP, _filter(transform), height, width, scale=scale, ratio=ratio)


def _resize(transform: Any) -> _Step:
    size = (transform.size,) if isinstance(transform.size, int) else tuple(transform.size)
    if len(size) == 1:
        longest = 0 if transform.max_size is None else transform.max_size or -1
        return _Step(_RESIZE_SHORTER, _filter(transform), shorter=size[0], longest=longest)
    if transform.max_size is not None:
        raise NotNativeError("Resize has both a full size and max_size")
    height, width = size
    return _Step(_RESIZE, _filter(transform), height, width)


def _center_crop(transform: Any) -> _Step:
    height, width = transform.size
    return _Step(_CENTER_CROP, height=height, width=width)


_GEOMETRY: dict[str | None, Callable[[Any], _Step]] = {
    "RandomResizedCrop": _random_resized_crop,
    "RandomHorizontalFlip": lambda transform: _Step(_RANDOM_FLIP, probability=transform.p),
    "Resize": _resize,
    "CenterCrop": _center_crop,
}


def _per_channel(values: Any) -> _Triple:
    tensor = torch.as_tensor(values, dtype=torch.float32, device="cpu")
    if tensor.dim() > 1 or tensor.numel() not in (1, 3):
        raise NotNativeError("Normalize has neither one value nor three")
    red, green, blue = tensor.expand(3).tolist()
    return red, green, blue


def _passes() -> int:
    """The hr_passes of the installed Pillow."""
    version = tuple(int(part) for part in sys.modules["PIL"].__version__.split(".")[:2])
    return 0 if version >= (13, 0) else 1 if version >= (12, 2) else 2


def _recipe(transforms: list[Any]) -> _Recipe:
    rest = list(transforms)
    steps = []
    while rest and _transform_name(rest[0]) in _GEOMETRY:
        steps.append(_GEOMETRY[_transform_name(rest[0])](rest.pop(0)))
    mean, deviation = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
    if not rest:
        raise NotNativeError("the transform does not end in a tensor")
    place = ""
    if _transform_name(rest[0]) == "ToTensor":
        rest.pop(0)
        place = " after ToTensor"
        if rest and _transform_name(rest[0]) == "Normalize":
            normalize = rest.pop(0)
            mean, deviation = _per_channel(normalize.mean), _per_channel(normalize.std)
    if rest:
        kind = type(rest[0])
        raise NotNativeError(f"{kind.__module__}.{kind.__qualname__}{place} has no native form")
    # A larger image goes to Pillow, which warns of it or refuses it.
    limit = sys.modules["PIL.Image"].MAX_IMAGE_PIXELS
    return _Recipe(tuple(steps), mean, deviation, int(min(limit or 2**32, 2**32)), _passes())


def _check_folder(dataset: Any) -> None:
    if _stock_name(dataset, "torchvision.datasets.folder") not in ("ImageFolder", "DatasetFolder"):
        raise NotNativeError(f"{type(dataset).__qualname__} is not torchvision's own ImageFolder")
    folder = sys.modules["torchvision.datasets.folder"]
    if (
        dataset.loader not in (folder.default_loader, folder.pil_loader)
        or {dataset.loader.__module__, folder.pil_loader.__module__} != {folder.__name__}
        or sys.modules["torchvision"].get_image_backend() != "PIL"
    ):
        raise NotNativeError("the dataset has a loader of its own")
    if dataset.target_transform is not None:
        raise NotNativeError("the dataset has a target_transform")
    if type(dataset.samples) is not list:
        raise NotNativeError("the dataset's samples are not a list")
    if torch.get_default_dtype() is not torch.float32:
        raise NotNativeError("torch's default dtype is not float32")


def recognise(dataset: Any) -> ImageJob:
    """Raises NotNativeError unless C would give just what the dataset gives."""
    _check_folder(dataset)
    transforms = list(_flatten(dataset.transform))
    try:
        recipe = _recipe(transforms)
        _core.check_recipe(recipe)
    except (TypeError, ValueError, OverflowError) as error:
        # Python will make of such arguments what torchvision makes of them.
        raise NotNativeError(f"a transform has unusual arguments ({error})") from None
    names = ("decode", *(type(transform).__name__ for transform in transforms))
    return ImageJob(dataset.samples, recipe, names)

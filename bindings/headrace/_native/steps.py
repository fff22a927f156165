"""torchvision's transforms, v1 and v2, as steps of a native recipe.

Only exact types count, and only as torchvision wrote them: a subclass, a hook or a replaced method
may do anything.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

# The values of hr_step_kind, hr_filter and hr_pad_mode.
(
    _RANDOM_RESIZED_CROP,
    _RANDOM_FLIP,
    _RESIZE,
    _RESIZE_SHORTER,
    _CENTER_CROP,
    _RANDOM_VERTICAL_FLIP,
    _PAD,
    _RANDOM_CROP,
    _COLOR_JITTER,
    _GRAYSCALE,
    _RANDOM_GRAYSCALE,
    _GAUSSIAN_BLUR,
    _RAND_AUGMENT,
    _TRIVIAL_AUGMENT_WIDE,
    _RANDOM_APPLY,
    _RANDOM_ERASING,
    _RANDOM_SHORTER,
) = range(17)
_FILTERS = ("bilinear", "bicubic", "nearest")
_PAD_MODES = ("constant", "edge", "reflect", "symmetric")

_V2 = "torchvision.transforms.v2"
_METHODS = ("forward", "get_params", "make_params", "transform", "__call__", "__getitem__")


class NotNativeError(Exception):
    """Says why something stays in Python."""


class Step(NamedTuple):
    """An hr_image_step."""

    kind: int
    filter: int = 0
    height: int = 0
    width: int = 0
    shorter: int = 0
    longest: int = 0
    scale: tuple[float, ...] = (0, 0)
    ratio: tuple[float, ...] = (0, 0)
    probability: float = 0
    v2: bool = False
    padding: tuple[int, ...] = (0, 0, 0, 0)
    pad_mode: int = 0
    pad_if_needed: bool = False
    fill: tuple[int, ...] = (0, 0, 0)
    number: int = 0
    magnitude: int = 0
    bins: int = 0
    jitter: tuple[tuple[float, ...], ...] = ((1, 0),) * 4
    value: tuple[float, ...] = (0, 0, 0)
    rows_first: bool = False
    choices: tuple[int, ...] = ()


def stock_name(value: object, module_name: str) -> str | None:
    """The name of the value's class, if that is in the module and nothing changes what it does."""
    kind = type(value)
    if getattr(sys.modules.get(module_name), kind.__name__, None) is not kind:
        return None
    for name in _METHODS:
        method = getattr(value, name, None) if hasattr(kind, name) else None
        if method and not getattr(method, "__module__", "").startswith(("torchvision.", "torch.")):
            return None
    if getattr(value, "_forward_hooks", None) or getattr(value, "_forward_pre_hooks", None):
        return None
    return str(kind.__name__)


def is_v2(transform: object) -> bool:
    return type(transform).__module__.startswith(_V2)


def name_of(transform: object) -> str | None:
    return stock_name(transform, _V2 if is_v2(transform) else "torchvision.transforms")


def flatten(transform: Any) -> Iterator[Any]:
    if name_of(transform) == "Compose":
        for part in transform.transforms:
            yield from flatten(part)
    elif transform is not None:
        yield transform


def _filter(transform: Any, allowed: tuple[str, ...] = _FILTERS) -> int:
    name = getattr(transform.interpolation, "value", transform.interpolation)
    if name not in allowed:
        raise NotNativeError(f"{type(transform).__name__} uses {name} interpolation")
    return _FILTERS.index(name)


def _fill(transform: Any) -> tuple[int, ...]:
    fill = transform.fill or 0
    if isinstance(fill, dict):
        raise NotNativeError(f"{type(transform).__name__} has a fill for each type")
    levels = tuple(map(int, fill)) if isinstance(fill, list | tuple) else (int(fill),)
    return levels * 3 if len(levels) == 1 else levels


def per_channel(values: Any, channels: int) -> tuple[float, ...]:
    tensor = torch.as_tensor(values, dtype=torch.float32, device="cpu")
    if tensor.dim() > 1 or tensor.numel() not in (1, channels):
        raise NotNativeError("a transform has neither one value nor one for each channel")
    return tuple(tensor.expand(3).tolist())


def _random_resized_crop(transform: Any) -> Step:
    height, width = transform.size
    scale, ratio = tuple(transform.scale), tuple(transform.ratio)
    return Step(_RANDOM_RESIZED_CROP, _filter(transform), height, width, scale=scale, ratio=ratio)


def _resize(transform: Any) -> Step:
    size = (transform.size,) if isinstance(transform.size, int) else tuple(transform.size)
    if len(size) == 1:
        longest = 0 if transform.max_size is None else transform.max_size or -1
        return Step(_RESIZE_SHORTER, _filter(transform), shorter=size[0], longest=longest)
    if transform.max_size is not None:
        raise NotNativeError("Resize has both a full size and max_size")
    height, width = size
    return Step(_RESIZE, _filter(transform), height, width)


def _random_shorter(transform: Any) -> Step:
    sizes = tuple(transform.min_size)
    longest = 0 if transform.max_size is None else transform.max_size or -1
    return Step(
        _RANDOM_SHORTER, _filter(transform), longest=longest, number=len(sizes), choices=sizes
    )


def _center_crop(transform: Any) -> Step:
    height, width = transform.size
    return Step(_CENTER_CROP, height=height, width=width)


def _pad(transform: Any) -> Step:
    given = transform.padding or 0
    sides = (tuple(given) if isinstance(given, list | tuple) else (given,)) * 4
    mode = _PAD_MODES.index(transform.padding_mode)
    return Step(_PAD, padding=sides[:4], pad_mode=mode, fill=_fill(transform))


def _random_crop(transform: Any) -> Step:
    step = _pad(transform)
    left, second, third, bottom = step.padding
    height, width = transform.size
    return step._replace(
        kind=_RANDOM_CROP,
        height=height,
        width=width,
        # v2 has sorted them into left, right, top, bottom.
        padding=(left, third, second, bottom) if is_v2(transform) else step.padding,
        pad_if_needed=transform.pad_if_needed,
    )


def _color_jitter(transform: Any) -> Step:
    ranges = (transform.brightness, transform.contrast, transform.saturation, transform.hue)
    return Step(_COLOR_JITTER, jitter=tuple(tuple(given or (1, 0)) for given in ranges))


def _blur(transform: Any) -> Step:
    width, height = transform.kernel_size
    return Step(_GAUSSIAN_BLUR, height=height, width=width, scale=tuple(transform.sigma))


def _trivial_augment(transform: Any) -> Step:
    if vars(transform).keys() & {"_augmentation_space", "_AUGMENTATION_SPACE"}:
        raise NotNativeError(f"{type(transform).__name__} has operations of its own")
    warp = _filter(transform, ("bilinear", "nearest"))
    return Step(
        _TRIVIAL_AUGMENT_WIDE, warp, fill=_fill(transform), bins=transform.num_magnitude_bins
    )


def _rand_augment(transform: Any) -> Step:
    step = _trivial_augment(transform)
    return step._replace(
        kind=_RAND_AUGMENT, number=transform.num_ops, magnitude=transform.magnitude
    )


def erasing(transform: Any, channels: int) -> Step:
    if transform.value is None or isinstance(transform.value, str):
        raise NotNativeError("RandomErasing fills with noise")
    scale, ratio = tuple(transform.scale), tuple(transform.ratio)
    value = per_channel(transform.value, channels)
    return Step(_RANDOM_ERASING, scale=scale, ratio=ratio, probability=transform.p, value=value)


# These do to a tensor of bytes what they do to a Pillow image, within the tolerance.
_GEOMETRY: dict[str | None, Callable[[Any], Step]] = {
    "RandomResizedCrop": _random_resized_crop,
    "RandomHorizontalFlip": lambda transform: Step(_RANDOM_FLIP, probability=transform.p),
    "RandomVerticalFlip": lambda transform: Step(_RANDOM_VERTICAL_FLIP, probability=transform.p),
    "Resize": _resize,
    "RandomShortestSize": _random_shorter,
    "CenterCrop": _center_crop,
    "Pad": _pad,
    "RandomCrop": _random_crop,
}
_ON_IMAGES: dict[str | None, Callable[[Any], Step]] = {
    **_GEOMETRY,
    "ColorJitter": _color_jitter,
    "Grayscale": lambda transform: Step(_GRAYSCALE, number=transform.num_output_channels),
    "RandomGrayscale": lambda transform: Step(_RANDOM_GRAYSCALE, probability=transform.p),
    "GaussianBlur": _blur,
    "RandAugment": _rand_augment,
    "TrivialAugmentWide": _trivial_augment,
}


def describe(transform: object) -> str:
    return f"{type(transform).__module__}.{type(transform).__qualname__}"


def steps_of(transform: Any, on_tensor: bool) -> list[Step]:
    name = name_of(transform)
    if name == "RandomApply":
        parts = [part for child in transform.transforms for part in flatten(child)]
        steps = [step for part in parts for step in steps_of(part, on_tensor)]
        if any(step.kind == _GRAYSCALE for step in steps):
            raise NotNativeError("RandomApply may change the number of channels")
        return [Step(_RANDOM_APPLY, probability=transform.p, number=len(steps)), *steps]
    convert = (_GEOMETRY if on_tensor else _ON_IMAGES).get(name)
    if convert is None:
        raise NotNativeError(
            f"{describe(transform)} has no native form{' on a tensor' * on_tensor}"
        )
    step = convert(transform)._replace(v2=is_v2(transform), rows_first=on_tensor)
    if on_tensor and hasattr(transform, "interpolation"):
        # v1 resizes a tensor as floats, and torch's nearest pixel is not Pillow's.
        if not (step.v2 and transform.antialias):
            raise NotNativeError(f"{name} on a tensor is native only in v2, with antialias")
        _filter(transform, ("bilinear", "bicubic"))
    if on_tensor and step.pad_mode:
        raise NotNativeError(f"{name} on a tensor is native only with constant padding")
    return [step]


def channels_after(steps: tuple[Step, ...]) -> int:
    return next((step.number for step in reversed(steps) if step.kind == _GRAYSCALE), 3)

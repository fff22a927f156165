"""torchvision's transforms, v1 and v2, as steps of a native recipe.

Only exact types count, and only as torchvision wrote them: a subclass, a hook, or a replaced method
or function may do anything.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from headrace._compat.tensors import may_have_hooks
from headrace._core import Filter, PadMode, Step, StepKind

_V2 = "torchvision.transforms.v2"
_METHODS = ("forward", "get_params", "make_params", "transform", "__call__", "__getitem__")
_FUNCTIONALS = tuple(
    f"torchvision.transforms.{name}"
    for name in ("functional", "_functional_pil", "_functional_tensor", "v2.functional")
)
# Those of theirs that a native step stands for.
_FUNCTIONS = (
    *("crop", "center_crop", "resize", "resized_crop", "pad", "affine", "rotate", "erase"),
    *("hflip", "vflip", "horizontal_flip", "vertical_flip", "rgb_to_grayscale", "to_grayscale"),
    *("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue", "gaussian_blur"),
    *("adjust_sharpness", "posterize", "solarize", "autocontrast", "equalize", "normalize"),
    *("to_tensor", "pil_to_tensor", "to_image", "convert_image_dtype", "to_dtype"),
)
_PILLOWS_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_KNOWN_OPTIONS = {
    *("antialias", "brightness", "contrast", "dtype", "fill", "hue", "inplace", "interpolation"),
    *("kernel_size", "magnitude", "max_size", "mean", "min_size", "num_magnitude_bins", "num_ops"),
    *(
        "num_output_channels",
        "p",
        "pad_if_needed",
        "padding",
        "padding_mode",
        "ratio",
        "saturation",
    ),
    *("labels_getter", "min_area", "scale", "sigma", "size", "std", "transforms", "value"),
}


class NotNativeError(Exception):
    """Says why something stays in Python."""


def is_stock_function(function: Any) -> bool:
    """Whether it is torch's or torchvision's, perhaps within a worker's hook. That is told by its
    file, because functools.wraps copies a function's module."""
    packages = (sys.modules.get(name) for name in ("torch", "torchvision", "headrace._deferred"))
    homes = tuple(f"{package.__path__[0]}/" for package in packages if package)
    while hasattr(function, "__code__") and function.__code__.co_filename.startswith(homes):
        if not hasattr(function, "__wrapped__"):
            return True
        function = function.__wrapped__
    return False


def called_functions() -> dict[str, list[Any]]:
    """As they are now, by module. It is quick enough to ask for each image."""
    modules = filter(None, map(sys.modules.get, _FUNCTIONALS))
    return {module.__name__: list(map(vars(module).get, _FUNCTIONS)) for module in modules}


def check_functions() -> None:
    for module, functions in called_functions().items():
        for name, function in zip(_FUNCTIONS, functions, strict=True):
            if function is not None and not is_stock_function(function):
                raise NotNativeError(f"{module}.{name} has been replaced")


def stock_name(value: object, module_name: str) -> str | None:
    """The name of the value's class, if that is in the module and nothing changes what it does."""
    kind = type(value)
    if getattr(sys.modules.get(module_name), kind.__name__, None) is not kind:
        return None
    for name in _METHODS:
        method = getattr(value, name, None) if hasattr(kind, name) else None
        if method and not is_stock_function(method):
            return None
    if may_have_hooks(value):
        return None
    return str(kind.__name__)


def is_v2(transform: object) -> bool:
    return type(transform).__module__.startswith(_V2)


def name_of(transform: object) -> str | None:
    return stock_name(transform, _V2 if is_v2(transform) else "torchvision.transforms")


def _derived(transform: Any) -> dict[str, str]:
    """What the constructor has worked out from its arguments, under private names."""
    own = vars(transform).keys() - vars(torch.nn.Module()).keys()
    found = {name: vars(transform)[name] for name in own if name.startswith("_")}
    return {
        name: repr(part.tolist() if torch.is_tensor(part) else part) for name, part in found.items()
    }


def check_options(transform: Any) -> None:
    """Of a stock transform."""
    kind = type(transform)
    parameters = inspect.signature(kind).parameters
    for name in sorted(parameters.keys() - _KNOWN_OPTIONS):
        if getattr(transform, name, ...) is not parameters[name].default:
            raise NotNativeError(f"{kind.__name__} has the option {name}, which C does not know")
    if is_v2(transform) and (derived := _derived(transform)):
        # v2 goes on with those, when the fields that they came from are changed.
        given = {name: getattr(transform, name) for name in parameters.keys() & {"fill", "ratio"}}
        needed = {name: 1 for name, one in parameters.items() if one.default is one.empty}
        if _derived(kind(**needed, **given)) != derived:
            raise NotNativeError(f"{kind.__name__} has been changed since it was made")


def flatten(transform: Any) -> Iterator[Any]:
    if name_of(transform) == "Compose":
        for part in transform.transforms:
            yield from flatten(part)
    elif transform is not None:
        yield transform


def _filter(transform: Any, allowed: Iterable[Filter] = Filter) -> Filter:
    name = getattr(transform.interpolation, "value", transform.interpolation)
    name = _PILLOWS_FILTERS.get(name, name) if isinstance(name, int) else name
    for kind in allowed:
        if name == kind.name.lower():
            return kind
    raise NotNativeError(f"{type(transform).__name__} uses {name} interpolation")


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
    return Step(
        kind=StepKind.RANDOM_RESIZED_CROP,
        filter=_filter(transform),
        height=height,
        width=width,
        scale=scale,
        ratio=ratio,
    )


def _resize(transform: Any) -> Step:
    size = (transform.size,) if isinstance(transform.size, int) else tuple(transform.size)
    if len(size) == 1:
        longest = 0 if transform.max_size is None else transform.max_size or -1
        return Step(
            kind=StepKind.RESIZE_SHORTER,
            filter=_filter(transform),
            shorter=size[0],
            longest=longest,
        )
    if transform.max_size is not None:
        raise NotNativeError("Resize has both a full size and max_size")
    height, width = size
    return Step(kind=StepKind.RESIZE, filter=_filter(transform), height=height, width=width)


def _random_shorter(transform: Any) -> Step:
    sizes = tuple(transform.min_size)
    longest = 0 if transform.max_size is None else transform.max_size or -1
    return Step(
        kind=StepKind.RANDOM_SHORTER,
        filter=_filter(transform),
        longest=longest,
        number=len(sizes),
        choices=sizes,
    )


def _center_crop(transform: Any) -> Step:
    height, width = transform.size
    return Step(kind=StepKind.CENTER_CROP, height=height, width=width)


def _pad(transform: Any) -> Step:
    given = transform.padding or 0
    sides = (tuple(given) if isinstance(given, list | tuple) else (given,)) * 4
    modes = {mode.name.lower(): mode for mode in PadMode}
    if transform.padding_mode not in modes:
        raise ValueError(f"there is no padding mode {transform.padding_mode!r}")
    return Step(
        kind=StepKind.PAD,
        padding=sides[:4],
        pad_mode=modes[transform.padding_mode],
        fill=_fill(transform),
    )


def _random_crop(transform: Any) -> Step:
    step = _pad(transform)
    left, second, third, bottom = step.padding
    height, width = transform.size
    return step._replace(
        kind=StepKind.RANDOM_CROP,
        height=height,
        width=width,
        # v2 has sorted them into left, right, top, bottom.
        padding=(left, third, second, bottom) if is_v2(transform) else step.padding,
        pad_if_needed=transform.pad_if_needed,
    )


def _color_jitter(transform: Any) -> Step:
    ranges = (transform.brightness, transform.contrast, transform.saturation, transform.hue)
    return Step(
        kind=StepKind.COLOR_JITTER, jitter=tuple(end for given in ranges for end in given or (1, 0))
    )


def _blur(transform: Any) -> Step:
    width, height = transform.kernel_size
    return Step(
        kind=StepKind.GAUSSIAN_BLUR, height=height, width=width, scale=tuple(transform.sigma)
    )


def _trivial_augment(transform: Any) -> Step:
    if any(hasattr(type(transform), name) for name in vars(transform)):
        raise NotNativeError(f"{type(transform).__name__} has operations of its own")
    warp = _filter(transform, (Filter.BILINEAR, Filter.NEAREST))
    return Step(
        kind=StepKind.TRIVIAL_AUGMENT_WIDE,
        filter=warp,
        fill=_fill(transform),
        bins=transform.num_magnitude_bins,
    )


def _rand_augment(transform: Any) -> Step:
    step = _trivial_augment(transform)
    return step._replace(
        kind=StepKind.RAND_AUGMENT, number=transform.num_ops, magnitude=transform.magnitude
    )


def erasing(transform: Any, channels: int) -> Step:
    if transform.value is None or isinstance(transform.value, str):
        raise NotNativeError("RandomErasing fills with noise")
    scale, ratio = tuple(transform.scale), tuple(transform.ratio)
    value = per_channel(transform.value, channels)
    return Step(
        kind=StepKind.RANDOM_ERASING, scale=scale, ratio=ratio, probability=transform.p, value=value
    )


def sanitizing(transform: Any) -> Step:
    check_options(transform)
    if transform.labels_getter != "default":
        raise NotNativeError("SanitizeBoundingBoxes has a labels_getter")
    return Step(kind=StepKind.SANITIZE_BOXES, scale=(transform.min_size, transform.min_area))


# These do to a tensor of bytes what they do to a Pillow image, within the tolerance.
_GEOMETRY: dict[str | None, Callable[[Any], Step]] = {
    "RandomResizedCrop": _random_resized_crop,
    "RandomHorizontalFlip": lambda transform: Step(
        kind=StepKind.RANDOM_FLIP, probability=transform.p
    ),
    "RandomVerticalFlip": lambda transform: Step(
        kind=StepKind.RANDOM_VERTICAL_FLIP, probability=transform.p
    ),
    "Resize": _resize,
    "RandomShortestSize": _random_shorter,
    "CenterCrop": _center_crop,
    "Pad": _pad,
    "RandomCrop": _random_crop,
}
_ON_IMAGES: dict[str | None, Callable[[Any], Step]] = {
    **_GEOMETRY,
    "ColorJitter": _color_jitter,
    "Grayscale": lambda transform: Step(
        kind=StepKind.GRAYSCALE, number=transform.num_output_channels
    ),
    "RandomGrayscale": lambda transform: Step(
        kind=StepKind.RANDOM_GRAYSCALE, probability=transform.p
    ),
    "GaussianBlur": _blur,
    "RandAugment": _rand_augment,
    "TrivialAugmentWide": _trivial_augment,
}


def describe(transform: object) -> str:
    return f"{type(transform).__module__}.{type(transform).__qualname__}"


def steps_of(transform: Any, on_tensor: bool) -> list[Step]:
    name = name_of(transform)
    if name in _ON_IMAGES:
        check_options(transform)
    if name == "RandomApply":
        parts = [part for child in transform.transforms for part in flatten(child)]
        steps = [step for part in parts for step in steps_of(part, on_tensor)]
        if any(step.kind == StepKind.GRAYSCALE for step in steps):
            raise NotNativeError("RandomApply may change the number of channels")
        return [
            Step(kind=StepKind.RANDOM_APPLY, probability=transform.p, number=len(steps)),
            *steps,
        ]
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
        _filter(transform, (Filter.BILINEAR, Filter.BICUBIC))
    if on_tensor and step.pad_mode != PadMode.CONSTANT:
        raise NotNativeError(f"{name} on a tensor is native only with constant padding")
    return [step]


def channels_after(steps: tuple[Step, ...]) -> int:
    return next((step.number for step in reversed(steps) if step.kind == StepKind.GRAYSCALE), 3)

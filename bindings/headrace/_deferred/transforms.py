"""The hooks in torchvision's transforms: random crops, the way to floats, and turning the hue."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from PIL import Image

from headrace._compat.tensors import may_have_hooks
from headrace._core import MoveKind
from headrace._deferred import crops, pillow, switch

_FUNCTIONAL = "torchvision.transforms.functional"
_AS_THEY_ARE = (0.0,) * 3, (1.0,) * 3
_TO_TENSOR = {"torchvision.transforms.transforms.ToTensor", "timm.data.transforms.MaybeToTensor"}

# torchvision's classes, once those are there.
_crops: set[type] = set()
_notable: set[type] = set()  # those, and the Normalize that may end a way to floats

_Function = Callable[..., Any]
_Levels = tuple[float, ...]


def _is_as_written(function: Any, module: str) -> bool:
    """Or else it is one of these hooks, around a function that is."""
    code = getattr(function, "__code__", None)
    if code is not None and code.co_filename in (__file__, pillow.__file__):
        return _is_as_written(function.__wrapped__, module)
    return code is not None and code.co_filename == getattr(sys.modules.get(module), "__file__", "")


def _has_usual_defaults() -> bool:
    return torch.get_default_dtype() is torch.float32 and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def _may_be_floats(image: Any) -> bool:
    return isinstance(image, Image.Image) and (image.mode == "RGB" or pillow.is_handy_grey(image))


def to_floats(image: Any, mean: _Levels, deviation: _Levels) -> Any:
    """None if that must be left to torchvision."""
    if not (_may_be_floats(image) and _has_usual_defaults()):
        return None
    if image.mode == "RGB":
        core = pillow.recorded(image, least=1)
        return core and core.work.floats(mean, deviation)
    grey = pillow.recorded_grey(image)
    strides = 1, image.width, 1  # torchvision's, which decide those of a batch
    return grey and grey.floats(mean, deviation, True).as_strided((1, *grey.size[::-1]), strides)


def _to_tensor(stock: _Function, pic: Any) -> Any:
    tensor = to_floats(pic, *_AS_THEY_ARE)
    return stock(pic) if tensor is None else tensor


def _adjust_hue(stock: _Function, img: Any, hue_factor: Any) -> Any:
    is_usual = type(hue_factor) is float and -0.5 <= hue_factor <= 0.5
    result = pillow.adjusted(img, MoveKind.HUE, hue_factor, False) if is_usual else None
    return result if result is not None and _turns_alike(stock) else stock(img, hue_factor)


@functools.cache
def _turns_alike(stock: _Function) -> bool:
    """Versions of torchvision have rounded the turn in different ways."""
    image = Image.frombytes("RGB", (64, 64), bytes(n * n * 7 % 251 for n in range(3 * 64 * 64)))
    pairs = (
        (pillow.adjusted(image, MoveKind.HUE, t, False), stock(image, t)) for t in (-0.13, 0.21)
    )
    return all(ours == theirs for ours, theirs in pairs)


def _levels(given: Any, channels: int = 3) -> _Levels | None:
    if type(given) is torch.Tensor and given.dim() == 1 and not given.requires_grad:
        given = given.tolist()
    is_list = type(given) in (list, tuple) and len(given) in (1, channels)
    if not is_list or not all(type(one) in (int, float) and abs(one) < 1e30 for one in given):
        return None
    return tuple(given) * (3 // len(given))


def _normalisation(first: Any, second: Any, channels: int) -> tuple[_Levels, _Levels] | None:
    """Its mean and deviation, if the two steps are the usual ending."""
    kind, functional = type(first), sys.modules[_FUNCTIONAL]
    is_known = f"{kind.__module__}.{kind.__name__}" in _TO_TENSOR and type(second) not in _crops
    if not is_known or may_have_hooks(second):
        return None
    functions = [
        (kind.__call__, kind.__module__),
        (getattr(second.forward, "__func__", None), type(second).__module__),
        *((one, _FUNCTIONAL) for one in (functional.to_tensor, functional.normalize)),
    ]
    if not all(_is_as_written(*function) for function in functions):
        return None
    mean, deviation = _levels(second.mean, channels), _levels(second.std, channels)
    return (mean, deviation) if mean and deviation and min(map(abs, deviation)) > 1e-30 else None


def _end(steps: Sequence[Any], place: int, image: Any) -> tuple[Any, int] | None:
    """As crops.crop, for the step before a Normalize."""
    ending = _normalisation(steps[place], steps[place + 1], len(image.mode))
    tensor = ending and to_floats(image, *ending)
    return None if tensor is None else (tensor, place + 2)


def _run_steps(steps: Sequence[Any], image: Any) -> Any:
    done = 0
    for place, step in enumerate(steps):
        if place < done:
            continue
        taken = None
        if type(step) in _crops:
            taken = (
                pillow.is_rgb(image) and _has_usual_defaults() and crops.crop(steps, place, image)
            )
        elif step is not steps[-1] and type(steps[place + 1]) in _notable and _may_be_floats(image):
            taken = _end(steps, place, image)
        image, done = taken or (step(image), 0)
    return image


def _compose(stock: _Function) -> _Function:
    def call(compose: Any, img: Any) -> Any:
        steps = compose.transforms
        if type(steps) in (list, tuple) and not _notable.isdisjoint(map(type, steps)):
            return _run_steps(steps, img)
        for step in steps:
            img = step(img)
        return img

    return call


def _compose_v2(stock: _Function, compose: Any, *inputs: Any) -> Any:
    steps = compose.transforms
    is_usual = len(inputs) == 1 and type(steps) in (list, tuple) and steps
    return _run_steps(steps, *inputs) if is_usual else stock(compose, *inputs)


def _normalize_rows(stock: _Function, step: Any, inpt: Any, params: Any) -> Any:
    """v2's, for interleaved channels, over which torch's broadcasting is several times as slow."""
    is_plain = type(inpt) is torch.Tensor and inpt.dtype is torch.float32 and inpt.is_cpu
    if not (is_plain and inpt.dim() == 3 and not step.inplace and not inpt.requires_grad):
        return stock(step, inpt, params)
    (channels, height, width), mean, deviation = inpt.shape, _levels(step.mean), _levels(step.std)
    is_interleaved = channels == 3 and min(height, width) > 1 and inpt.stride() == (1, 3 * width, 3)
    kernel = sys.modules["torchvision.transforms.v2.functional"].normalize
    is_usual = switch.is_wanted and _is_as_written(
        kernel, "torchvision.transforms.v2.functional._misc"
    )
    if not (is_interleaved and mean and deviation and all(deviation) and is_usual):
        return stock(step, inpt, params)
    rows = (
        inpt.permute(1, 2, 0).view(height, -1).sub(_row(mean, width)).div_(_row(deviation, width))
    )
    return rows.view(height, width, 3).permute(2, 0, 1)


@functools.lru_cache(16)
def _row(levels: _Levels, width: int) -> torch.Tensor:
    return torch.tensor(levels * width, dtype=torch.float32, device="cpu")


def _normalize(stock: _Function, tensor: Any, mean: Any, std: Any, inplace: Any = False) -> Any:
    """The same arithmetic, without a copy first and with its operands kept."""
    is_plain = type(tensor) is torch.Tensor and tensor.dtype is torch.float32 and tensor.is_cpu
    is_usual = is_plain and switch.is_wanted and inplace is False and not tensor.requires_grad
    if is_usual and tensor.dim() == 3 and len(tensor) == 3 < min(tensor.shape[1:]):
        means, deviations = _levels(mean), _levels(std)
        if means and deviations and min(map(abs, deviations)) > 1e-30 and tensor.is_contiguous():
            return tensor.sub(_row(means, 1).view(3, 1, 1)).div_(_row(deviations, 1).view(3, 1, 1))
    return stock(tensor, mean, std, inplace)


def install_v2(transforms: ModuleType) -> None:
    normalize, compose = transforms.Normalize, transforms.Compose
    _crops.add(transforms.RandomResizedCrop)
    if _is_as_written(compose.forward, compose.__module__):
        pillow.wrap(compose, "forward", _compose_v2)
    if _is_as_written(vars(normalize).get("transform"), normalize.__module__):
        pillow.wrap(normalize, "transform", _normalize_rows)


def install(transforms: ModuleType) -> None:
    functional, compose = sys.modules[_FUNCTIONAL], transforms.Compose
    _crops.add(transforms.RandomResizedCrop)
    _notable.update([transforms.RandomResizedCrop, transforms.Normalize])
    for name, hook in (
        ("to_tensor", _to_tensor),
        ("adjust_hue", _adjust_hue),
        ("normalize", _normalize),
    ):
        if _is_as_written(getattr(functional, name), _FUNCTIONAL):
            pillow.wrap(functional, name, hook)
    if _is_as_written(compose.__call__, compose.__module__):
        pillow.replace(compose, "__call__", _compose)

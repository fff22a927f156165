"""The hooks in torchvision's transforms: an image's way to floats, and the turning of its hue.
Random numbers are always drawn by torchvision's own code."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from PIL import Image

from headrace._compat.tensors import may_have_hooks
from headrace._core import MoveKind
from headrace._deferred import pillow, switch

_FUNCTIONAL = "torchvision.transforms.functional"
_AS_THEY_ARE = (0.0,) * 3, (1.0,) * 3
_TO_TENSOR = {"torchvision.transforms.transforms.ToTensor", "timm.data.transforms.MaybeToTensor"}

_Function = Callable[..., Any]
_Levels = tuple[float, ...]


def _is_as_written(function: Any, module: str) -> bool:
    """Or else it is one of these hooks, around a function that is."""
    code = getattr(function, "__code__", None)
    if code is not None and code.co_filename == pillow.__file__:
        return _is_as_written(function.__wrapped__, module)
    return code is not None and code.co_filename == getattr(sys.modules.get(module), "__file__", "")


def _has_usual_defaults() -> bool:
    return torch.get_default_dtype() is torch.float32 and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def to_floats(image: Any, mean: _Levels, deviation: _Levels) -> Any:
    """None if that must be left to torchvision."""
    core = (
        pillow.recorded(image, least=1) if pillow.is_rgb(image) and _has_usual_defaults() else None
    )
    return None if core is None else core.work.floats(mean, deviation)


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


def _levels(given: Any) -> _Levels | None:
    if type(given) is torch.Tensor and given.dim() == 1 and not given.requires_grad:
        given = given.tolist()
    is_list = type(given) in (list, tuple) and len(given) in (1, 3)
    if not is_list or not all(type(one) in (int, float) and abs(one) < 1e30 for one in given):
        return None
    return tuple(given) * (3 // len(given))


def _normalisation(first: Any, second: Any) -> tuple[_Levels, _Levels] | None:
    """Its mean and deviation, if the two steps are the usual ending."""
    kind, functional = type(first), sys.modules[_FUNCTIONAL]
    if f"{kind.__module__}.{kind.__name__}" not in _TO_TENSOR or may_have_hooks(second):
        return None
    functions = [
        (kind.__call__, kind.__module__),
        (getattr(second.forward, "__func__", None), type(second).__module__),
        *((one, _FUNCTIONAL) for one in (functional.to_tensor, functional.normalize)),
    ]
    if not all(_is_as_written(*function) for function in functions):
        return None
    mean, deviation = _levels(second.mean), _levels(second.std)
    return (mean, deviation) if mean and deviation and min(map(abs, deviation)) > 1e-30 else None


def _compose(stock: _Function, compose: Any, img: Any) -> Any:
    steps, normalize = compose.transforms, sys.modules["torchvision.transforms"].Normalize
    if type(steps) not in (list, tuple):
        return stock(compose, img)
    place = 0
    while place < len(steps):
        step, place = steps[place], place + 1
        may_end = place < len(steps) and type(steps[place]) is normalize and pillow.is_rgb(img)
        ending = _normalisation(step, steps[place]) if may_end else None
        if ending is not None and (tensor := to_floats(img, *ending)) is not None:
            img, place = tensor, place + 1
        else:
            img = step(img)
    return img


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


def install_v2(transforms: ModuleType) -> None:
    normalize = transforms.Normalize
    if _is_as_written(vars(normalize).get("transform"), normalize.__module__):
        pillow.wrap(normalize, "transform", _normalize_rows)


def install(transforms: ModuleType) -> None:
    functional, compose = sys.modules[_FUNCTIONAL], transforms.Compose
    for name, hook in (("to_tensor", _to_tensor), ("adjust_hue", _adjust_hue)):
        if _is_as_written(getattr(functional, name), _FUNCTIONAL):
            pillow.wrap(functional, name, hook)
    if _is_as_written(compose.__call__, compose.__module__):
        pillow.wrap(compose, "__call__", _compose)

"""How two samples, or two batches, differ."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

NATIVE_LEVELS = 2

_LEAST_IMAGE_AXES = 3


def _array_differences(ours: Any, theirs: Any, tolerance: float) -> Iterator[str]:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        yield f"is {ours.dtype} {tuple(ours.shape)}, not {theirs.dtype} {tuple(theirs.shape)}"
        return
    with contextlib.suppress(Exception):  # the helpers below take a second to import
        if (ours == theirs).all():
            return
    tolerance *= ours.ndim >= _LEAST_IMAGE_AXES
    levels = {
        torch.float32: tolerance,
        torch.float16: tolerance,
        torch.uint8: NATIVE_LEVELS * bool(tolerance),
    }
    try:
        if isinstance(ours, torch.Tensor):
            atol = levels.get(ours.dtype, 0)
            torch.testing.assert_close(ours, theirs, rtol=0, atol=atol, equal_nan=True)
        else:
            np.testing.assert_array_equal(ours, theirs)
    except AssertionError as error:
        lines = [line for line in str(error).splitlines() if "lements" in line or "bsolute" in line]
        yield "has other values: " + "; ".join(lines)


def differences(ours: Any, theirs: Any, where: str, tolerance: float = 0) -> Iterator[str]:
    """The tolerance is for images of floats. With one, those of bytes have NATIVE_LEVELS."""
    if type(ours) is not type(theirs):
        yield f"{where} is {type(ours).__name__}, not {type(theirs).__name__}"
    elif isinstance(ours, torch.Tensor | np.ndarray | np.generic):
        yield from (f"{where} {text}" for text in _array_differences(ours, theirs, tolerance))
    elif isinstance(ours, Mapping) and list(ours) == list(theirs):
        for name in ours:
            yield from differences(ours[name], theirs[name], f"{where}[{name!r}]", tolerance)
    elif isinstance(ours, list | tuple) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(pair[0], pair[1], f"{where}[{index}]", tolerance)
    elif isinstance(ours, Mapping | list | tuple):
        yield f"{where} has other keys or another length"
    elif hasattr(ours, "__dict__") and (
        dataclasses.is_dataclass(ours) or inspect.getattr_static(ours, "__eq__") is object.__eq__
    ):
        yield from differences(vars(ours), vars(theirs), f"vars({where})", tolerance)
    elif callable(getattr(ours, "equals", None)):  # a table, of pandas or Arrow
        yield from () if ours.equals(theirs) else [f"{where} has other values"]
    elif ours != theirs and repr(ours) != repr(theirs):
        yield f"{where} is {ours!r:.80}, not {theirs!r:.80}"

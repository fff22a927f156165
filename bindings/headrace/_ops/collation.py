"""Collations that Headrace's loader runs in C. These are their definitions, for any loader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data

from headrace._base.transport import SCALAR_TYPES
from headrace._compat.loader import collates_as_written
from headrace._compat.tensors import map_tensors
from headrace._core import Collation, CollationKind


@dataclass(frozen=True)
class ListedBatch:
    """A collate_fn that makes a list of each field: (images, targets), as torchvision's detection
    models take them."""

    def __call__(self, samples: Sequence[Any]) -> Any:
        if not isinstance(samples[0], tuple | list):
            return list(samples)
        return tuple(map(list, zip(*samples, strict=True)))


@dataclass(frozen=True)
class PaddedBatch:
    """A collate_fn that pads each sample's first field with zeros: (padded, sizes, *other fields).

    With one or two axes, as (frames, features), the first is padded and `sizes` has the lengths.
    With more, as (channels, height, width), all others are padded and `sizes` has a row for each
    sample. Of the other fields, numbers become a tensor and anything else a list.

    Args:
        multiple: What the padded sizes are rounded up to.
    """

    multiple: int = 1

    def __post_init__(self) -> None:
        if type(self.multiple) is not int or not 0 < self.multiple < 2**16:
            raise ValueError(f"multiple should be 1 to 65535, but got {self.multiple!r:.60}")

    def _pad(self, arrays: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        first = arrays[0]
        axes = range(1, first.dim()) if first.dim() > 2 else range(1)
        fixed = [
            (array.dtype, [axis in axes or side for axis, side in enumerate(array.shape)])
            for array in arrays
        ]
        for array, kind in zip(arrays, fixed, strict=True):
            if not array.dim() or (array.dim(), kind) != (first.dim(), fixed[0]):
                raise ValueError(
                    f"{first.dtype} of shape {tuple(first.shape)} cannot be padded together with "
                    f"{array.dtype} of shape {tuple(array.shape)}"
                )
        sizes = torch.from_numpy(np.array([[one.shape[axis] for axis in axes] for one in arrays]))
        shape = list(first.shape)
        for axis, longest in zip(axes, sizes.amax(0).tolist(), strict=True):
            shape[axis] = longest + -longest % self.multiple
        padded = first.new_zeros(len(arrays), *shape)
        for slot, array in zip(padded, arrays, strict=True):
            slot[tuple(map(slice, array.shape))] = array
        return padded, sizes if first.dim() > 2 else sizes[:, 0].contiguous()

    def __call__(self, samples: Sequence[Any]) -> Any:
        has_fields = isinstance(samples[0], tuple | list)
        first, *others = zip(*samples, strict=True) if has_fields else [samples]
        if not isinstance(first[0], torch.Tensor | np.ndarray | list):
            raise TypeError(
                f"PaddedBatch pads a first field of arrays, not {type(first[0]).__name__}"
            )
        tensors = (
            one if torch.is_tensor(one) else torch.as_tensor(one, device="cpu") for one in first
        )
        arrays = [tensor.as_subclass(torch.Tensor) for tensor in tensors]
        return *self._pad(arrays), *(
            data.default_collate(list(field))
            if type(field[0]) in (bool, int, float)
            else list(field)
            for field in others
        )


def native_collation(collate_fn: object) -> Collation | None:
    """How C does the same, if it can."""
    if type(collate_fn) is PaddedBatch:
        return Collation(kind=CollationKind.PADDED, multiple=collate_fn.multiple)
    if type(collate_fn) is ListedBatch:
        return Collation(kind=CollationKind.LISTED)
    kinds = (tuple, list, dict, bool, *SCALAR_TYPES)
    is_default = collate_fn is data.default_collate and collates_as_written(kinds)
    return Collation(kind=CollationKind.STACKED) if is_default else None


def _reordered(tensor: torch.Tensor) -> torch.Tensor:
    is_images = tensor.layout is torch.strided and not tensor.is_nested and tensor.dim() == 4
    if not is_images:
        return tensor
    result = tensor.contiguous(memory_format=torch.channels_last)
    return result if type(result) is type(tensor) else result.as_subclass(type(tensor))


def to_channels_last(batch: Any) -> Any:
    return map_tensors(_reordered, batch)


@dataclass(frozen=True)
class ChannelsLast:
    collate_fn: Callable[[Any], Any]

    def __call__(self, samples: Any) -> Any:
        batch = self.collate_fn(samples)
        if type(self.collate_fn) is PaddedBatch:
            return _reordered(batch[0]), *batch[1:]
        return batch if type(self.collate_fn) is ListedBatch else to_channels_last(batch)

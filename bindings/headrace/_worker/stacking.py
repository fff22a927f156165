"""torch's default collation for a bound worker, which need not hold a batch's images twice."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from headrace._base.transport import Stack
from headrace._compat.loader import collates_as_written


def _are_images(column: Sequence[Any]) -> bool:
    return all(
        type(one) is torch.Tensor
        and one.layout is torch.strided
        and one.is_cpu
        and one.dtype is torch.float32
        and not (one.is_nested or one.requires_grad)
        and one.dim() == 3
        and one.shape == column[0].shape
        for one in column
    )


def _fields(sample: Any) -> list[Any]:
    kind = type(sample)
    return list(sample if kind is dict else range(len(sample)) if kind in (tuple, list) else ())


def collate(samples: Any) -> Any:
    """Each field that holds images becomes a Stack."""
    first = samples[0]
    fields = _fields(first)
    if (
        not any(_are_images([first[field]]) for field in fields)
        or any(type(one) is not type(first) or _fields(one) != fields for one in samples)
        or not collates_as_written((dict, list, tuple))
    ):
        return default_collate(samples)
    # A dict's fields are gathered in lists, and a sequence's in tuples, which shows for strings.
    gather: Any = list if type(first) is dict else tuple
    columns = [gather(one[field] for one in samples) for field in fields]
    made = [Stack(one) if _are_images(one) else default_collate(one) for one in columns]
    return dict(zip(fields, made, strict=True)) if type(first) is dict else made

"""Under torch, tensors of a batch that share their memory still do when they arrive."""

import collections
import io
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from headrace._base.transport import TensorPickler, can_export, load_pickle

_DEEPEST = 8
_LONGEST_MIXED = 64  # a longer list that begins with a number or a text holds nothing else
_LEAST_TABLE = 256 << 10


def _tensors(value: Any, seen: set[int], depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if type(value) is torch.Tensor and value.layout is torch.strided and value.is_cpu:
            yield value
        return
    if isinstance(value, type) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, list | tuple):
        is_flat = len(value) > _LONGEST_MIXED and isinstance(value[0], int | float | str | bytes)
        parts: Any = () if is_flat else value
    else:
        parts = dict.values(value if isinstance(value, dict) else getattr(value, "__dict__", {}))
    for part in parts if depth < _DEEPEST else ():
        if not isinstance(part, int | float | str | bytes):
            yield from _tensors(part, seen, depth + 1)


def _view(memory: torch.Tensor, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(memory.untyped_storage(), *layout)


class _ViewPickler(TensorPickler):
    memories: Mapping[int, torch.Tensor]

    def reducer_override(self, value: Any) -> Any:
        if can_export(value):
            memory = self.memories.get(value.untyped_storage().data_ptr(), value)
            if memory is not value:
                layout = value.storage_offset(), tuple(value.shape), value.stride()
                return _view, (memory, value.dtype, *layout)
        return super().reducer_override(value)


class _WithViews:
    """It is unpickled as the batch itself."""

    def __init__(self, batch: object, memories: Mapping[int, torch.Tensor]) -> None:
        self._batch, self._memories = batch, memories

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        pickler = _ViewPickler(file, False)
        pickler.memories = self._memories
        pickler.dump(self._batch)
        return load_pickle, (file.getvalue(), *pickler.tensors)


def keeping_views(batch: object) -> object:
    users = collections.defaultdict(list)
    for tensor in _tensors(batch, set()):
        if not tensor.is_nested and tensor.numel():
            users[tensor.untyped_storage().data_ptr()].append(tensor)
    memories = {}
    for address, tensors in users.items():
        storage = max((one.untyped_storage() for one in tensors), key=lambda one: one.nbytes())
        # A dataset's whole table is not sent for the sake of a few of its rows.
        most = max(_LEAST_TABLE, 16 * sum(tensor.nbytes for tensor in tensors))
        if len(tensors) > 1 and storage.nbytes() <= most:
            memories[address] = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return _WithViews(batch, memories) if memories else batch

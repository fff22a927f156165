"""The part of moving objects between processes that needs Python: the extension's hooks."""

import hashlib
import io
import pickle
from array import array
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from headrace import _core
from headrace._compat.tensors import compacted, typed_storage, untyped

# NumPy scalars that torch's collation turns into a tensor of the same type.
SCALAR_TYPES = frozenset(
    {np.bool_, np.uint8, np.int8, np.int16, np.int32, np.int64, np.float16, np.float32, np.float64}
)

# Protocol 5 would hand read-only arrays to the user.
_PROTOCOL = 4


def _export_tensor(tensor: torch.Tensor) -> object:
    """A DLPack capsule, or None if the tensor is more than its bytes. C checks the capsule."""
    if tensor.requires_grad or tensor.__dict__ or tensor.is_conj() or tensor.is_neg():
        return None
    try:
        return to_dlpack(tensor)
    except (BufferError, RuntimeError):  # sparse, quantised, nested
        return None


def can_export(value: Any) -> bool:
    is_usual = type(value) is torch.Tensor and value.is_cpu and not value.is_nested
    return is_usual and value.dim() <= _core.MAX_DIMENSIONS and _export_tensor(value) is not None


class Stack:
    """Stands for torch.stack of tensors of one shape and dtype. Images are written one by one."""

    __slots__ = ("_parts",)

    def __init__(self, parts: Sequence[torch.Tensor]) -> None:
        self._parts = parts

    def parts(self) -> list[torch.Tensor]:
        return list(self._parts)

    def make(self) -> torch.Tensor:
        return torch.stack(self.parts())

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.detach, (self.make(),)


def _tensor_at(index: int) -> torch.Tensor:
    """Stands for a tensor in a pickle; _Unpickler puts the real lookup in its place."""
    raise pickle.UnpicklingError(f"tensor {index} is not part of this pickle")


class TensorPickler(ForkingPickler):
    """As torch's workers pickle, but it leaves the bytes of tensors out, to be copied only once."""

    def __init__(self, file: io.BytesIO, is_sample: bool) -> None:
        super().__init__(file, _PROTOCOL)
        self.is_sample = is_sample
        self.tensors: list[torch.Tensor] = []

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor and can_export(value):
            self.tensors.append(value)
            return _tensor_at, (len(self.tensors) - 1,)
        if isinstance(value, torch.Tensor):
            return compacted(value).__reduce_ex__(_PROTOCOL)
        if kind is torch.TypedStorage and untyped(value).device.type == "cpu":
            data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(untyped(value))
            return typed_storage, (data, value.dtype)
        if torch.is_storage(value):  # or torch would move it to shared memory
            return value.__reduce_ex__(_PROTOCOL)
        if kind is np.ndarray and not value.dtype.isnative and not value.dtype.names:
            # NumPy's own pickle would swap the bytes.
            return np.ndarray.view, (value.view(value.dtype.newbyteorder()), value.dtype)
        if kind is object and self.is_sample:
            raise pickle.PicklingError("collate_fn would not know a copy of this sentinel")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    tensors: tuple[torch.Tensor, ...]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.tensors.__getitem__ if found is _tensor_at else found


def _dumps(value: object, is_sample: bool) -> tuple[object, ...]:
    file = io.BytesIO()
    pickler = TensorPickler(file, is_sample)
    pickler.dump(value)
    return file.getvalue(), *pickler.tensors


def load_pickle(data: bytes, *tensors: torch.Tensor) -> object:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.tensors = tensors
    return unpickler.load()


def _canonical(key: object) -> object:
    """A form of the key whose repr is the same in every run; a pickle's bytes need not be."""
    if isinstance(key, np.ndarray | np.generic | torch.Tensor):
        key = key.tolist()
    if isinstance(key, tuple | list):
        return [_canonical(part) for part in key]
    if isinstance(key, set | frozenset):
        return sorted(repr(_canonical(part)) for part in key)
    if isinstance(key, dict):
        return sorted(repr(_canonical(item)) for item in key.items())
    if key is None or isinstance(key, int | float | str | bytes):
        return key
    return pickle.dumps(key, _PROTOCOL)


def _number(key: object) -> int:
    canonical = _canonical(key)
    if isinstance(canonical, int) and -(2**63) <= canonical < 2**63:
        return int(canonical)
    digest = hashlib.blake2b(ascii(canonical).encode(), digest_size=8).digest()
    # Negative, so that it is no dataset's index.
    return -1 - (int.from_bytes(digest, "little") >> 1)


def key_number(key: object) -> int:
    """The key, or a hash that is the same in every run."""
    try:
        return _number(key)
    except Exception:  # it cannot be pickled, which is fine without workers
        return -1


def key_numbers(keys: Sequence[Any]) -> "array[int]":
    try:
        return array("q", keys)
    except (TypeError, OverflowError):
        return array("q", map(key_number, keys))


class Unnumbered:
    """A message to a worker, which travels as a key but is no sample's."""


def describe_key(key: object) -> tuple[int, bytes]:
    """The number under which a key is seeded and measured, and its pickle."""
    if isinstance(key, Unnumbered):
        return -1, pickle.dumps(key, _PROTOCOL)
    if isinstance(key, torch.Tensor):
        key = key.clone()  # or each key would carry the whole tensor that it is a view of
    return _number(key), pickle.dumps(key, _PROTOCOL)


def restore_key(number: int, name: bytes | None) -> Any:
    return pickle.loads(name) if name else number


def install_hooks() -> None:
    _core.set_hooks(
        torch.Tensor,
        np.ndarray,
        Stack,
        SCALAR_TYPES,
        _export_tensor,
        from_dlpack,
        _dumps,
        load_pickle,
        describe_key,
    )

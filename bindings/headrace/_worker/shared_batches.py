"""How a batch leaves one of torch's own workers: as torch sends it, except that its memory does not
count against /dev/shm and the trainer keeps no descriptor for it."""

import functools
import io
import os
import pickle
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions
from torch.utils.dlpack import from_dlpack

from headrace import _core
from headrace._compat import processes
from headrace._compat.tensors import compacted

_LARGEST_INLINE = 32 << 10
_LEAST_TABLE = 256 << 10


def _by_descriptor() -> bool:
    """The other strategy is for batches of more tensors than there are descriptors."""
    return bool(torch.multiprocessing.get_sharing_strategy() == "file_descriptor")


def _new_storage(kind: Any, size: int, *, device: Any = "cpu") -> Any:
    if size <= _LARGEST_INLINE or torch.device(device).type != "cpu":
        return kind(size, device=device)
    if not _by_descriptor():
        return processes.torchs_shared_storage(size, device=device)
    file = _core.create_memory_file("headrace")
    try:
        os.posix_fallocate(file, 0, size)
        return processes.storage_in_file(file, size)
    except OSError as error:
        raise MemoryError(f"cannot get {size} bytes of shared memory: {error.strerror}") from None
    finally:
        os.close(file)


def collate_into_anonymous_memory() -> None:
    processes.replace_shared_storage(_new_storage)


def _from_bytes(content: bytes) -> torch.UntypedStorage:
    return torch.UntypedStorage.from_buffer(content, dtype=torch.uint8)


def _from_file(handle: Any, size: int) -> torch.UntypedStorage:
    file = handle.detach()
    try:
        return from_dlpack(_core.map_file(file, size)).untyped_storage()
    finally:
        os.close(file)


def _reduce_storage(storage: Any) -> Any:
    size = storage.nbytes()
    if storage.device.type != "cpu" or not size:
        return reductions.reduce_storage(storage)
    if size <= _LARGEST_INLINE:
        return _from_bytes, (
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy().tobytes(),
        )
    if not _by_descriptor():
        return reductions.reduce_storage(storage)
    if processes.file_of_storage(storage) < 0:
        storage = _new_storage(torch.UntypedStorage, size).copy_(storage)
    return _from_file, (DupFd(processes.file_of_storage(storage)), size)


def _reduce_tensor(sent: set[int], tensor: torch.Tensor) -> Any:
    """torch would move a dataset's whole table to shared memory to send one row of it."""
    if tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested:
        storage = tensor.untyped_storage()
        large = storage.nbytes() > max(_LEAST_TABLE, 16 * tensor.nbytes)
        if large and not storage.is_shared() and storage.data_ptr() not in sent:
            return reductions.reduce_tensor(compacted(tensor))
        sent.add(storage.data_ptr())
    return reductions.reduce_tensor(tensor)


class Packed:
    """It is pickled at once. torch's queue would do that later, and hang if it failed."""

    def __init__(self, batch: object) -> None:
        file = io.BytesIO()
        pickler: Any = ForkingPickler(file)
        pickler.dispatch_table[torch.UntypedStorage] = _reduce_storage
        pickler.dispatch_table[torch.Tensor] = functools.partial(_reduce_tensor, set())
        pickler.dump(batch)
        self._content = file.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._content,)


class Unreadable:
    def __init__(self, error: Exception) -> None:
        self.error = error


def _unpack(content: bytes) -> Any:
    try:
        return pickle.loads(content)
    except Exception as error:
        if processes.is_transport_error(error):
            raise
        return Unreadable(error)

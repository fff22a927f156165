"""A daemon's workers. What they make goes to other programs, which unpickle nothing."""

import dataclasses
import functools
import sys
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from headrace import _core
from headrace._base.transport import SCALAR_TYPES
from headrace._compat.tensors import as_plain_tensor
from headrace._worker.config import WorkerConfig
from headrace._worker.loop import WorkerLoop
from headrace._worker.makers import IndexedMaker


def plain(value: Any) -> Any:
    """With each part as its base type."""
    if isinstance(value, torch.Tensor):
        return as_plain_tensor(value)
    if isinstance(value, Mapping):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "SU" else np.asarray(value)
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or type(value) in (bool, *SCALAR_TYPES):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(
        f"the batch holds a {type(value).__name__}, which could only be sent as a pickle"
    )


class SampleLoop(WorkerLoop):
    """Makes single samples, and collates them for the jobs that cannot."""

    _sends_images_as_bytes = False  # the protocol has only one image, as a sample's first field

    def _open_maker(self) -> IndexedMaker:
        users = super()._open_maker()
        maker = IndexedMaker(users.dataset, lambda samples: plain(users.collate(samples)), True)
        maker.load = functools.partial(self._load_item, users)
        return maker

    def _load_item(self, users: IndexedMaker, key: Any) -> Any:
        return users.fetch([key])[0]

    def _wrap(self, where: str, collating: bool = False) -> str:
        error = sys.exc_info()[1]
        text = f"{type(error).__name__} {where}: {error}\n\n{traceback.format_exc()}"
        return text.encode(errors="backslashreplace").decode()

    def _must_collate_here(self) -> bool:
        """Its samples go to several jobs, so it cannot keep them."""
        return False

    def _cannot_pickle(self, port: _core.Port, key: object) -> None:
        port.put(self._failure(key), True)


class BatchLoop(SampleLoop):
    """To the daemon, each of its batches is one sample."""

    takes_batches_as_keys = True

    def __init__(self, config: WorkerConfig, slot: int) -> None:
        super().__init__(dataclasses.replace(config, stacked=False), slot)

    def _load_item(self, users: IndexedMaker, key: Any) -> Any:
        return plain(users.make(key if users.batched else [key]))

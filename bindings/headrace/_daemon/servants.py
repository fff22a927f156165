"""A daemon's workers. What they make goes to other programs, which unpickle nothing."""

import dataclasses
import sys
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from headrace import _core
from headrace._transport import SCALAR_TYPES
from headrace._worker import Assignment, Servant


def plain(value: Any) -> Any:
    """With each part as its base type."""
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunctionSubclass():
            return value.detach().resolve_conj().resolve_neg()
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


class SampleServant(Servant):
    """Makes single samples, and collates them for the jobs that cannot."""

    def __init__(self, assignment: Assignment, slot: int) -> None:
        self.fetches = assignment.fetch_batches
        own = dataclasses.replace(
            assignment,
            collate_fn=lambda samples: plain(assignment.collate_fn(samples)),
            fetch_batches=False,
            gather_rows=False,
        )
        super().__init__(own, slot)

    def initialise(self) -> bool:
        kept = super().initialise()
        self._load_one, self.load = self.load, self._load_item
        return kept

    def _load_item(self, key: Any) -> Any:
        return self.dataset.__getitems__([key])[0] if self.fetches else self._load_one(key)

    def _wrap(self, where: str) -> str:
        error = sys.exc_info()[1]
        text = f"{type(error).__name__} {where}: {error}\n\n{traceback.format_exc()}"
        return text.encode(errors="backslashreplace").decode()

    def _cannot_pickle(self, port: _core.Port, key: object) -> None:
        port.put(self._failure(key), True)


class BatchServant(SampleServant):
    """To the daemon, each of its batches is one sample."""

    def __init__(self, assignment: Assignment, slot: int) -> None:
        super().__init__(dataclasses.replace(assignment, stacked=False), slot)

    def _load_item(self, key: Any) -> Any:
        if self.fetches:
            samples = self.dataset.__getitems__(key)
        elif self.assignment.batched:
            samples = [self._load_one(one) for one in key]
        else:
            samples = self._load_one(key)
        return self.assignment.collate_fn(samples)

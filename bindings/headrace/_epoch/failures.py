"""The samples that have failed in an epoch."""

import contextlib
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from headrace._plan.datasets import path_of
from headrace._plan.settings import Settings
from headrace._worker.errors import ErrorPolicy, PendingFailure, as_exception

_LONGEST_TEXT = 2000  # of an error in a saved state


@dataclass(frozen=True)
class Failure:
    """An entry of `DataLoader.errors`."""

    key: Any
    path: str | None
    error: Exception
    replacement: Any = None


def _reworded(error: Exception, text: str) -> Exception:
    try:
        return type(error)(f"{text}: {error}")
    except Exception:
        return RuntimeError(f"{text}: {error}")


def _plain(key: Any) -> Any:
    """In a form that a weights-only load accepts."""
    if isinstance(key, np.ndarray | np.generic | torch.Tensor):
        return _plain(key.tolist())
    if isinstance(key, tuple | list):
        return (tuple if isinstance(key, tuple) else list)(map(_plain, key))
    return key if type(key) in (int, float, str, bool, type(None)) else repr(key)


def _export(failure: Failure) -> list[Any]:
    kind = type(failure.error)
    error = [kind.__module__, kind.__qualname__, str(failure.error)[-_LONGEST_TEXT:]]
    return [_plain(failure.key), failure.path, error, _plain(failure.replacement)]


def _rebuilt(module: str, name: str, text: str) -> Exception:
    """Of its own type, if the program has that."""
    with contextlib.suppress(Exception):
        kind: Any = functools.reduce(getattr, name.split("."), sys.modules[module])
        if issubclass(kind, Exception):
            error: Exception = kind(text)
            return error
    return RuntimeError(f"{name}: {text}")


class FailureLog:
    """One epoch's failures. They count as their batches are delivered, so timing plays no part."""

    def __init__(self, settings: Settings) -> None:
        self.policy = ErrorPolicy(settings)
        self.failures: list[Failure] = []
        self._exported: list[tuple[int, list[Any]]] = []
        self._dataset, self._most = settings.dataset, settings.options.max_errors

    def save(self, batches: int) -> list[list[Any]]:
        """The failures among the first so many batches."""
        return [entry for number, entry in self._exported if number <= batches]

    def restore(self, saved: list[list[Any]]) -> None:
        self._exported = [(0, entry) for entry in saved]
        self.failures += [
            Failure(key, path, _rebuilt(*error), replacement)
            for key, path, error, replacement in saved
        ]

    def enter(
        self, number: int, keys: Sequence[Any], pending: Sequence[PendingFailure | None]
    ) -> list[Any]:
        """Lists the failures of a batch, counted from 1. Returns the keys that it really holds."""
        held: list[Any] = []
        objection = None
        for key, failure in zip(keys, pending, strict=True):
            held += (key,) if failure is None else failure.replacement
            if failure is None:
                continue
            error = as_exception(failure.problem, [key])
            if len(self.failures) >= self._most:
                text = f"more than max_errors={self._most} samples have failed in this epoch"
                objection = objection or _reworded(error, text)
                continue
            path = path_of(self._dataset, key)
            self.failures.append(Failure(key, path, error, *failure.replacement))
            self._exported.append((number, _export(self.failures[-1])))
            if self.policy.replaces and not failure.replacement:
                objection = objection or _reworded(error, "no other sample could replace this one")
        if objection is not None:
            raise objection
        return held

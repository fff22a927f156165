"""The samples that have failed in an epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headrace._plan.datasets import path_of
from headrace._plan.settings import Settings
from headrace._worker.errors import ErrorPolicy, PendingFailure, as_exception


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


class FailureLog:
    """One epoch's failures. They count as their batches are delivered, so timing plays no part."""

    def __init__(self, settings: Settings) -> None:
        self.policy = ErrorPolicy(settings)
        self.failures: list[Failure] = []
        self._dataset, self._most = settings.dataset, settings.options.max_errors

    def enter(self, keys: Sequence[Any], pending: Sequence[PendingFailure | None]) -> list[Any]:
        """Lists a batch's failures, and returns the keys that it really holds."""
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
            if self.policy.replaces and not failure.replacement:
                objection = objection or _reworded(error, "no other sample could replace this one")
        if objection is not None:
            raise objection
        return held

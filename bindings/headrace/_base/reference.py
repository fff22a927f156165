"""A weak reference that a pickle or a copy leaves behind."""

import weakref
from typing import Any


class LocalReference:
    def __init__(self, target: object = None) -> None:
        self._reference = None if target is None else weakref.ref(target)

    def __call__(self) -> Any:
        return self._reference and self._reference()

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalReference, ()

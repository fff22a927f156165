"""What a forked child must give up, because it is its parent's."""

import os
import weakref
from typing import Protocol, TypeVar


class Owned(Protocol):
    def disown(self) -> None:
        """In the child. It must not disturb the parent's use."""


_Kind = TypeVar("_Kind")
_owned: weakref.WeakSet[Owned] = weakref.WeakSet()


def register(owned: Owned) -> None:
    _owned.add(owned)


def registered(kind: type[_Kind]) -> list[_Kind]:
    """This process's own, that are still alive."""
    return [owned for owned in list(_owned) if isinstance(owned, kind)]


def _disown_all() -> None:
    for owned in list(_owned):
        owned.disown()
    _owned.clear()


os.register_at_fork(after_in_child=_disown_all)

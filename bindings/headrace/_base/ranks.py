"""This process's place in a distributed run."""

import contextlib
import datetime
import pickle
import time
from typing import Any

import torch.distributed

_PATIENCE = datetime.timedelta(seconds=2)
_SECONDS_TO_AGREE = 20


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def world_size() -> int:
    return torch.distributed.get_world_size() if is_distributed() else 1


def of_all_ranks(value: Any, name: str | None = None) -> list[Any]:
    """With a name, the other ranks need not call."""
    if name is not None:
        return _of_ranks_that_come(name, value)
    values = [value] * world_size()
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def all_agree(name: str, value: str) -> bool:
    """Whether every rank gives the same value for that name in time, and not an empty one. Each
    gets the same answer, whenever it asks, and none has to."""
    if world_size() == 1:
        return bool(value)
    store: Any = torch.distributed.group.WORLD.get_group_store()  # type: ignore[union-attr]
    answer, *keys = (f"headrace/{name}/{part}" for part in ("answer", *range(world_size())))
    store.set(keys[torch.distributed.get_rank()], value)
    deadline = time.monotonic() + _SECONDS_TO_AGREE * bool(value)
    while not (store.check(keys) or store.check([answer])) and time.monotonic() < deadline:
        time.sleep(0.01)
    agree = value and store.check(keys) and {store.get(key) for key in keys} == {value.encode()}
    return bool(store.compare_set(answer, "", "yes" if agree else "no") == b"yes")


def _of_ranks_that_come(name: str, value: Any) -> list[Any]:
    """The first rank waits a little for the others' values. Those that are late are None."""
    values: list[Any] = [None] * world_size()
    rank = torch.distributed.get_rank() if is_distributed() else 0
    keys = [f"headrace/{name}/{other}" for other in range(len(values))]
    with contextlib.suppress(AttributeError, RuntimeError):  # there is no store, or it has gone
        store: Any = torch.distributed.group.WORLD.get_group_store()  # type: ignore[union-attr]
        store.set(keys[rank], pickle.dumps(value))
        if rank == 0:
            with contextlib.suppress(RuntimeError):
                store.wait(keys, _PATIENCE)
            values = [pickle.loads(store.get(key)) if store.check([key]) else None for key in keys]
    values[rank] = value
    return values

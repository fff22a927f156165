"""Two common troubles of worker processes that no timing shows."""

import contextlib
import itertools
import os
import sys
from typing import Any, NamedTuple

from torch.utils import data

from headrace._base import machine
from headrace._base.format import format_bytes

_LEAST_BYTES = 16 << 20
_ITEMS_WEIGHED = 8


class LargeList(NamedTuple):
    name: str
    items: int
    bytes: int


def _weigh(item: Any) -> int:
    parts = item.values() if type(item) is dict else item if type(item) in (list, tuple) else ()
    return sys.getsizeof(item) + sum(map(sys.getsizeof, itertools.islice(parts, _ITEMS_WEIGHED)))


def _lists(name: str, value: Any, depth: int) -> list[LargeList]:
    if type(value) in (list, tuple, dict) and value:
        items = value.values() if type(value) is dict else value
        some = list(itertools.islice(items, _ITEMS_WEIGHED))
        if not isinstance(some[0], data.Dataset):
            return [LargeList(name, len(value), len(value) * sum(map(_weigh, some)) // len(some))]
        parts = {f"[{place}]": one for place, one in enumerate(some)}
    else:
        parts = {f".{key}": one for key, one in getattr(value, "__dict__", {}).items()}
    found = (_lists(name + key, one, depth - 1) for key, one in parts.items() if depth)
    return list(itertools.chain.from_iterable(found))


def largest_list(dataset: Any) -> LargeList | None:
    with contextlib.suppress(Exception):  # an object that objects to being looked at
        found = max(_lists("dataset", dataset, 3), key=lambda one: one.bytes)
        return found if found.bytes >= _LEAST_BYTES else None
    return None


def find(pids: list[int], threads: int, held: LargeList | None) -> dict[str, str]:
    """By their labels in a report. `threads` are C's workers, which run where the trainer may."""
    found, cpus = {}, set()
    for pid in [0] if threads else pids:
        with contextlib.suppress(OSError):  # it has ended
            cpus |= os.sched_getaffinity(pid)
    if len(cpus) == 1 < min(threads or len(pids), os.cpu_count() or 1):
        found["one core"] = (
            f"all workers are confined to CPU {min(cpus)}; look at taskset, the job's CPU binding, "
            "OMP_PROC_BIND, KMP_AFFINITY and worker_init_fn"
        )
    if held and pids and not threads and (own := machine.private_bytes(pids[0])) > held.bytes / 2:
        found["growth"] = (
            f"a worker has come to hold {format_bytes(own)} of its own: {held.name} has "
            f"{held.items:,} Python objects, which each worker copies as it reads them; keep them "
            "in a NumPy array or an Arrow table"
        )
    return found

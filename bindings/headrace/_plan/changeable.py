"""Whether the trainer can change a worker's copy of a dataset, and whether its use has."""

import collections
import contextlib
import dis
import mmap
import multiprocessing.synchronize
import pickle
import random
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headrace._base.decision import Decision
from headrace._compat import hugging_face
from headrace._compat.processes import is_ctypes_data, may_be_shared
from headrace._plan.walk import PLAIN, codes, users_functions, walk, within_reach

_MOST_NUMBERS = 4096  # of one array
_ASSIGNING = {"STORE_ATTR", "STORE_GLOBAL"}
_CHANGING = {*_ASSIGNING, "STORE_SUBSCR", "STORE_DEREF", "DELETE_ATTR", "DELETE_SUBSCR"}
_CHANGERS = {"append", "extend", "next", "pop", "popleft", "setattr", "setdefault", "update"}


def _is_shared(value: object, pickled: bool) -> bool:
    if isinstance(value, torch.Tensor):
        # Pickling for a worker moves a tensor to shared memory.
        return value.is_cpu and value.layout is torch.strided and (pickled or value.is_shared())
    if isinstance(value, mmap.mmap):
        return not value.closed and not memoryview(value).readonly
    if is_ctypes_data(value):
        return may_be_shared(value)
    modules = (kind.__module__ for kind in type(value).__mro__)
    return any(str(module).startswith("multiprocessing.") for module in modules) and not isinstance(
        value, multiprocessing.synchronize.Lock | multiprocessing.synchronize.RLock
    )


def may_change(*roots: object, pickled: bool, within_epoch: bool = False) -> Decision[bool]:
    try:
        values = [value for value in walk(roots) if not isinstance(value, PLAIN)]
    except OverflowError:
        return Decision(True, "it holds too much to look through")
    # A Hugging Face stream shares its epoch's number, and reads that as it begins.
    streams = filter(hugging_face.is_stream, values if within_epoch else ())
    epochs = {id(part) for stream in streams for part in vars(stream).values()}
    for value in values:
        with contextlib.suppress(Exception):
            if not within_epoch and hasattr(type(value), "set_epoch"):
                return Decision(True, f"{type(value).__name__} has set_epoch")
            if id(value) not in epochs and _is_shared(value, pickled):
                return Decision(True, f"it holds a {type(value).__name__} in shared memory")
    return Decision(False)


def _has_any(code: types.CodeType, instructions: set[str]) -> bool:
    return any(dis.opname[number] in instructions for number in code.co_code[::2])


def assigns_attributes(*roots: object) -> bool:
    """Whether the code that makes their samples does."""
    functions = users_functions(within_reach(*roots))
    return any(_has_any(code, _ASSIGNING) for one in functions for code in codes(one.__code__))


def changes_anything(functions: list[types.FunctionType]) -> bool:
    return any(
        _has_any(code, _CHANGING) or not _CHANGERS.isdisjoint(code.co_names)
        for function in functions
        for code in codes(function.__code__)
    )


def may_keep_state(*roots: object) -> bool:
    """Whether that code changes anything that a later sample might read."""
    return changes_anything(users_functions(within_reach(*roots)))


def shares_memory(values: list[Any]) -> bool:
    """Through multiprocessing, as with a queue."""
    for value in values:
        with contextlib.suppress(Exception):
            if not isinstance(value, torch.Tensor | mmap.mmap) and _is_shared(value, False):
                return True
    return False


def _mark(value: Any) -> object:
    """What would change with the value, apart from its parts."""
    if isinstance(value, PLAIN):
        return value if value == value else "NaN"
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.RandomState | np.random.Generator | torch.Generator):
        return pickle.dumps(value)
    if isinstance(value, Iterator):
        raise TypeError("its place cannot be seen")
    if isinstance(value, np.ndarray | torch.Tensor):
        first = np.asarray(value).flat[:_MOST_NUMBERS]
        return id(value), zlib.crc32(first.tobytes())
    return len(value) if isinstance(value, dict | list | set | collections.deque) else type(value)


def fingerprint(*roots: object) -> object:
    """It is equal to an earlier one if nothing is seen to have changed. None if that is unknown."""
    try:
        return [_mark(value) for value in walk(roots, only_called=True)]
    except Exception:
        return None

"""Whether the trainer can change what a persistent worker's copy of a dataset gives."""

import collections
import ctypes
import functools
import gc
import itertools
import mmap
import multiprocessing.synchronize
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

_MOST_OBJECTS = 5000
_MOST_ITEMS = 32  # of one container; long ones hold samples or paths
_CTYPES_DATA = ctypes.Array.__base__ or ctypes.Array


def _is_shared(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_cpu and value.layout is torch.strided and value.is_shared()
    if isinstance(value, mmap.mmap):
        return not value.closed and not memoryview(value).readonly
    if isinstance(value, _CTYPES_DATA):
        return hasattr(value, "_wrapper")  # from multiprocessing's heap
    modules = (kind.__module__ for kind in type(value).__mro__)
    return any(str(module).startswith("multiprocessing.") for module in modules) and not isinstance(
        value, multiprocessing.synchronize.Lock | multiprocessing.synchronize.RLock
    )


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return itertools.islice(value.values(), _MOST_ITEMS)
    if isinstance(value, list | tuple):
        return value[:_MOST_ITEMS]
    if isinstance(value, np.ndarray):
        return [value.base]
    if isinstance(value, memoryview):
        return [value.obj]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        return [*named, *gc.get_referents(*(value.__closure__ or ())), value.__defaults__]
    if isinstance(value, type | types.ModuleType):
        return ()
    own = [getattr(type(value), name, None) for name in ("__getitem__", "__call__")]
    return [*getattr(value, "__dict__", {}).values(), *own]


def why_it_may_change(*roots: object) -> str | None:
    queue = collections.deque(roots)
    seen: dict[int, object] = {}
    while queue and len(seen) < _MOST_OBJECTS:
        value = queue.popleft()
        if id(value) in seen or isinstance(value, str | bytes | int | float | None):
            continue
        seen[id(value)] = value
        try:
            if hasattr(type(value), "set_epoch"):
                return f"{type(value).__name__} has set_epoch"
            if _is_shared(value):
                return f"it holds a {type(value).__name__} in shared memory"
            queue.extend(_parts(value))
        except Exception:  # an object that objects to being looked at
            continue
    return None

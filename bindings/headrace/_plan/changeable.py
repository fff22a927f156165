"""Whether the trainer can change a worker's copy of a dataset, and whether its use has."""

import collections
import contextlib
import dis
import functools
import gc
import itertools
import mmap
import multiprocessing.synchronize
import pickle
import random
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from headrace._base.decision import Decision
from headrace._compat import hugging_face
from headrace._compat.processes import is_ctypes_data, may_be_shared

_LIBRARIES = {"PIL", "datasets", "numpy", "pandas", "pyarrow", "torch", "torchvision"}
_MOST_OBJECTS = 20_000
_MOST_ITEMS = 32  # of one container; long ones hold samples or paths
_MOST_NUMBERS = 4096  # of one array
_SETTING_UP = {"__init__", "__post_init__", "__setstate__", "set_epoch"}
_PLAIN = (str, bytes, int, float, type(None))


def _is_users(module_name: object) -> bool:
    package = str(module_name).partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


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


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple):
        items = (
            itertools.islice(value.values(), _MOST_ITEMS)
            if isinstance(value, dict)
            else value[:_MOST_ITEMS]
        )
        return [*items, *getattr(value, "__dict__", {}).values(), type(value)]
    if isinstance(value, np.ndarray):
        return [value.base]
    if isinstance(value, memoryview):
        return [value.obj]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        return [
            *_named_by(value),
            *gc.get_referents(*(value.__closure__ or ())),
            value.__defaults__,
        ]
    if isinstance(value, type):
        return [
            part
            for kind in value.__mro__
            if _is_users(kind.__module__)
            for part in vars(kind).values()
        ]
    if isinstance(value, types.ModuleType):
        return ()
    if isinstance(value, property | staticmethod | classmethod) or not hasattr(value, "__dict__"):
        return [*gc.get_referents(value)[:_MOST_ITEMS], type(value)]
    return [*vars(value).values(), type(value)]


def _codes(function: types.FunctionType) -> list[types.CodeType]:
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return codes


def _named_by(function: types.FunctionType) -> list[Any]:
    """The globals that it uses, and what it takes from modules among them."""
    if not _is_users(function.__module__):
        return []
    names = {name for code in _codes(function) for name in code.co_names}
    found = [function.__globals__.get(name) for name in names]
    modules = [module for module in found if isinstance(module, types.ModuleType)]
    own = [m for m in modules if _is_users(m.__name__)]
    return found + [vars(module).get(name) for module in own for name in names]


def _walk(roots: Iterable[object]) -> Iterator[Any]:
    """It raises OverflowError if there is too much."""
    queue = collections.deque(roots)
    seen: dict[int, object] = {}
    while queue:
        if len(seen) > _MOST_OBJECTS:
            raise OverflowError
        value = queue.popleft()
        if id(value) in seen:
            continue
        yield value
        if not isinstance(value, _PLAIN):
            seen[id(value)] = value
            with contextlib.suppress(Exception):  # an object that objects to being looked at
                queue.extend(_parts(value))


def may_change(*roots: object, pickled: bool, within_epoch: bool = False) -> Decision[bool]:
    try:
        values = [value for value in _walk(roots) if not isinstance(value, _PLAIN)]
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


def assigns_attributes(*roots: object) -> bool:
    """Whether any of their code does, apart from what sets an object up."""
    stores = {dis.opmap["STORE_ATTR"], dis.opmap["STORE_GLOBAL"]}
    try:
        return any(
            not stores.isdisjoint(code.co_code[::2])
            for value in _walk(roots)
            if isinstance(value, types.FunctionType) and value.__name__ not in _SETTING_UP
            for code in (_codes(value) if _is_users(value.__module__) else ())
        )
    except OverflowError:
        return True


def _mark(value: Any) -> object:
    """What would change with the value, apart from its parts."""
    if isinstance(value, _PLAIN):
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
        return [_mark(value) for value in _walk(roots)]
    except Exception:
        return None

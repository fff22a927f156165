"""A digest of all that decides a dataset's samples: its data, and the user's code with whatever
that names. It is the same in any process, under any module name. Where in doubt, it differs."""

import argparse
import contextlib
import dis
import enum
import functools
import hashlib
import importlib
import importlib.util
import logging
import os
import pickle
import random
import re
import sys
import sysconfig
import threading
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data

from headrace._ops.routine import Store
from headrace._plan.randomness import generators_among
from headrace._plan.walk import codes, is_users

_PLAIN = (str, bytes, int, float, complex, bool, type(None), type(...), range)
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_WITHOUT_EFFECT = (
    logging.Logger,
    type(threading.Lock()),
    type(threading.RLock()),
    type(os.environ),
)
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
# What a constructor did shows in the object. The others tell where or when a class was made.
_IDLE_MEMBERS = re.compile(
    r"_abc_impl|__(init|repr|module|doc|firstlineno|slotnames|orig_bases|parameters|annot\w+"
    r"|dataclass_\w+|static_attributes)__"
)
_LIBRARIES = (f"{sysconfig.get_path('stdlib')}/", "<frozen", f"{Path(__file__).parents[1]}/")
_LOOKING_UP = {"getattr", "vars", "__dict__", "attrgetter", "eval", "globals"}
_LONG = 64  # items, from which on a container is first tried as plain data


def _is_own_file(path: str | None) -> bool:
    path = path or ""
    return "-packages/" not in path and not path.startswith(_LIBRARIES)


def _is_own_module(name: str) -> bool:
    module = sys.modules.get(name)
    is_built_in = name.partition(".")[0] in sys.stdlib_module_names
    return not is_built_in and _is_own_file(getattr(module, "__file__", None))


def _library(name: str) -> tuple[str, str]:
    name = getattr(getattr(sys.modules.get(name), "__spec__", None), "name", name)  # of __main__
    version = vars(sys.modules.get(name.partition(".")[0], sys)).get("__version__", "")
    return name, str(version)


def _is_found_by_name(value: Any) -> bool:
    with contextlib.suppress(AttributeError, KeyError):
        path = value.__qualname__.split(".")
        return functools.reduce(getattr, path, sys.modules[value.__module__]) is value
    return False


class _PlainPickler(pickle.Pickler):
    """Quick for a long list of paths and labels, and refuses anything else."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self.hash.update), 4)
        self.fast = True  # or equal strings would count by whether they are one object

    def reducer_override(self, value: object) -> Any:
        raise pickle.PicklingError


def _imported_within(function: types.FunctionType) -> Iterator[types.ModuleType]:
    """The user's own modules that it imports as it runs."""
    package = function.__globals__.get("__package__")
    instructions = (one for code in codes(function.__code__) for one in dis.get_instructions(code))
    for name in (one.argval for one in instructions if one.opname == "IMPORT_NAME"):
        for form in (name, f".{name}", f"..{name}"):
            with contextlib.suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(form, package)
                if spec and spec.has_location and _is_own_file(spec.origin):
                    yield importlib.import_module(form, package)


class Digests:
    """`parts` has one for each thing that is added, so that a difference can be named."""

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}
        self.has_relative_paths = False
        self._here = {".", "..", *os.listdir()}
        self._known: dict[int, tuple[Any, bytes]] = {}
        self._words: set[str] = set()  # in the user's code
        # Modules and parsed arguments count only with the attributes which that code names.
        self._namespaces: list[Any] = []
        self._reads_any_attribute = self._is_in_library = False

    def add(self, name: str, value: Any) -> None:
        try:
            self.parts[name] = self._digest(value).hex()[:32]
        except Exception as error:
            raise ValueError(f"{name} cannot be compared ({error})") from None

    def add_dataset(self, name: str, dataset: Any) -> None:
        """With a part for each attribute."""
        if not isinstance(dataset, data.Dataset) and not _is_own_module(type(dataset).__module__):
            return self.add(name, dataset)
        if id(dataset) in self._known or not hasattr(dataset, "__dict__"):
            return self.add(name, dataset)
        self._known[id(dataset)] = dataset, name.encode()
        self.add(f"the class of {name}", type(dataset))
        attributes = vars(dataset)
        for attribute, value in attributes.items():
            is_wrapped = isinstance(value, data.Dataset)
            (self.add_dataset if is_wrapped else self.add)(f"{name}.{attribute}", value)
        # It may also be a list, or have slots. Its __getstate__ may hide what a fork would see.
        slots = [one for kind in type(dataset).__mro__ for one in vars(kind).values()]
        slots = [one for one in slots if type(one) is types.MemberDescriptorType]
        items = dataset.items() if isinstance(dataset, dict) else dataset
        held = list(items) if isinstance(dataset, dict | list | tuple) else []
        return self.add(name, [held, *(getattr(dataset, one.__name__, None) for one in slots)])

    def finish(self) -> None:
        done = -1
        while done != len(self.parts):
            done = len(self.parts)
            for place, space in enumerate(self._namespaces):
                self._add_namespace(place, space)
        if self._words & {"environ", "getenv"}:
            self.add(
                "the environment", sorted(p for p in os.environ.items() if p[0] in self._words)
            )
        if "argv" in self._words:
            self.add("the command line", sys.argv[1:])

    def _add_namespace(self, place: int, space: Any) -> None:
        is_module = isinstance(space, types.ModuleType)
        is_all = bool(self._words & _LOOKING_UP) or (self._reads_any_attribute and not is_module)
        for name, value in sorted(vars(space).items()):
            kind = f"{space.__name__}." if is_module else "the argument "
            label = f"{kind}{name}" + f" ({place + 1})" * (place > 0)
            if (is_all or name in self._words) and name[:2] != "__" and label not in self.parts:
                self.add(label, value)

    def _digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            if type(value) is str and value.partition("/")[0] in self._here:
                self.has_relative_paths = True
            if type(value) is bytes:
                return hashlib.sha256(b"bytes" + value).digest()
            text = hex(value) if type(value) is int else ascii(value)
            return hashlib.sha256(text.encode()).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"%d" % len(self._known)  # for a circle
            outside, total = self._is_in_library, hashlib.sha256()
            for part in self._describe(value):
                total.update(hashlib.sha256(self._digest(part)).digest())
            self._is_in_library = outside
            self._known[id(value)] = value, total.digest()
        return self._known[id(value)][1]

    def _describe(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple, dict):
            return [kind.__name__, *self._items(value)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self._digest, value))]
        if kind in (np.ndarray, np.memmap):
            return ["array", str(value.dtype), value.shape, *self._numbers(value)]
        if isinstance(value, torch.Tensor):
            if value.is_shared():
                raise ValueError("it holds a tensor in shared memory or on a GPU")
            flat = value.detach().as_subclass(torch.Tensor).contiguous().reshape(-1)
            return [
                kind,
                str(value.dtype),
                value.shape,
                flat.view(torch.uint8).numpy(),
                vars(value),
            ]
        if isinstance(value, _GENERATORS):
            # A transform's is seeded anew for each sample. The user's may be what makes the data.
            is_data = generators_among([value]) and not self._is_in_library
            return [kind, pickle.dumps(value) if is_data else None]
        if isinstance(value, _WITHOUT_EFFECT + _DESCRIPTORS):
            return [kind.__name__]
        if isinstance(value, enum.Enum):
            return [kind.__qualname__, value.name, value.value]
        if kind is Store:
            return [kind, value.size]
        if kind is argparse.Namespace or (
            isinstance(value, types.ModuleType) and _is_own_module(value.__name__)
        ):
            self._namespaces.append(value)
            return ["namespace", len(self._namespaces)]
        return self._code(value) or self._state(value)

    def _items(self, container: Any) -> list[Any]:
        items = list(container.items()) if type(container) is dict else list(container)
        if len(items) >= _LONG:
            with contextlib.suppress(pickle.PicklingError, ValueError, RecursionError):
                (pickler := _PlainPickler()).dump(items)
                return [pickler.hash.digest(), items[0], items[-1]]  # those for their paths
        return items

    def _numbers(self, array: Any) -> list[Any]:
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole, np.memmap) and whole.filename and whole.mode != "c":
            start = whole.offset + array.ctypes.data - whole.ctypes.data
            file = os.stat(whole.filename)
            return [os.path.realpath(whole.filename), file.st_ino, start, array.strides]
        if array.dtype.hasobject:
            return [array.tolist()]
        first = array.flat[:1].tolist() if array.dtype.kind == "U" else None  # perhaps a path
        return [
            hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view("u1").data).digest(),
            first,
        ]

    def _code(self, value: Any) -> list[Any] | None:
        if isinstance(value, types.ModuleType):
            self._reads_any_attribute |= is_users(value)
            return ["module", *_library(value.__name__)]
        if isinstance(value, types.CodeType):
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return [value.co_code, value.co_consts, value.co_names, value.co_freevars, shape]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return ["method", value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [type(value), value.__func__]
        if isinstance(value, property):
            return ["property", value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return ["cached", value.func]
        if not isinstance(value, type):
            return None
        if not _is_own_module(value.__module__) and "<" not in value.__qualname__:
            self._reads_any_attribute |= is_users(value)
            return ["class", *_library(value.__module__), value.__qualname__]
        if issubclass(value, enum.Enum):
            return list(value)
        members = {n: one for n, one in vars(value).items() if not _IDLE_MEMBERS.fullmatch(n)}
        return ["class", value.__name__, value.__bases__, members]

    def _function(self, function: types.FunctionType) -> list[Any]:
        is_own = _is_own_file(function.__code__.co_filename)
        self._reads_any_attribute |= not is_own and is_users(function)
        # A library's decorator gives its wrapper the name of the user's function.
        if not is_own and not _is_own_module(function.__module__) and _is_found_by_name(function):
            return ["function", *_library(function.__module__), function.__qualname__]
        cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                cells.append(cell.cell_contents)
        found = [function.__code__, function.__defaults__, function.__kwdefaults__, cells]
        if not is_own:
            return found
        self._is_in_library, used = False, dict[str, Any]()
        for code in codes(function.__code__):
            texts = (one for one in code.co_consts if isinstance(one, str | tuple | frozenset))
            self._words.update(code.co_names, re.findall(r"\w+", " ".join(map(str, texts))))
            loads = (one for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL")
            used |= {one.argval: function.__globals__.get(one.argval) for one in loads}
        return [*found, vars(function), used, *_imported_within(function)]

    def _state(self, value: Any) -> list[Any]:
        """As it would be pickled; but of the user's own objects, all that a forked worker has."""
        kind = type(value)
        if isinstance(value, re.Pattern):
            return ["pattern", value.pattern, value.flags]
        if isinstance(value, np.ufunc):
            return ["ufunc", value.__name__]
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return [str(value)]
        if isinstance(value, types.MappingProxyType):
            return [dict(value)]
        is_own = _is_own_module(kind.__module__)
        if is_own or hasattr(value, "__dict__"):
            self._is_in_library = not is_own and callable(value)
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):  # by its name, as with a cached function
            wrapped = getattr(value, "__wrapped__", None)
            return [kind, reduced, wrapped or getattr(value, "__module__", None)]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        return [kind, *parts, getattr(value, "__dict__", None) if is_own else None]

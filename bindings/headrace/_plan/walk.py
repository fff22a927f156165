"""Looking through a dataset: the objects that it holds, and the code that it may run."""

import collections
import contextlib
import functools
import gc
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch.utils import data

PLAIN = (str, bytes, int, float, type(None))

_LIBRARIES = {"PIL", "datasets", "headrace", "numpy", "pandas", "pyarrow", "torch", "torchvision"}
_MOST_OBJECTS = 20_000
_MOST_ITEMS = 32  # of one container; long ones hold samples or paths
_MOST_PARTS = 1024  # of one container of transforms, datasets or generators
_GENERATORS = ("Generator", "RandomState")
_CODE = (types.FunctionType, property, staticmethod, classmethod, functools.cached_property)
_ENTRIES = ("__getitem__", "__getitems__", "__call__", "__getattr__", "__iter__", "__next__")
# Their objects lead to the whole program, and have no part in a sample.
_MACHINERY = ("asyncio", "concurrent", "logging", "threading", "weakref")
_SETTING_UP = {"__init__", "__new__", "__init_subclass__", "__setstate__", "__setattr__"}


def _package(value: object) -> str:
    module = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    return str(module).partition(".")[0]


def is_users(value: object) -> bool:
    """Whether a class or a function is from anywhere but the libraries whose ways are known."""
    package = _package(value)
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def _is_other_library(value: object, caller: types.FunctionType) -> bool:
    if not issubclass(type(value), type | types.FunctionType) or _package(value) == _package(
        caller
    ):
        return False
    return _is_installed(value)


def _is_installed(value: object) -> bool:
    return "-packages/" in str(getattr(sys.modules.get(_package(value)), "__file__", ""))


def codes(outermost: types.CodeType) -> list[types.CodeType]:
    found = [outermost]
    for code in found:
        found += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return found


@functools.lru_cache(_MOST_OBJECTS)
def _names_in(outermost: types.CodeType) -> list[str]:
    every = (name for code in codes(outermost) for name in code.co_names)
    return list(dict.fromkeys(filter(str.isidentifier, every)))  # pytest's asserts add others


def names(function: types.FunctionType) -> list[str]:
    """Of the globals and attributes that it uses, unless it is a known library's."""
    return _names_in(function.__code__) if is_users(function) else []


def _named_by(function: types.FunctionType) -> list[Any]:
    """The globals that it uses, and what it takes from modules among them."""
    used = names(function)
    found = list(map(function.__globals__.get, used))
    own = [one for one in found if issubclass(type(one), types.ModuleType) and is_users(one)]
    found += [part for module in own for part in map(vars(module).get, used)]
    return [one for one in found if one is not None]


def _members(kind: type) -> list[tuple[str, Any]]:
    return [member for base in kind.__mro__ if is_users(base) for member in vars(base).items()]


def _is_part(item: Any) -> bool:
    is_generator = _package(type(item)) == "random" or type(item).__name__ in _GENERATORS
    return (
        callable(item)
        or is_generator
        or (hasattr(type(item), "__getitem__") and is_users(type(item)))
        or issubclass(type(item), data.Dataset)
    )


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple):
        items = dict.values(value) if isinstance(value, dict) else value
        most = _MOST_PARTS if any(map(_is_part, itertools.islice(items, 1))) else _MOST_ITEMS
        factory = value.default_factory if isinstance(value, collections.defaultdict) else None
        attributes = getattr(value, "__dict__", {}).values()
        return [*itertools.islice(items, most), *attributes, factory, type(value)]
    if isinstance(value, np.ndarray):
        return [value.base, *(value.flat[:_MOST_ITEMS] if value.dtype == object else ())]
    if isinstance(value, memoryview):
        return [value.obj]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        cells = gc.get_referents(*(value.__closure__ or ()))
        return [*_named_by(value), *cells, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, type):
        return [member for _, member in _members(value)]
    if isinstance(value, types.ModuleType):
        return ()
    if isinstance(value, types.GeneratorType):
        return [*getattr(value.gi_frame, "f_locals", {}).values()]
    if isinstance(value, property | staticmethod | classmethod) or not hasattr(value, "__dict__"):
        return [*gc.get_referents(value)[:_MOST_ITEMS], type(value)]
    members = _members(type(value)) if getattr(type(value), "__slots__", None) else []
    slots = [one for _, one in members if type(one) is types.MemberDescriptorType]
    held = [getattr(value, slot.__name__, None) for slot in slots]
    return [*vars(value).values(), *held, type(value)]


class _Calls:
    """Holds each method back until some code that may run names it."""

    def __init__(self) -> None:
        self._named = set(_ENTRIES)
        self._siblings: dict[Any, list[str]] = {}
        self._waiting: dict[str, list[Any]] = collections.defaultdict(list)

    def _within_bounds(self, function: types.FunctionType) -> Iterator[Any]:
        """Of an installed library that it only calls, just the data that those functions name."""
        named = set(map(id, _named_by(function)))
        for part in _parts(function):
            if id(part) not in named or not _is_other_library(part, function):
                yield part
            elif isinstance(part, types.FunctionType):
                yield from itertools.filterfalse(callable, _named_by(part))

    def parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, types.FunctionType):
            used = [name for name in names(value) if name not in _SETTING_UP]
            if "getattr" in used and not _is_installed(value):  # it may call any of its siblings
                used += self._siblings.get(value, ())
            self._named.update(used)
            called = [one for name in used for one in self._waiting.pop(name, ())]
            return [*self._within_bounds(value), *called]
        if not isinstance(value, type):
            return () if type(value).__module__.partition(".")[0] in _MACHINERY else _parts(value)
        # A library's class calls those of its methods that a subclass has replaced.
        known = [vars(base) for base in value.__mro__[:-1] if not is_users(base)]
        found, replaceable = [], set().union(*known) - _SETTING_UP
        members = _members(value)
        every = [name for name, _ in members if name not in _SETTING_UP]
        for name, member in members:
            if type(member) is types.FunctionType:
                self._siblings[member] = every
            if name in self._named or name in replaceable or not isinstance(member, _CODE):
                found.append(member)
            else:
                self._waiting[name].append(member)
        return found


def walk(roots: Iterable[object], only_called: bool = False) -> Iterator[Any]:
    """The nearest come first. It raises OverflowError if there is too much. With `only_called`, it
    leaves out the methods that making a sample cannot call."""
    queue, parts = collections.deque(roots), _Calls().parts if only_called else _parts
    seen: dict[int, object] = {}
    while queue:
        if len(seen) > _MOST_OBJECTS:
            raise OverflowError
        value = queue.popleft()
        if id(value) in seen:
            continue
        yield value
        if not issubclass(type(value), PLAIN):
            seen[id(value)] = value
            with contextlib.suppress(Exception):  # an object that objects to being looked at
                queue.extend(parts(value))


def within_reach(*roots: object) -> list[Any]:
    """What making a sample may use, or as much of it as is nearest."""
    found: list[Any] = []
    with contextlib.suppress(OverflowError):
        found.extend(one for one in walk(roots, True) if not issubclass(type(one), PLAIN))
    return found


def users_functions(values: Iterable[Any]) -> list[types.FunctionType]:
    return [one for one in values if type(one) is types.FunctionType and is_users(one)]

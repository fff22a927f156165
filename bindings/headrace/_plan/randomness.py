"""The random generators that a dataset owns, and whether each sample can have them seeded."""

import dis
import functools
import inspect
import itertools
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headrace._base.decision import Decision
from headrace._plan.walk import codes, names, users_functions, within_reach

_MOST_GENERATORS = 4096
_KINDS = (random.Random, np.random.RandomState, np.random.BitGenerator, torch.Generator)
_MAKERS = frozenset({"Generator", "Random", "RandomState", "default_rng"})
_DRAWS = {*dir(random.Random), *dir(np.random.RandomState), *dir(np.random.Generator)} - {"seed"}
_WORKERS_OWN = {"get_worker_info", "getpid", "initial_seed"}
_NEAREST = 200  # an iterator that is further away is some library's own affair
_KEEPING = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR")
_ENDINGS = ("STORE_", "POP_TOP", "RETURN_")

_Statement = list[dis.Instruction]


def _generators_among(values: list[Any]) -> list[Any]:
    """Each source of numbers once. NumPy's Generator is only a view of its bit generator."""
    shared = [random.random.__self__, np.random.rand.__self__, torch.default_generator]  # type: ignore[attr-defined]
    found = {}
    for value in values:
        source = value.bit_generator if issubclass(type(value), np.random.Generator) else value
        if issubclass(type(source), _KINDS) and not isinstance(source, random.SystemRandom):
            found[id(source)] = source
    for source in (*shared, np.random.get_bit_generator()):  # type: ignore[attr-defined]
        found.pop(id(source), None)
    return list(found.values())[:_MOST_GENERATORS]


def owned_generators(*roots: object) -> list[Any]:
    """In the same order in every copy of the roots."""
    return list(filter(_can_be_seeded, _generators_among(within_reach(*roots))))


def _can_be_seeded(generator: Any) -> bool:
    if isinstance(generator, torch.Generator):
        return generator.device.type == "cpu"
    if isinstance(generator, np.random.RandomState):
        return bool(generator.get_state(legacy=False)["bit_generator"] == "MT19937")
    if isinstance(generator, random.Random):
        return type(generator).random is random.Random.random
    return type(generator).__module__.startswith("numpy.")


def _statements(code: types.CodeType) -> Iterator[_Statement]:
    statement = []
    for instruction in dis.get_instructions(code):
        statement.append(instruction)
        if instruction.opname.startswith(_ENDINGS):
            yield statement
            statement = []


def _loaded(statement: _Statement) -> list[Any]:
    loads = (one.argval for one in statement if "LOAD_" in one.opname and "CONST" not in one.opname)
    return [name for load in loads for name in (load if isinstance(load, tuple) else [load])]


@functools.lru_cache(4096)
def _fates(code: types.CodeType, makers: frozenset[str]) -> frozenset[str]:
    """The instructions that take a generator which this code has made."""
    fates: set[str] = set()
    variables: set[str] = set()
    for statement in _statements(code):
        loaded, last = _loaded(statement), statement[-1]
        made = next((place for place, name in enumerate(loaded) if name in makers), None)
        calls = any(one.opname.startswith("CALL") for one in statement)
        is_passed_on = not calls and not variables.isdisjoint(loaded)
        if is_passed_on or (calls and made is not None and _DRAWS.isdisjoint(loaded[made + 1 :])):
            is_outer = last.opname == "STORE_DEREF" and last.argval in code.co_freevars
            fates.add("STORE_GLOBAL" if is_outer else last.opname)
            if last.opname.startswith(("STORE_FAST", "STORE_DEREF")):
                variables.update(last.argval if isinstance(last.argval, tuple) else [last.argval])
    return frozenset(fates)


def _fates_in(function: types.FunctionType, makers: frozenset[str]) -> set[str]:
    if makers.isdisjoint(names(function)):
        return set()
    return {fate for code in codes(function.__code__) for fate in _fates(code, makers)}


def _seeds_once(function: types.FunctionType, seeders: set[str]) -> bool:
    """As in `if not self.is_seeded: np.random.seed(...); self.is_seeded = True`."""
    if seeders.isdisjoint(names(function)):
        return False
    statements = list(_statements(function.__code__))
    stores = [one for one in statements if one[-1].opname in _KEEPING[:2]]
    has_flag = any(part.argval is True for one in stores for part in one[-3:])
    knows_worker = bool(stores) and not _WORKERS_OWN.isdisjoint(names(function))
    calls = (one for one in statements if one[-1].opname == "POP_TOP")
    return (has_flag or knows_worker) and any(not seeders.isdisjoint(_loaded(one)) for one in calls)


def _attributes_of_owners(method: types.FunctionType, values: list[Any]) -> list[dict[str, Any]]:
    kinds = {
        kind
        for kind in set(map(type, values))
        if any(vars(base).get(method.__name__) is method for base in kind.__mro__)
    }
    return [
        {name: inspect.getattr_static(one, name, ...) for name in names(method)}
        for one in values
        if type(one) in kinds
    ]


def _is_setter(method: types.FunctionType, values: list[Any]) -> bool:
    """It replaces a generator that is there already, as MONAI's set_random_state does."""
    code, owners = method.__code__, _attributes_of_owners(method, values)
    has_generators = all(_generators_among([*one.values()]) for one in owners)
    return "seed" in code.co_varnames[: code.co_argcount] and has_generators


def _is_unseeded(method: types.FunctionType, values: list[Any]) -> bool:
    """With a `seed` of None, it makes no generator, or one that no run can repeat."""
    return {one.get("seed", ...) is None for one in _attributes_of_owners(method, values)} == {True}


def _late_maker(values: list[Any]) -> types.FunctionType | None:
    """A function that makes or seeds a generator while samples are made, for later samples too."""
    functions = users_functions(values)
    helpers = [one for one in functions if "RETURN_VALUE" in _fates_in(one, _MAKERS)]
    makers = _MAKERS.union(one.__name__ for one in helpers)
    cached = [one.func for one in values if type(one) is functools.cached_property]
    cached += [one.__wrapped__ for one in values if "cache_info" in vars(type(one))]
    keepers = [one for one in functions if not _fates_in(one, makers).isdisjoint(_KEEPING)]
    setters = [one for one in keepers if _is_setter(one, values)]
    seeders = {"seed", "manual_seed", *(one.__name__ for one in setters)}
    suspects = [
        *(one for one in helpers if one in cached),
        *(one for one in keepers if one not in setters),
        *(one for one in functions if _seeds_once(one, seeders)),
    ]
    return next((one for one in suspects if not _is_unseeded(one, values)), None)


def survey(*roots: object) -> tuple[int, Decision[bool]]:
    """How many generators they own, and whether seeding leaves nothing to the order of work."""
    values = within_reach(*roots)
    generators = _generators_among(values)
    odd = [one for one in generators if not _can_be_seeded(one)]
    near = values[:_NEAREST]
    if any("next" in names(function) for function in users_functions(near)):
        odd += [one for one in near if type(one) in (types.GeneratorType, itertools.cycle)]
    if odd:
        why = f"the dataset holds a {type(odd[0]).__name__} that cannot be seeded for each sample"
        return len(generators), Decision(False, why)
    if (function := _late_maker(values)) is not None:
        why = f"{function.__qualname__} sets up a random generator that later samples draw from"
        return len(generators), Decision(False, why)
    return len(generators), Decision(True)

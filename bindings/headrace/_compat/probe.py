"""Finds out whether a library still has the private names that a feature rests on."""

import functools
import importlib
import inspect
import operator
import sys
from typing import Any

from headrace._compat.warning import warn


def find(module: str, path: str) -> Any:
    """None if it is not there."""
    try:
        return operator.attrgetter(path)(importlib.import_module(module))
    except (ImportError, AttributeError):
        return None


def _is_used_in(module: str, name: str) -> bool:
    """An instance's attribute, or a parameter, shows only in the code that uses it."""
    members = find(module, "__dict__") or {}
    kinds = [kind for kind in members.values() if isinstance(kind, type)]
    found = [*members.values(), *(member for kind in kinds for member in vars(kind).values())]
    functions = [inspect.unwrap(function) for function in found if inspect.isfunction(function)]
    codes = [function.__code__ for function in functions if inspect.isfunction(function)]
    return any(
        name in code.co_names
        or name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for code in codes
    )


def _exists(module: str, path: str) -> bool:
    if path.startswith("self."):
        return _is_used_in(module, path.removeprefix("self."))
    owner, _, name = path.rpartition(".")
    return hasattr(find(module, owner), name) if owner else name in (find(module, "__dict__") or ())


class Probe:
    """`names` holds, for each module, paths such as "Class.method", or "self.name" for an attribute
    or a parameter that its code uses. `instead` says what happens without them."""

    def __init__(self, instead: str, names: dict[str, str]) -> None:
        self.names = [(module, path) for module, paths in names.items() for path in paths.split()]
        self._instead, self._has_warned = instead, False

    @functools.cached_property
    def problem(self) -> str | None:
        for module, path in self.names:
            if not _exists(module, path):
                library = module.partition(".")[0]
                version = getattr(sys.modules.get(library), "__version__", None)
                owner = f"{library} {version}" if version else f"this Python's {library}"
                return f"{owner} has no {path.removeprefix('self.')} in {module}"
        return None

    def passes(self) -> bool:
        """The first failure brings a warning."""
        if self.problem is not None and not self._has_warned:
            self._has_warned = True
            warn(f"{self.problem}, so {self._instead}; a newer Headrace may mend that")
        return self.problem is None

    def require(self, feature: str) -> None:
        if self.problem is not None:
            raise RuntimeError(
                f"{feature} cannot work, because {self.problem}; a newer Headrace may mend that"
            )

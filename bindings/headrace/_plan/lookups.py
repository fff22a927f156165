"""Datasets that only look their samples up. Those draw no random number, so they need no seeds,
which would take several times as long as they do."""

import inspect
import itertools
import math
import types
from typing import Any

import numpy as np
import torch
from torch.utils import data

from headrace._plan.walk import PLAIN, codes

_MODULES = (math, np, torch)
# Functions, methods and attributes of those, of Python and of arrays.
_HARMLESS = frozenset(
    "FloatTensor LongTensor T array as_tensor asarray astype bool cat clone concatenate contiguous "  # noqa: SIM905
    "copy data dict double dtype flatten float float16 float32 float64 from_numpy full get half "
    "index int int16 int32 int64 item items keys len list long max mean min numpy ones permute "
    "range reshape shape size split squeeze stack std str tensor to tolist transpose tuple uint8 "
    "unsqueeze values view zeros".split()
)
_MOST_ITEMS, _DEEPEST = 32, 3  # that are looked at


def _is_data(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if kind in (np.ndarray, np.memmap):
        return not value.dtype.hasobject
    if kind in (dict, list, tuple) and depth < _DEEPEST:
        items = itertools.islice(value.values() if kind is dict else value, _MOST_ITEMS)
        return all(_is_data(item, depth + 1) for item in items)
    return kind in (*PLAIN, bool, range, torch.Tensor) or issubclass(kind, np.number)


def _is_harmless(name: str, dataset: Any, known: dict[str, Any]) -> bool:
    """Whatever it may stand for: an attribute of the dataset or of some data, or a global."""
    own = getattr(dataset, "__dict__", {})
    is_module = any(known.get(name) is module for module in _MODULES)
    if hasattr(type(dataset), name) or not _is_data(own.get(name)):
        return False
    if not (is_module or _is_data(known.get(name))):
        return False
    is_others = any(name in vars(owner) for owner in (*_MODULES, np.ndarray))
    is_others = (is_others or hasattr(torch.Tensor, name)) and not is_module
    return name in _HARMLESS or ((name in own or name in known) and not is_others)


def only_looks_up(dataset: Any) -> bool:
    while type(dataset) is data.Subset:
        if not _is_data(dataset.indices):
            return False
        dataset = dataset.dataset
    kind = type(dataset)
    if kind in (list, tuple, range):
        return True
    function = inspect.getattr_static(kind, "__getitem__", None)
    if type(function) is not types.FunctionType or function.__closure__ or function.__defaults__:
        return False
    hooks = ("__getattr__", "__getattribute__", "__setattr__", "__call__", "__getitems__")
    if function.__kwdefaults__ or any(
        hook in vars(base) for base in kind.__mro__[:-1] for hook in hooks
    ):
        return False
    names = {name for code in codes(function.__code__) for name in code.co_names}
    return all(_is_harmless(name, dataset, function.__globals__) for name in names)

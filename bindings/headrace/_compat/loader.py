"""torch's DataLoader: its attributes, the making of its iterators, its collation and pinning."""

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils import data

from headrace._compat.probe import Probe, find

_Sample = TypeVar("_Sample", covariant=True)  # noqa: PLC0105
MODULE = "torch.utils.data.dataloader"
TORCH_SERVES = "torch's own loader does the work"
_SOURCE = "_headrace_source"
_COLLATE, _PIN = "torch.utils.data._utils.collate", "torch.utils.data._utils.pin_memory"

LOADER = Probe(
    TORCH_SERVES,
    {
        MODULE: "DataLoader._get_iterator DataLoader._index_sampler DataLoader._auto_collation "
        "self._iterator _BaseDataLoaderIter _BaseDataLoaderIter._reset "
        "_BaseDataLoaderIter._next_data self._base_seed self._sampler_iter self._pin_memory "
        "self._num_yielded self._shared_seed self._IterableDataset_len_called",
        _PIN: "pin_memory",
        "torch._utils": "ExceptionWrapper ExceptionWrapper.reraise self.exc_type self.exc_msg",
    },
)

_STOCK_COLLATION = {
    torch.Tensor: "collate_tensor_fn",
    np.ndarray: "collate_numpy_array_fn",
    (np.bool_, np.number, np.object_): "collate_numpy_scalar_fn",
    float: "collate_float_fn",
    int: "collate_int_fn",
    str: "collate_str_fn",
    bytes: "collate_str_fn",
}
COLLATION = Probe(
    "torch's default_collate runs in Python",
    {_COLLATE: " ".join(["default_collate_fn_map", *dict.fromkeys(_STOCK_COLLATION.values())])},
)

StockLoader = data.dataloader.DataLoader


class LoaderBase(StockLoader[_Sample]):
    """A loader that makes its own iterators."""

    def _headrace_iterator(self) -> Any:
        """None for torch's own."""
        raise NotImplementedError

    def _get_iterator(self) -> Any:
        iterator = self._headrace_iterator()
        return super()._get_iterator() if iterator is None else iterator


def serve_subclasses(open_iterator: Callable[[Any], Any]) -> None:
    """From now on the function makes the iterators of other subclasses, unless it gives None."""
    original = StockLoader._get_iterator

    def get_iterator(self: Any) -> Any:
        kind = type(self)
        is_served = kind is not StockLoader and kind._index_sampler is StockLoader._index_sampler
        iterator = open_iterator(self) if is_served and not isinstance(self, LoaderBase) else None
        return original(self) if iterator is None else iterator

    StockLoader._get_iterator = get_iterator  # type: ignore[method-assign]


def replaces(loader: object, method: str) -> bool:
    """Whether its class has a method of that name which does not seem to call the inherited one."""
    function = inspect.getattr_static(type(loader), method, None)
    if not inspect.isfunction(function) or function.__module__.startswith((MODULE, "headrace.")):
        return False
    return {"super", method}.isdisjoint(inspect.unwrap(function).__code__.co_names)


def has_own_iterator(loader: object) -> bool:
    return replaces(loader, "_get_iterator")


def goes_its_own_way(loader: Any) -> bool:
    """Whether it is a subclass whose iterators `serve_subclasses` may never be asked for."""
    has_own_keys = type(loader)._index_sampler is not StockLoader._index_sampler
    return has_own_keys or has_own_iterator(loader) or replaces(loader, "__iter__")


def kept_iterator(loader: object) -> Any:
    """The one that persistent workers belong to, or None."""
    return vars(loader).get("_iterator")


def forget_iterator(attributes: dict[str, Any]) -> None:
    attributes["_iterator"] = None


@functools.cache
def _blank_attributes() -> dict[str, Any]:
    blank = object.__new__(StockLoader)
    StockLoader.__init__(blank, data.Dataset())
    return vars(blank)


def _are_iterators_patched() -> bool:
    """As by SpeechBrain. The new constructor may use any of the loader's attributes."""
    code = find(MODULE, "_BaseDataLoaderIter.__init__.__code__")
    return code is not None and code.co_filename != StockLoader.__iter__.__code__.co_filename


class _Source:
    def __init__(self, loader: object) -> None:
        self.loader = weakref.ref(loader)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def stock_attributes(loader: object) -> dict[str, Any]:
    """What a stock loader with the same settings would hold, before its first iterator."""
    found = {name: getattr(loader, name, blank) for name, blank in _blank_attributes().items()}
    forget_iterator(found)
    if type(loader) is not StockLoader and _are_iterators_patched():
        found[_SOURCE] = _Source(loader)
    return found


def skips_by_count(attributes: Mapping[str, Any]) -> bool:
    """Whether it is SpeechBrain's loader, which resumes by skipping the sampler's batches."""
    source = attributes.get(_SOURCE)
    bases = type(source.loader()).__mro__ if source else ()
    return any(base.__module__.startswith("speechbrain.") for base in bases)


def index_sampler(loader: StockLoader[Any]) -> Any:
    """What the iterator reads: the batch sampler if there is one. A subclass may say otherwise."""
    usual = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    return usual if LOADER.problem else loader._index_sampler


def is_batched(loader: StockLoader[Any]) -> bool:
    return loader.batch_sampler is not None if LOADER.problem else bool(loader._auto_collation)


class _Copy(StockLoader[Any]):
    _index_sampler: Any = None
    _auto_collation: Any = None

    def _source(self) -> Any:
        source = vars(self).get(_SOURCE)
        return source.loader() if source else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source() if name[:2] != "__" else None, name)

    def __setattr__(self, name: str, value: Any) -> None:
        source = None if name in vars(self) else self._source()
        if source is not None and hasattr(source, name):
            setattr(source, name, value)
        else:
            super().__setattr__(name, value)


def stock_loader(attributes: Mapping[str, Any], sampler: Any, batched: bool) -> StockLoader[Any]:
    """One that torch's iterators serve, even after patch()."""
    loader = object.__new__(_Copy)
    vars(loader).update(attributes, _index_sampler=sampler, _auto_collation=batched)
    return loader


def collates_as_written(kinds: tuple[type, ...]) -> bool:
    """Whether nobody has changed what default_collate does with torch's types, or with these."""
    if not COLLATION.passes():
        return False
    table = find(_COLLATE, "default_collate_fn_map")
    for kind, name in _STOCK_COLLATION.items():
        function = table.get(kind)
        if function is not find(_COLLATE, name) or function.__module__ != _COLLATE:
            return False
    added = tuple(kind for kind in table if kind not in _STOCK_COLLATION)
    return not any(issubclass(kind, added) for kind in kinds)


def collation_table() -> dict[Any, Any]:
    """default_collate's own, which users may change."""
    return find(_COLLATE, "default_collate_fn_map") or {}


pin_memory: Callable[[Any], Any] = find(_PIN, "pin_memory")

"""The options that patch() and `headrace run` give to every loader that is made afterwards."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch.utils import data

from headrace._base.arguments import whole_number
from headrace._compat.loader import has_own_iterator
from headrace._compat.warning import warn
from headrace._plan.datasets import has_own_workers
from headrace._plan.options import OPTIONS, Options, worker_count

_FREE_ORDERS = ("samples", "batches")

_given: dict[str, Any] = {}


def add(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - {*OPTIONS, "in_order", "num_workers"}:
        raise TypeError(f"patch() got an unexpected keyword argument {min(unknown)!r}")
    merged = {**_given, **options}
    checked = Options(**{name: merged[name] for name in OPTIONS if name in merged})
    if not isinstance(in_order := merged.get("in_order", False), bool):
        raise ValueError(f"in_order should be True or False, but got {in_order!r}")
    if in_order and checked.order in _FREE_ORDERS:
        raise ValueError(f"order={checked.order!r} is mutually exclusive with in_order=True")
    if checked.order == "torch" and (checked.record or checked.replay):
        raise ValueError("order='torch' is the same in every run, and is not recorded or replayed")
    if merged.get("num_workers", "auto") != "auto":
        merged["num_workers"] = whole_number("num_workers", merged["num_workers"], 0)
    _given.update(merged)


def given(names: Iterable[str]) -> dict[str, Any]:
    return {name: _given[name] for name in names if name in _given}


def _unsuitable(loader: Any) -> dict[str, str]:
    """A script has several loaders, and an option may suit only some. With the reason for each."""
    found: dict[str, str] = {}
    workers = _given.get("num_workers", loader.num_workers)
    if has_own_iterator(loader):
        others = _given.keys() - {"in_order", "num_workers"}
        return dict.fromkeys(others, f"{type(loader).__name__} makes its own iterators")
    if workers and not loader.num_workers and has_own_workers(loader.dataset):
        found["num_workers"], workers = "the dataset has workers of its own", 0
    if isinstance(loader.dataset, data.IterableDataset):
        found |= dict.fromkeys(("on_error", "record", "replay", "remote"), "a stream has no keys")
        if loader.num_workers < 2 and workers not in (0, 1):
            found["num_workers"] = "each worker might read the whole stream"
        elif loader.num_workers and not workers:
            found["num_workers"] = "the stream may count on being in a worker"
    elif not workers:
        found |= dict.fromkeys(("record", "replay", "remote"), "it has no workers")
    return found


def apply(loader: Any) -> dict[str, Any]:
    """Sets torch's attributes on a new loader, and returns the options that are Headrace's."""
    if not _given or data.get_worker_info() is not None:
        return {}
    chosen = dict(_given)
    for name, why in _unsuitable(loader).items():
        if chosen.pop(name, "raise") not in ("raise", None):
            dataset = type(loader.dataset).__name__
            warn(f"{name}={_given[name]!r} is not given to the loader of {dataset}, since {why}")
    if chosen.get("in_order", loader.in_order) is True and chosen.get("order") in _FREE_ORDERS:
        del chosen["order"]
    own = vars(loader)
    if "in_order" in chosen:
        own["in_order"] = chosen.pop("in_order")
    if "num_workers" in chosen:
        own["num_workers"] = worker_count(chosen.pop("num_workers"))
        own["prefetch_factor"] = own["prefetch_factor"] or 2
        if not own["num_workers"]:
            own.update(prefetch_factor=None, persistent_workers=False, timeout=0)
            loader.multiprocessing_context = None
    return chosen

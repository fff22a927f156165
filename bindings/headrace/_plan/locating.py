"""What a dataset says that a sample will read."""

import importlib.util
from collections.abc import Iterator
from typing import Any

from torch.utils import data

from headrace._datasets.sources import Catalogued
from headrace._plan.datasets import part_with
from headrace._remote import urls
from headrace._remote.requests import Request, Storage


def _parts(dataset: Any) -> list[Any] | None:
    if hasattr(type(dataset), "locate"):
        return None
    if isinstance(dataset, data.Subset):
        return [dataset.dataset]
    if isinstance(dataset, data.ConcatDataset | data.StackDataset):
        parts: Any = dataset.datasets
        return list(parts.values() if isinstance(parts, dict) else parts)
    return None


def _locates(dataset: Any) -> bool:
    if (parts := _parts(dataset)) is not None:
        return any(map(_locates, parts))
    method = getattr(type(dataset), "locate", None)
    return dataset._access is not None if method is Catalogued.locate else callable(method)


def can_locate(dataset: Any) -> bool:
    return _locates(dataset) and importlib.util.find_spec("obstore") is not None


def requests_of(dataset: Any, key: Any, trusted_since: float) -> Iterator[Request | None]:
    """None for a thing that is not remote."""
    if (parts := _parts(dataset)) is not None:
        if isinstance(dataset, data.Subset):
            key = dataset.indices[key]
        elif isinstance(dataset, data.ConcatDataset):
            part, key = part_with(dataset, key)
            parts = [part]
        for one in parts:
            yield from requests_of(one, key, trusted_since)
        return
    found: Any = dataset.locate(key) if hasattr(type(dataset), "locate") else ()
    for one in found if type(found) in (list, tuple) else [found]:
        if urls.is_url(one):
            yield Request(one, Storage.of(getattr(dataset, "storage_options", None), trusted_since))
        else:
            yield one if isinstance(one, Request) else None

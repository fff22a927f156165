"""What can be told about a user's dataset from its type."""

import bisect
import os
import re
import reprlib
import sys
import zlib
from typing import Any

import numpy as np
import torch
from torch.utils import data

from headrace._base.arguments import length
from headrace._base.transport import key_numbers
from headrace._compat.iterators import has_workers
from headrace._datasets.sources import Catalogued

_FILE = re.compile(r"[^\n]{1,4096}\.\w{2,5}")
# The likeliest first.
_USUAL_FIELDS = (
    r"(?i)^_*(image|img|audio|wav|video)",
    r"(?i)^(?!.*(mask|label|target)).*(path|file|name|sample|item|url|list)",
    r"(?i)data|^_*(df|frame|table|rows|records|entries|annotations|base|ds)$",
)


def is_plain_table(dataset: Any) -> bool:
    return type(dataset) is data.TensorDataset and all(
        type(tensor) is torch.Tensor and tensor.layout is torch.strided and tensor.is_cpu
        for tensor in dataset.tensors
    )


def has_own_workers(dataset: Any) -> bool:
    """As torchio's Queue has. It cannot be read in a worker, which may have no children."""
    return any(
        has_workers(part) or (issubclass(type(part), data.DataLoader) and part.num_workers != 0)
        for part in getattr(dataset, "__dict__", {}).values()
    )


def fetches_batches(dataset: Any, as_torch: bool = False) -> bool:
    """Whether the dataset has a __getitems__ that is more than a loop over its keys. With
    `as_torch`, the order of its loads counts too."""
    if type(dataset) is data.Subset:
        return fetches_batches(dataset.dataset, as_torch)
    if type(dataset) is data.StackDataset and not as_torch:
        parts = dataset.datasets
        return any(map(fetches_batches, parts.values() if isinstance(parts, dict) else parts))
    return bool(getattr(dataset, "__getitems__", None))


def _as_path(entry: Any) -> str | None:
    """Of a path, or of a row that has one."""
    is_row = isinstance(entry, dict | list | tuple)
    for part in (entry.values() if isinstance(entry, dict) else entry) if is_row else [entry]:
        if isinstance(part, str | os.PathLike) and _FILE.fullmatch(text := os.fsdecode(part)):
            return text
    return None


def _guess_path(dataset: Any, key: Any) -> str | None:
    """From a list or a table with an entry for each sample."""
    fields, count = getattr(dataset, "__dict__", {}), length(dataset)
    names = (name for pattern in _USUAL_FIELDS for name in fields if re.search(pattern, name))
    for field in (fields[name] for name in names if length(fields[name]) == count):
        if isinstance(field, data.Dataset):
            found = _path_of(field, key, True)
        elif hasattr(type(field), "iloc"):  # pandas's
            row = field.iloc[key]
            found = _as_path(list(row) if field.ndim > 1 else row)
        else:
            found = _as_path(field[key]) if isinstance(field, list | tuple | np.ndarray) else None
        if found:
            return found
    return None


def part_with(dataset: data.ConcatDataset[Any], key: Any) -> tuple[Any, Any]:
    """The dataset that has this key, and its own key for it."""
    key = key + len(dataset) if key < 0 else key  # not in place, since it may be a tensor
    part = bisect.bisect_right(dataset.cumulative_sizes, key)
    return dataset.datasets[part], key - [0, *dataset.cumulative_sizes][part]


def _path_of(dataset: Any, key: Any, guesses: bool) -> str | None:
    if isinstance(dataset, data.Subset):
        return _path_of(dataset.dataset, dataset.indices[key], guesses)
    if isinstance(dataset, data.ConcatDataset):
        return _path_of(*part_with(dataset, key), guesses)
    if isinstance(dataset, Catalogued):
        return dataset.path(key)
    folder = sys.modules.get("torchvision.datasets.folder")
    if folder and isinstance(dataset, folder.DatasetFolder):
        return os.fsdecode(dataset.samples[key][0])
    return _guess_path(dataset, key) if guesses else None


def path_of(dataset: Any, key: Any, guesses: bool = True) -> str | None:
    try:
        return _path_of(dataset, key, guesses)
    except (LookupError, TypeError):  # the key itself may be what is wrong
        return None


def identify(dataset: Any) -> str:
    """What tells this dataset from others, and is the same on any machine."""
    count = length(dataset)
    text = type(dataset).__name__ + ("" if count is None else f" of {count} samples")
    if isinstance(dataset, data.Subset):
        indices = key_numbers(dataset.indices)
        return f"{text} ({zlib.crc32(indices):08x}) from {identify(dataset.dataset)}"
    paths = [path_of(dataset, key, guesses=False) for key in (0, count - 1)] if count else []
    names = [os.path.basename(path) for path in paths if path]
    return text + (f", {names[0]!a} to {names[-1]!a}" if names else "")


def name_sample(dataset: Any, key: Any, path: str | None = None) -> str:
    """The key, and its file where that is known, for a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 500
    path = path or path_of(dataset, key)
    return f"sample {shortener.repr(key)}" + (f" ({path!r})" if path else "")

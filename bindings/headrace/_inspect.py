"""What can be told about a user's dataset, sampler and collate_fn from their types."""

import bisect
import os
import reprlib
import sys
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch.utils import data
from torch.utils.data._utils import collate

from headrace._transport import SCALAR_TYPES

_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_STOCK_SAMPLERS = (*_SHUFFLERS, data.SequentialSampler, data.DistributedSampler)

_STOCK_COLLATION = {
    torch.Tensor: "collate_tensor_fn",
    np.ndarray: "collate_numpy_array_fn",
    (np.bool_, np.number, np.object_): "collate_numpy_scalar_fn",
    float: "collate_float_fn",
    int: "collate_int_fn",
    str: "collate_str_fn",
    bytes: "collate_str_fn",
}


def key_sampler(loader: data.DataLoader[Any]) -> Any:
    """The sampler that draws single keys, or the user's own batch sampler."""
    batches: Any = loader.batch_sampler
    if batches is None:
        return loader.sampler
    return batches.sampler if type(batches) is data.BatchSampler else batches


def draws_single_keys(loader: data.DataLoader[Any]) -> bool:
    return loader.batch_sampler is None or type(loader.batch_sampler) is data.BatchSampler


def is_stock(sampler: object) -> bool:
    """Whether the sampler is known not to react to training."""
    return type(sampler) in _STOCK_SAMPLERS


def only_shuffles(sampler: Any) -> bool:
    if type(sampler) is data.DistributedSampler:
        return bool(sampler.shuffle)
    return type(sampler) in _SHUFFLERS


def ranks_may_share(sampler: Any) -> bool:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return False
    size = torch.distributed.get_world_size()
    sharded = type(sampler) is data.DistributedSampler and sampler.num_replicas == size
    return size > 1 and not sharded


def data_parallel_rank(sampler: Any) -> int:
    """Ranks that read the same shard, as in tensor parallelism, must augment it alike.

    Without a DistributedSampler that cannot be told. Then the base seed alone sets ranks apart,
    as it does under torch.
    """
    return int(sampler.rank) if isinstance(sampler, data.DistributedSampler) else 0


def fetches_batches(dataset: Any) -> bool:
    """Whether the dataset has a __getitems__ that is more than a loop over its keys."""
    if type(dataset) is data.Subset:
        return fetches_batches(dataset.dataset)
    if type(dataset) is data.StackDataset:
        parts = dataset.datasets
        return any(map(fetches_batches, parts.values() if isinstance(parts, dict) else parts))
    return bool(getattr(dataset, "__getitems__", None))


def is_default_collation(collate_fn: object) -> bool:
    """Whether it is torch's, and treats every type that C collates as torch wrote it."""
    if collate_fn is not data.default_collate:
        return False
    table: dict[Any, Any] = collate.default_collate_fn_map
    for kind, name in _STOCK_COLLATION.items():
        function = table.get(kind)
        if function is not getattr(collate, name) or function.__module__ != collate.__name__:
            return False
    added = tuple(kind for kind in table if kind not in _STOCK_COLLATION)
    return not any(issubclass(kind, added) for kind in (tuple, list, dict, bool, *SCALAR_TYPES))


def _path_of(dataset: Any, key: Any) -> object:
    if isinstance(dataset, data.Subset):
        return _path_of(dataset.dataset, dataset.indices[key])
    if isinstance(dataset, data.ConcatDataset):
        ends = [0, *dataset.cumulative_sizes]
        part = bisect.bisect_right(ends, key) - 1
        return _path_of(dataset.datasets[part], key - ends[part])
    folder = sys.modules.get("torchvision.datasets.folder")
    if folder and isinstance(dataset, folder.DatasetFolder):
        return os.fspath(dataset.samples[key][0])
    return None


def name_sample(dataset: Any, key: Any) -> str:
    """The key, and its file where that is known, for a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 500
    try:
        path = _path_of(dataset, key)
    except (LookupError, TypeError):  # the key itself may be what is wrong
        path = None
    return f"sample {shortener.repr(key)}" + (f" ({path!r})" if path else "")

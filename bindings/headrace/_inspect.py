"""What can be told about a user's dataset, sampler and collate_fn from their types."""

import bisect
import os
import reprlib
import sys
import weakref
import zlib
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch.utils import data
from torch.utils.data._utils import collate
from torch.utils.data.dataloader import DataLoader as StockLoader

from headrace._native.sources import Catalogued
from headrace._transport import SCALAR_TYPES, key_numbers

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


class LocalReference:
    """A weak reference that a pickle or a copy leaves behind."""

    def __init__(self, target: object = None) -> None:
        self._reference = None if target is None else weakref.ref(target)

    def __call__(self) -> Any:
        return self._reference and self._reference()

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalReference, ()


def length(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


def _is_accelerates(value: object, name: str) -> bool:
    return type(value) is getattr(sys.modules.get("accelerate.data_loader"), name, None)


def _batch_sampler(loader: StockLoader[Any]) -> Any:
    """Without accelerate's wrapper, which only deals the batches out among the ranks."""
    batches: Any = loader.batch_sampler
    return batches.batch_sampler if _is_accelerates(batches, "BatchSamplerShard") else batches


def has_stock_batches(loader: StockLoader[Any]) -> bool:
    return type(_batch_sampler(loader)) is data.BatchSampler


def key_sampler(loader: StockLoader[Any]) -> Any:
    """The sampler that draws single keys, or the user's own batch sampler."""
    batches = _batch_sampler(loader)
    if batches is None:
        return loader.sampler
    return batches.sampler if type(batches) is data.BatchSampler else batches


def sampler_chain(loader: StockLoader[Any]) -> list[Any]:
    """The sampler that the loader reads, and those that it wraps in the usual way."""
    chain = [loader._index_sampler]
    for sampler in chain:
        for name in ("batch_sampler", "sampler"):
            inner = getattr(sampler, name, None)
            if inner is not None and not any(inner is known for known in chain):
                chain.append(inner)
    return chain


def is_stock(sampler: object) -> bool:
    """Whether the sampler is known not to react to training."""
    return type(sampler) in _STOCK_SAMPLERS or only_shuffles(sampler)


def only_shuffles(sampler: Any) -> bool:
    if type(sampler) is data.DistributedSampler:
        return bool(sampler.shuffle)
    return type(sampler) in _SHUFFLERS or _is_accelerates(sampler, "SeedableRandomSampler")


def has_generator(loader: StockLoader[Any]) -> bool:
    owners = (loader, key_sampler(loader))
    return any(getattr(owner, "generator", None) is not None for owner in owners)


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def world_size() -> int:
    return torch.distributed.get_world_size() if _is_distributed() else 1


def _shard(loader: StockLoader[Any]) -> tuple[int, int]:
    """Which of how many shards the loader reads."""
    batches: Any = loader.batch_sampler
    if _is_accelerates(batches, "BatchSamplerShard"):
        return batches.process_index, batches.num_processes
    sampler = key_sampler(loader)
    if isinstance(sampler, data.DistributedSampler):
        return sampler.rank, sampler.num_replicas
    return 0, 1


def ranks_may_share(loader: StockLoader[Any]) -> bool:
    return 1 < world_size() != _shard(loader)[1]


def data_parallel_rank(loader: StockLoader[Any]) -> int:
    """Ranks that read the same shard, as in tensor parallelism, must augment it alike.

    Without a known sampler that cannot be told. Then the base seed alone sets ranks apart, as it
    does under torch.
    """
    return int(_shard(loader)[0])


def own_rank(loader: StockLoader[Any]) -> int:
    return torch.distributed.get_rank() if _is_distributed() else data_parallel_rank(loader)


def gathers_rows(loader: StockLoader[Any]) -> bool:
    """Whether a batch is just some rows of each of a TensorDataset's tensors."""
    dataset: Any = loader.dataset
    return (
        type(dataset) is data.TensorDataset
        and loader.batch_sampler is not None
        and is_default_collation(loader.collate_fn)
        and all(
            type(tensor) is torch.Tensor and tensor.layout is torch.strided and tensor.is_cpu
            for tensor in dataset.tensors
        )
    )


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


def _path_of(dataset: Any, key: Any) -> str | None:
    if isinstance(dataset, data.Subset):
        return _path_of(dataset.dataset, dataset.indices[key])
    if isinstance(dataset, data.ConcatDataset):
        ends = [0, *dataset.cumulative_sizes]
        part = bisect.bisect_right(ends, key) - 1
        return _path_of(dataset.datasets[part], key - ends[part])
    if isinstance(dataset, Catalogued):
        return dataset.path(key)
    folder = sys.modules.get("torchvision.datasets.folder")
    if folder and isinstance(dataset, folder.DatasetFolder):
        return os.fsdecode(dataset.samples[key][0])
    return None


def path_of(dataset: Any, key: Any) -> str | None:
    try:
        return _path_of(dataset, key)
    except (LookupError, TypeError):  # the key itself may be what is wrong
        return None


def identify(dataset: Any) -> str:
    """What tells this dataset from others, and is the same on any machine."""
    count = length(dataset)
    text = type(dataset).__name__ + ("" if count is None else f" of {count} samples")
    if isinstance(dataset, data.Subset):
        indices = key_numbers(dataset.indices)
        return f"{text} ({zlib.crc32(indices):08x}) from {identify(dataset.dataset)}"
    paths = [path_of(dataset, key) for key in (0, count - 1)] if count else []
    names = [os.path.basename(path) for path in paths if path]
    return text + (f", {names[0]!a} to {names[-1]!a}" if names else "")


def name_sample(dataset: Any, key: Any) -> str:
    """The key, and its file where that is known, for a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 500
    path = path_of(dataset, key)
    return f"sample {shortener.repr(key)}" + (f" ({path!r})" if path else "")

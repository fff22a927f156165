"""What can be told about a user's sampler from its type."""

import sys
from collections.abc import Sequence
from typing import Any

import torch.distributed
from torch.utils import data

from headrace import _core
from headrace._base import ranks
from headrace._plan.settings import Settings

_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_STOCK_SAMPLERS = (*_SHUFFLERS, data.SequentialSampler, data.DistributedSampler)


def _is_accelerates(value: object, name: str) -> bool:
    return type(value) is getattr(sys.modules.get("accelerate.data_loader"), name, None)


def batch_sampler(settings: Settings) -> Any:
    """Without accelerate's wrapper, which only deals the batches out among the ranks."""
    batches: Any = settings.batch_sampler
    return batches.batch_sampler if _is_accelerates(batches, "BatchSamplerShard") else batches


def has_stock_batches(settings: Settings) -> bool:
    return type(batch_sampler(settings)) is data.BatchSampler


def key_sampler(settings: Settings) -> Any:
    """The sampler that draws single keys, or the user's own batch sampler."""
    batches = batch_sampler(settings)
    if batches is None:
        return settings.sampler
    return batches.sampler if type(batches) is data.BatchSampler else batches


def chain(settings: Settings) -> list[Any]:
    """The sampler that the loader reads, and those that it wraps in the usual way."""
    chain = [settings.index_sampler]
    for sampler in chain:
        for name in ("batch_sampler", "sampler"):
            inner = getattr(sampler, name, None)
            if inner is not None and not any(inner is known for known in chain):
                chain.append(inner)
    return chain


def is_stock(sampler: object) -> bool:
    """Whether the sampler is known not to react to training."""
    return type(sampler) in _STOCK_SAMPLERS or only_shuffles(sampler)


def draws_as_it_goes(sampler: Any) -> bool:
    """From a generator that others may use too."""
    if type(sampler) is not data.RandomSampler or sampler.generator is None:
        return False
    return sampler.replacement or len(sampler) != len(sampler.data_source)


def only_shuffles(sampler: Any) -> bool:
    if type(sampler) is data.DistributedSampler:
        return bool(sampler.shuffle)
    return type(sampler) in _SHUFFLERS or _is_accelerates(sampler, "SeedableRandomSampler")


def has_generator(settings: Settings) -> bool:
    owners = (settings, key_sampler(settings))
    return any(getattr(owner, "generator", None) is not None for owner in owners)


def seeding(settings: Settings) -> _core.Seeding:
    sampler = key_sampler(settings)
    is_tied = type(sampler) in _SHUFFLERS and sampler.generator is settings.generator
    if is_tied or settings.has_first_seeds:
        return _core.Seeding.BY_KEY
    is_fixed = type(sampler) in (data.SequentialSampler, list, tuple, range)
    return _core.Seeding.FIXED_BY_PLACE if is_fixed else _core.Seeding.BY_PLACE


def shard(settings: Settings) -> tuple[int, int]:
    """Which of how many shards the loader reads."""
    batches: Any = settings.batch_sampler
    if _is_accelerates(batches, "BatchSamplerShard"):
        return batches.process_index, batches.num_processes
    sampler = key_sampler(settings)
    if isinstance(sampler, data.DistributedSampler):
        return sampler.rank, sampler.num_replicas
    return 0, 1


def ranks_may_share(settings: Settings) -> bool:
    return 1 < ranks.world_size() != shard(settings)[1]


def has_other_ranks(settings: Settings) -> bool:
    return ranks.world_size() > 1 or shard(settings)[1] > 1


def data_parallel_rank(settings: Settings) -> int:
    """Ranks that read the same shard, as in tensor parallelism, must augment it alike.

    Without a known sampler that cannot be told. Then the base seed alone sets ranks apart, as it
    does under torch.
    """
    return int(shard(settings)[0])


def own_rank(settings: Settings) -> int:
    return torch.distributed.get_rank() if ranks.is_distributed() else data_parallel_rank(settings)


def population(settings: Settings) -> Sequence[Any] | None:
    """The keys that the sampler draws from, where that is known."""
    sampler = key_sampler(settings)
    if type(sampler) in (data.RandomSampler, data.SequentialSampler):
        return range(len(sampler.data_source))
    if type(sampler) is data.DistributedSampler:
        return range(len(sampler.dataset))  # type: ignore[arg-type]
    if type(sampler) is data.SubsetRandomSampler:
        return sampler.indices
    return (
        sampler
        if isinstance(sampler, list | tuple | range) and sampler is settings.sampler
        else None
    )

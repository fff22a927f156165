"""From keys to a batch, for each kind of dataset."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from headrace._ops.collation import ChannelsLast, to_channels_last


class IndexedMaker:
    """A batch is its samples, each loaded by itself, and collated."""

    def __init__(self, dataset: Any, collate_fn: Callable[[Any], Any], batched: bool) -> None:
        self.dataset, self.collate_fn, self.batched = dataset, collate_fn, batched
        self.load: Callable[[Any], Any] = functools.partial(operator.getitem, dataset)

    def fetch(self, keys: Sequence[Any]) -> Any:
        """What `collate` takes."""
        return [self.load(key) for key in keys]

    def collate(self, samples: Any) -> Any:
        return self.collate_fn(samples if self.batched else samples[0])

    def make(self, keys: Sequence[Any]) -> Any:
        return self.collate(self.fetch(keys))


class BatchedMaker(IndexedMaker):
    """The dataset's __getitems__ fetches them together, in whatever form its collate_fn takes."""

    def fetch(self, keys: Sequence[Any]) -> Any:
        return self.dataset.__getitems__(keys)


class SplitMaker(IndexedMaker):
    """Its __getitems__ is known to give the same samples one at a time."""

    def __init__(self, dataset: Any, collate_fn: Callable[[Any], Any], batched: bool) -> None:
        super().__init__(dataset, collate_fn, batched)
        self.load = self._load_row

    def _load_row(self, key: Any) -> Any:
        return self.dataset.__getitems__([key])[0]


class GatheredMaker(IndexedMaker):
    """A batch is some rows of each of a TensorDataset's tensors."""

    def make(self, keys: Sequence[Any]) -> Any:
        if not all(type(key) is int for key in keys) or min(keys, default=-1) < 0:
            return super().make(keys)
        rows = torch.tensor(keys, device="cpu")
        batch = [tensor.index_select(0, rows) for tensor in self.dataset.tensors]
        return to_channels_last(batch) if isinstance(self.collate_fn, ChannelsLast) else batch

"""From keys to a batch, for each kind of dataset."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from headrace._base.arguments import is_stateful
from headrace._compat import hugging_face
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


class GatheredMaker(IndexedMaker):
    """A batch is some rows of each of a TensorDataset's tensors."""

    def make(self, keys: Sequence[Any]) -> Any:
        if not all(type(key) is int for key in keys) or min(keys, default=-1) < 0:
            return super().make(keys)
        rows = torch.tensor(keys)
        batch = [tensor.index_select(0, rows) for tensor in self.dataset.tensors]
        return to_channels_last(batch) if isinstance(self.collate_fn, ChannelsLast) else batch


def has_own_state(dataset: object) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset) and is_stateful(dataset)


class StreamedMaker:
    """A stream's next batch, by torch's fetcher; and the stream's own state, if it has one."""

    def __init__(self, fetcher: Any, is_restored: bool = False) -> None:
        self._fetcher, self._is_restored = fetcher, is_restored

    def fetch(self, index: Any) -> Any:
        try:
            return self._fetcher.fetch(index)
        finally:
            if self._is_restored:
                hugging_face.unpin_state(self._fetcher.dataset)

    def save(self) -> dict[str, Any]:
        dataset = self._fetcher.dataset
        if not has_own_state(dataset):
            return {}
        return {"dataset": copy.deepcopy(dataset.state_dict()), "ended": self._fetcher.ended}

    @classmethod
    def restore(
        cls, dataset: Any, saved: dict[str, Any], open_fetcher: Callable[[], Any]
    ) -> "StreamedMaker":
        if "dataset" not in saved:
            return cls(open_fetcher())
        dataset.load_state_dict(copy.deepcopy(saved["dataset"]))
        fetcher = open_fetcher()
        fetcher.ended = saved["ended"]
        return cls(fetcher, True)

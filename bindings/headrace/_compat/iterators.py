"""torch's iterators, with ordinary names for their fields and for the places where a subclass
steps in. None may be made unless its probes pass."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace._compat.loader import MODULE, TORCH_SERVES
from headrace._compat.probe import Probe, find

if TYPE_CHECKING:
    from torch.utils.data.dataloader import _BaseDataLoaderIter as _Base
    from torch.utils.data.dataloader import _SingleProcessDataLoaderIter as _Single
else:
    _Base, _Single = (
        find(MODULE, f"_{kind}DataLoaderIter") or type(kind, (), {})
        for kind in ("Base", "SingleProcess")
    )

INLINE = Probe(
    TORCH_SERVES,
    {
        MODULE: "_SingleProcessDataLoaderIter self._dataset_fetcher",
        "torch.utils.data._utils.fetch": "self.dataset_iter",
    },
)
PROFILER = Probe(
    "next() takes a few microseconds more", {"torch": "_C._autograd._profiler_enabled"}
)

is_profiling: Callable[[], bool] = find("torch", "_C._autograd._profiler_enabled") or (lambda: True)
DELIVERED = "_num_yielded"  # the attribute in which an iterator counts its batches


class BaseIterator(_Base):
    """The methods that are given a function call it for torch's own part."""

    def set_up(self, torchs_part: Callable[[], None]) -> None:
        """That draws the base seed, and makes a first iterator of the sampler."""
        raise NotImplementedError

    def begin_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        """That makes the sampler's iterator."""
        raise NotImplementedError

    def next_batch(self) -> Any:
        raise NotImplementedError

    def __init__(self, loader: Any) -> None:
        self.set_up(functools.partial(super().__init__, loader))

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self.begin_epoch(functools.partial(super()._reset, loader, first_iter), first_iter)

    def _next_data(self) -> Any:
        return self.next_batch()

    def begin_first_epoch(self, loader: Any) -> None:
        self._reset(loader, first_iter=True)

    def read_from(self, sampler: Any) -> None:
        """From the next epoch on."""
        self._index_sampler = sampler

    def next_unlabelled(self) -> Any:
        """torch's label for its profiler takes longer than all the rest, even with that off."""
        length = self._IterableDataset_len_called
        is_too_long = length is not None and self._num_yielded >= length  # torch warns of it
        if is_too_long or not PROFILER.passes() or is_profiling():
            return _Base.__next__(self)
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    @property
    def base_seed(self) -> int:
        return int(self._base_seed)

    @base_seed.setter
    def base_seed(self, seed: int) -> None:
        self._base_seed = seed

    @property
    def shared_seed(self) -> int | None:
        """With which every rank shuffles a data pipe."""
        return self._shared_seed

    @property
    def indices(self) -> Any:
        """The sampler's iterator."""
        return self._sampler_iter

    @indices.setter
    def indices(self, iterator: Any) -> None:
        self._sampler_iter = iterator

    @property
    def pins(self) -> bool:
        return self._pin_memory

    @pins.setter
    def pins(self, wanted: bool) -> None:
        self._pin_memory = wanted


class InlineBase(_Single, BaseIterator):
    def _next_data(self) -> Any:
        return self.next_batch()

    def torchs_batch(self) -> Any:
        return super()._next_data()  # type: ignore[no-untyped-call]

    def take_items(self) -> Any:
        """The iterator that torch has made of a stream. Its fetcher is of no more use."""
        return vars(self).pop("_dataset_fetcher").dataset_iter


class WorkersBase(BaseIterator):
    """With the two names by which other libraries stop the workers of torch's iterator."""

    def worker_handles(self) -> list[Any]:
        raise NotImplementedError

    def stop_workers(self) -> None:
        raise NotImplementedError

    @property
    def _workers(self) -> list[Any]:
        return self.worker_handles()

    def _shutdown_workers(self) -> None:
        self.stop_workers()


def has_workers(value: object) -> bool:
    """Whether it is a loader's iterator with those."""
    return issubclass(type(value), _Base) and not issubclass(type(value), _Single)

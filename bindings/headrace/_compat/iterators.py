"""torch's three iterators, with ordinary names for their fields and for the places where a subclass
steps in. None may be made unless its probes pass."""

import functools
import sys
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from headrace._compat import processes
from headrace._compat.loader import MODULE, TORCH_SERVES
from headrace._compat.probe import Probe, find

if TYPE_CHECKING:
    from torch.utils.data.dataloader import _BaseDataLoaderIter as _Base
    from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter as _Multiple
    from torch.utils.data.dataloader import _SingleProcessDataLoaderIter as _Single
else:
    _Base, _Single, _Multiple = (
        find(MODULE, f"_{kind}DataLoaderIter") or type(kind, (), {})
        for kind in ("Base", "SingleProcess", "MultiProcessing")
    )

_FETCHERS = {"torch.utils.data._utils.fetch": "self.ended"}
INLINE = Probe(
    TORCH_SERVES,
    {
        MODULE: "_SingleProcessDataLoaderIter self._dataset_fetcher _DatasetKind.create_fetcher "
        "self._dataset_kind self._collate_fn self._drop_last",
        **_FETCHERS,
    },
)
TORCH_WORKERS = Probe(
    TORCH_SERVES,
    {
        MODULE: "_MultiProcessingDataLoaderIter _MultiProcessingDataLoaderIter._get_data "
        "_MultiProcessingDataLoaderIter._try_get_data "
        "_MultiProcessingDataLoaderIter._shutdown_workers _DatasetKind.create_fetcher "
        "self._rcvd_idx self._task_info self._workers self._shutdown self._worker_pids_set "
        "self._timeout",
        "torch": "_C._remove_worker_pids",
        **_FETCHERS,
    },
)
PROFILER = Probe(
    "next() takes a few microseconds more", {"torch": "_C._autograd._profiler_enabled"}
)

_POLL_SECONDS = 1.0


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
        if not PROFILER.passes() or torch._C._autograd._profiler_enabled():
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

    @property
    def fetcher(self) -> Any:
        return self._dataset_fetcher

    def renew_fetcher(self) -> Any:
        """For a stream, that calls its __iter__."""
        self._dataset_fetcher = find(MODULE, "_DatasetKind.create_fetcher")(
            self._dataset_kind,
            self.fetcher.dataset,
            self._auto_collation,
            self._collate_fn,
            self._drop_last,
        )
        return self.fetcher


class WorkersBase(_Multiple, BaseIterator):
    def restart(self, torchs_part: Callable[[], None]) -> None:
        """That begins an epoch, and gives the workers their first tasks."""
        raise NotImplementedError

    def begin_wait(self) -> Callable[[], None]:
        """What to call every second or so, until a result comes."""
        raise NotImplementedError

    def after_shutdown(self) -> None:
        raise NotImplementedError

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self.restart(functools.partial(super()._reset, loader, first_iter))

    def _next_data(self) -> Any:
        return self.next_batch()

    def torchs_batch(self) -> Any:
        return super()._next_data()  # type: ignore[no-untyped-call]

    def _get_data(self) -> Any:
        self._check_wait: Callable[[], None] | None = self.begin_wait()
        try:
            return super()._get_data()  # type: ignore[no-untyped-call]
        finally:
            self._check_wait = None  # it may refer to this iterator

    def _try_get_data(self, timeout: float = _POLL_SECONDS) -> Any:
        while True:
            came, result = super()._try_get_data(min(timeout, _POLL_SECONDS))  # type: ignore[no-untyped-call]
            if not came and self._check_wait is not None:
                self._check_wait()
            if came or not self._timeout:
                return came, result

    def awaited_worker(self) -> tuple[int, int | None]:
        """Its id, and its process's."""
        worker = self._task_info.get(self._rcvd_idx, (0,))[0]
        return worker, self._workers[worker].pid

    def _shutdown_workers(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """torch would wait five seconds for each worker that is deep in a sample.

        As Python ends, the workers are gone, and so may this module's globals be."""
        if is_finalizing() or getattr(self, "_shutdown", True):
            return
        deadline = time.monotonic() + processes.SECONDS_TO_LEAVE
        for worker in getattr(self, "_workers", ()):
            worker.join = functools.partial(_join_briefly, weakref.ref(worker), deadline)
        super()._shutdown_workers()
        self.after_shutdown()

    def stop_workers(self) -> None:
        self._shutdown_workers()

    def disown_workers(self) -> None:
        """In a forked child."""
        self._shutdown = True
        processes.forget(self._workers)
        if self._worker_pids_set:
            self._worker_pids_set = False
            torch._C._remove_worker_pids(id(self))


def _join_briefly(reference: Any, deadline: float, timeout: float | None = None) -> None:
    worker = reference()
    del worker.join
    worker.join(max(deadline - time.monotonic(), 0))


def wrap_fetchers(wrap: Callable[[Any, Any, bool, Callable[[], Any]], Any]) -> None:
    """In one of torch's workers. For each epoch `wrap` is given the dataset, its collate_fn,
    whether it is batched, and what makes torch's fetcher; its result needs a `fetch`."""
    kinds = find(MODULE, "_DatasetKind")
    create = kinds.create_fetcher

    def create_fetcher(kind: Any, dataset: Any, batched: bool, collate_fn: Any, *rest: Any) -> Any:
        torchs = functools.partial(create, kind, dataset, batched, collate_fn, *rest)
        return wrap(dataset, collate_fn, batched, torchs)

    kinds.create_fetcher = staticmethod(create_fetcher)

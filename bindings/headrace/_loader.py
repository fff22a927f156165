"""headrace.DataLoader."""

import enum
import multiprocessing.util
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar

import torch
from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from headrace import _checkpoint, _core, _device, _inspect, _lightning
from headrace._arguments import whole_number
from headrace._failures import Failure
from headrace._inline import InlineIterator
from headrace._iterator import Iterator
from headrace._plan import RUNTIME_ORDERS, AutoWorkers, Plan, make_plan
from headrace._profile import Profile
from headrace._profiler import files, text
from headrace._profiler.findings import Findings
from headrace._remote import Workers
from headrace._resumable import Observations
from headrace._stats import Stats, read_stats
from headrace._torch_iterators import WorkerIterator

_Sample = TypeVar("_Sample", covariant=True)  # noqa: PLC0105
_ORDERS = ("auto", *RUNTIME_ORDERS, "torch")
_MOST_FIRST_WORKERS = 8
ON_ERROR = ("raise", "skip", "replace")  # by the values of hr_on_error
OPTIONS = (
    "order",
    "native",
    "channels_last",
    "on_error",
    "max_errors",
    "max_delay",
    "memory_budget",
    "profile",
    "device",
    "work_ahead",
    "record",
    "replay",
    "remote",
)


class InOrder(enum.Enum):
    """True for whoever copies it into a stock loader, but not the user's own True."""

    DEFAULT = "default"


def _worker_count(given: Any) -> Any:
    is_auto = isinstance(given, str) and given == "auto"
    return AutoWorkers(min(_core.own_cores(), _MOST_FIRST_WORKERS)) if is_auto else given


class DataLoader(data.DataLoader[_Sample]):
    """torch's DataLoader, in which a slow sample does not hold up the batches behind it.

    It takes all of torch's arguments; with num_workers="auto" it sizes its pools. It adds these:

    Args:
        order: "samples" lets a ready sample take the place of a late one. "batches" delivers the
            sampler's batches as they finish. "strict" keeps the sampler's order. "torch" is
            torch's own loader. "auto" moves samples only where they are shuffled anyway.
        native: Whether a recognised dataset and its transforms run in C. With True, one that
            cannot is an error.
        channels_last: Whether batches of images come in torch.channels_last memory format.
        on_error: What becomes of a sample that fails: "raise", "skip", or "replace", which loads
            another key in its place. Skipped and replaced samples are listed in `errors`.
        max_errors: How many may fail in an epoch before a failure raises all the same.
        max_delay: The most batches by which a sample may arrive later than the sampler placed it.
        memory_budget: Bytes for prepared data that has not yet been received. By default it suits
            the machine, and is 2 GiB at most.
        profile: A file that keeps the measured costs between runs.
        device: "cuda" or "cuda:N", for batches that arrive on that GPU.
        work_ahead: Whether persistent workers may start the next epoch before this one ends.
        record: A file to which the keys of each delivered batch are appended.
        replay: Such a file, whose batches are delivered again.
        remote: `headrace.ray.Workers`, which make samples beside the local workers.
    """

    # Set for a loader that accelerate has rebuilt.
    _own_generator: bool | None = None
    _firm_last_batch = False

    _profiled = True  # the benchmark measures what that costs

    def __init__(
        self,
        dataset: data.Dataset[_Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: data.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: data.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int | Literal["auto"] = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool | InOrder = InOrder.DEFAULT,
        order: Literal["auto", "samples", "batches", "strict", "torch"] = "auto",
        native: bool | Literal["auto"] = "auto",
        channels_last: bool = False,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_errors: int = 100,
        max_delay: int = 64,
        memory_budget: int | None = None,
        profile: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        work_ahead: bool = True,
        record: str | os.PathLike[str] | None = None,
        replay: str | os.PathLike[str] | None = None,
        remote: Workers | None = None,
    ) -> None:
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=_worker_count(num_workers),
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,  # type: ignore[arg-type]
        )
        self.order = order
        self.native = native
        self.channels_last = channels_last
        self.on_error = on_error
        self.max_errors = max_errors
        self.max_delay = max_delay
        self.memory_budget = memory_budget
        self.profile = profile
        self.device = device
        self.work_ahead = work_ahead
        self.record = record
        self.replay = replay
        self.remote = remote
        self._check_options()
        self._loaded_state: _checkpoint.State | None = None
        self._observations = Observations()
        self._profile: Profile | None = None
        self._history: tuple[int, _core.History] | None = None

    def _in_order_is_default(self) -> bool:
        return isinstance(self.in_order, InOrder)

    def _check_options(self) -> None:
        """They are plain attributes, so this runs again whenever they are read."""
        if self.order not in _ORDERS:
            raise ValueError(f"order should be one of {_ORDERS}, but got {self.order!r}")
        if self.order in ("samples", "batches") and self.in_order is True:
            raise ValueError(f"order={self.order!r} is mutually exclusive with in_order=True")
        if not isinstance(self.native, bool) and self.native != "auto":
            raise ValueError(f"native should be 'auto', True or False, but got {self.native!r}")
        for name in ("work_ahead", "channels_last"):
            if not isinstance(flag := getattr(self, name), bool):
                raise ValueError(f"{name} should be True or False, but got {flag!r}")
        self.num_workers = _worker_count(self.num_workers)
        _device.parse(self.device)
        for name in ("profile", "record", "replay"):
            if not isinstance(path := getattr(self, name), str | os.PathLike | None):
                raise ValueError(f"{name} should be a path, but got {path!r}")
        if not isinstance(self.remote, Workers | None):
            raise ValueError(f"remote should be headrace.ray.Workers, but got {self.remote!r}")
        if self.on_error not in ON_ERROR:
            raise ValueError(f"on_error should be one of {ON_ERROR}, but got {self.on_error!r}")
        if self.on_error != "raise" and isinstance(self.dataset, data.IterableDataset):
            raise ValueError(
                f"on_error={self.on_error!r} needs keys, and an IterableDataset has none"
            )
        self.max_errors = whole_number("max_errors", self.max_errors, 0)
        self.max_delay = whole_number("max_delay", self.max_delay, 0)
        if self.memory_budget is not None:
            self.memory_budget = whole_number("memory_budget", self.memory_budget, 1)

    def _measurements(self) -> _core.History:
        # A forked child starts its own, since the parent's may have been locked at the fork.
        if self._history is None or self._history[0] != os.getpid():
            self._history = (
                os.getpid(),
                _core.History(_inspect.length(self.dataset) or 0, self._profiled),
            )
            self._profile = None
        return self._history[1]

    def _open_profile(self) -> Profile | None:
        history = self._measurements()
        if self.profile is None:
            return None
        path = os.fsdecode(self.profile)
        if self._profile is None or self._profile.given != path:
            batch_size = getattr(self.batch_sampler, "batch_size", self.batch_sampler is None) or 0
            self._profile = Profile(path, _inspect.identify(self.dataset), int(batch_size), history)
            multiprocessing.util.Finalize(self, self._profile.save, exitpriority=15)
        return self._profile

    def _get_iterator(self) -> _BaseDataLoaderIter:
        self._check_options()
        plan, job = make_plan(self)
        self._observations.order = plan.order
        if self._loaded_state is not None:
            self._loaded_state = _checkpoint.before_iterating(self, self._loaded_state)
        if plan.order == "torch":
            if self.record is not None or self.replay is not None:
                raise ValueError(f"there is no order to record or replay: {plan._order_reason}")
            if self.profile is not None:
                warnings.warn(
                    f"no profile is kept, because of the order 'torch': {plan._order_reason}",
                    stacklevel=3,
                )
            self._observations.session = None
            if self.num_workers == 0:
                return InlineIterator(self)
            self.check_worker_number_rationality()
            return WorkerIterator(self)
        if self.prefetch_factor is not None and self.prefetch_factor <= 0:
            raise AssertionError(
                "prefetch_factor must be greater than 0 for MultiProcessingDataLoaderIter"
            )
        return Iterator(self, plan, job)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts afresh."""
        return {
            **vars(self),
            "_iterator": None,
            "_history": None,
            "_profile": None,
            "_observations": Observations(),
        }

    @property
    def last_keys(self) -> list[Any] | None:
        """The sampler's keys for the batch just delivered; None for an IterableDataset."""
        return self._observations.last_keys

    @property
    def errors(self) -> list[Failure]:
        """The samples that were skipped or replaced in the latest epoch."""
        return self._observations.errors

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, on this rank. It is cheap enough for every step."""
        trainer = _lightning.saving_trainer()
        if trainer is None:
            return dict(self._loaded_state or _checkpoint.save(self))
        state = _checkpoint.save(
            self, _lightning.ends_epoch(trainer), _lightning.holds_a_batch(trainer)
        )
        return _lightning.gather(self._loaded_state or state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next iterator goes on where that state was taken."""
        try:
            self._loaded_state = _checkpoint.accept(self, state_dict)
        except ValueError as error:
            # Lightning restores any loader that has a state, whether or not the user wants it.
            if not _lightning.is_loading():
                raise
            warnings.warn(f"the loader starts its epoch afresh, because {error}", stacklevel=2)
            return
        self._iterator = None
        self._observations.state_is_waiting = True
        _lightning.prepare_next_epoch(self, self._loaded_state)

    def plan(self) -> Plan:
        """What the loader decided for its latest epoch, or will for its first, and why."""
        self._check_options()
        session, device = self._observations.session, _device.parse(self.device)
        plan = make_plan(self)[0] if session is None else session.plan()
        return replace(plan, _device=str(self._observations.feeder or device)) if device else plan

    def stats(self) -> Stats:
        """Where the time went, over all epochs so far."""
        session = self._observations.session
        stats = Stats()
        if self._history:
            stats = read_stats(self._measurements(), session.plan() if session else self.plan())
        return replace(stats, working_set_bytes=self._observations.measure_working_set())

    def _findings(self) -> Findings:
        return Findings(self._measurements(), self.stats(), self.plan(), self.dataset)

    def report(
        self,
        *,
        html: files.Destination | None = None,
        json: files.Destination | None = None,
        csv: files.Destination | None = None,
        trace: files.Destination | None = None,
    ) -> str:
        """Why the trainer has waited, and what to change. It also writes any files that are named:
        a page, the same as data, each sample's cost, and a trace for Perfetto."""
        findings = self._findings()
        files.save(findings, {"html": html, "json": json, "csv": csv, "trace": trace})
        return text.write(findings)


def copy_of(loader: Any, into: DataLoader[Any] | None = None) -> DataLoader[Any]:
    """A plain Headrace loader with whatever torch's attributes are on any kind of loader."""
    copy: DataLoader[Any] = DataLoader(data.TensorDataset()) if into is None else into
    stock = object.__new__(data.DataLoader)
    stock.__init__(data.TensorDataset())  # type: ignore[misc]
    names = vars(stock).keys() - {"_iterator"}
    vars(copy).update({name: getattr(loader, name) for name in names if hasattr(loader, name)})
    return copy

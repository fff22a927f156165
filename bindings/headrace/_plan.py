"""What a loader will do with its dataset, and why."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import data

from headrace import _core, _foresight, _inspect
from headrace._format import format_bytes, format_rows
from headrace._native import collation
from headrace._native.recognise import NativeJob, recognise
from headrace._native.steps import NotNativeError

if TYPE_CHECKING:
    from headrace._loader import DataLoader

# By the values of hr_order.
RUNTIME_ORDERS = ("strict", "batches", "samples")

_GATHERED, _FETCHED = "a TensorDataset is gathered by batch", "the dataset has a __getitems__"

# What Runtime.describe returns.
RuntimeState = tuple[int, int, int, int, bool, bool, int, int]


class AutoWorkers(int):
    """What num_workers="auto" becomes: a count that suits torch, and that a copy still knows."""


@dataclass(frozen=True)
class Plan:
    """What `DataLoader.plan()` returns. Printing it gives the reasons too."""

    order: str
    workers: int
    native_steps: tuple[str, ...] = ()
    memory_budget: int | None = None
    max_delay: int = 0
    _order_reason: str = field(default="", repr=False)
    _python_reason: str = field(default="", repr=False)
    _process_reason: str = field(default="", repr=False)  # native steps run in worker processes
    _whole_reason: str = field(default="", repr=False)
    _boundary_reason: str = field(default="", repr=False)
    _remote: int = field(default=0, repr=False)
    _cores: int = field(default=0, repr=False)  # 0 unless the pool sizes itself
    _collation: tuple[int, int, bool] = field(default=(0, 0, False), repr=False)  # hr_collation
    _python_collation: bool = field(default=False, repr=False)
    _deepen: bool = field(default=False, repr=False)
    _window: int = field(default=0, repr=False)
    _pixel_level: float = field(default=0, repr=False)  # one level of a native image, normalised
    _slow_pool: int = field(default=0, repr=False)
    _device: str = field(default="", repr=False)
    _cpus: tuple[int, ...] = field(default=(), repr=False)
    _burst: int = field(default=0, repr=False)
    _reads_ahead: bool = field(default=False, repr=False)

    @property
    def _loads_in_collation(self) -> bool:
        """Then no sample has a time of its own."""
        return self._whole_reason in (_GATHERED, _FETCHED)

    def _describe_workers(self) -> str:
        if self.order == "torch":
            return f"{self.workers} of torch's" if self.workers else "none"
        threads = self.native_steps and not self._process_reason
        text = f"{self.workers} {'C threads' if threads else 'processes'}"
        if self._remote:
            text += f" and {self._remote} Ray actors"
        if self._cores:
            text += f" for now, sized for {self._cores} cores"
        if self._cpus:
            text += f", on the {len(self._cpus)} CPUs near the GPU"
        if self._slow_pool:
            text += f", of which up to {self._slow_pool} start slow samples early"
        if self._whole_reason:
            text += f"; each makes whole batches, because {self._whole_reason}"
        return text

    def __str__(self) -> str:
        order = f"{self.order}: {self._order_reason}"
        if self.order in ("samples", "batches"):
            order += f"; no sample is more than {self.max_delay} batches late"
        rows = {
            "order": order,
            "native": ", ".join(self.native_steps) or f"none: {self._python_reason}",
            "workers": self._describe_workers(),
        }
        if self._process_reason:
            rows["native"] += f"; the rest is in Python: {self._process_reason}"
        if self.memory_budget is not None:
            python = self._python_collation or self._whole_reason
            growth = "more if slow samples call for it" if self._deepen else "as torch would"
            rows["collation"] = "in a worker process" if python else "in C"
            rows["window"] = f"{self._window} batches of keys, {growth}"
            if self._burst:
                rows["window"] += f"; ready for a trainer that takes {self._burst + 1} at once"
            ahead = "starts before this one ends"
            rows["next epoch"] = (
                f"waits for iter(): {self._boundary_reason}" if self._boundary_reason else ahead
            )
            rows["memory"] = f"a budget of {format_bytes(self.memory_budget)} for prepared data"
        if self._reads_ahead:
            rows["storage"] = "samples have waited for it, so files are read ahead"
        if self._device:
            rows["device"] = self._device
        return format_rows("Headrace plan", rows.items())


def torch_reason(loader: DataLoader[Any]) -> str | None:
    """Why torch's own iterator serves this loader, if it does."""
    if loader.num_workers == 0:
        return "num_workers=0 keeps everything in the calling thread"
    if loader.order == "torch":
        return "as asked"
    if isinstance(loader.dataset, data.IterableDataset):
        return "an IterableDataset has no keys to schedule"
    if isinstance(loader.dataset, data.MapDataPipe):
        return "torch shards a DataPipe among its own workers"
    return None


def _choose_order(loader: DataLoader[Any], sampler: Any) -> tuple[str, str]:
    if loader.replay is not None:
        return "strict", f"the batches are those of {os.fspath(loader.replay)!r}"
    if loader.order != "auto":
        return loader.order, "as asked"
    own_generator = loader._own_generator
    order, reason = _core.choose_order(
        shuffled=_inspect.has_stock_batches(loader) and _inspect.only_shuffles(sampler),
        in_order=bool(loader.in_order) and not loader._in_order_is_default(),
        out_of_order=not loader.in_order,
        own_generator=_inspect.has_generator(loader) if own_generator is None else own_generator,
        deterministic=torch.are_deterministic_algorithms_enabled(),
        ranks_may_share=_inspect.ranks_may_share(loader),
    )
    return RUNTIME_ORDERS[order], reason


def _whole_reason(loader: DataLoader[Any]) -> str:
    if loader.batch_sampler is None:
        return "batch_size is None"
    if _inspect.gathers_rows(loader):
        return _GATHERED
    return _FETCHED if _inspect.fetches_batches(loader.dataset) else ""


def without_native(plan: Plan, loader: DataLoader[Any], reason: str) -> Plan:
    if loader.native is True:
        raise ValueError(f"native=True, but this loader cannot run in C: {reason}")
    return replace(plan, native_steps=(), _pixel_level=0, _python_reason=reason)


def make_plan(loader: DataLoader[Any]) -> tuple[Plan, NativeJob | None]:
    remote = loader.remote.count if loader.remote else 0
    if reason := torch_reason(loader):
        if remote:
            raise ValueError(f"this loader cannot have remote workers: {reason}")
        plan = Plan("torch", int(loader.num_workers), _order_reason=reason)
        return without_native(plan, loader, "torch's own iterator serves it"), None
    sampler = _inspect.key_sampler(loader)
    order, reason = _choose_order(loader, sampler)
    own_kind = collation.native_kind(loader.collate_fn)
    plan = Plan(
        order,
        int(loader.num_workers),
        memory_budget=loader.memory_budget or _core.default_budget(),
        max_delay=0 if order == "strict" else loader.max_delay,
        _order_reason=reason,
        _whole_reason=_whole_reason(loader),
        _collation=(*(own_kind or (collation.STACKED, 0)), loader.channels_last),
        _python_collation=not (own_kind or _inspect.is_default_collation(loader.collate_fn)),
        _deepen=_inspect.is_stock(sampler),
        _window=(loader.prefetch_factor or 2) * (loader.num_workers + remote),
        _remote=remote,
        _boundary_reason=_foresight.obstacle(loader) or "",
        _cores=_core.own_cores()
        if isinstance(loader.num_workers, AutoWorkers) and not remote
        else 0,
    )
    if loader.native is False:
        return without_native(plan, loader, "native=False"), None
    try:
        is_listed = plan._collation[0] == collation.LISTED
        job = recognise(loader.dataset, not plan._python_collation and not is_listed)
    except NotNativeError as error:
        return without_native(plan, loader, str(error)), None
    if job.python_reason and loader.native is True:
        return without_native(plan, loader, job.python_reason), None
    level = max(work.pixel_level for work in job.works)
    reason = (
        job.process_reason or plan._whole_reason or ("Ray's actors take part" if remote else "")
    )
    plan = replace(plan, native_steps=job.step_names, _pixel_level=level, _process_reason=reason)
    return plan, None if reason else job


def as_running(plan: Plan, state: RuntimeState) -> Plan:
    """The plan, with what the runtime has settled since."""
    workers, window, slow_pool, budget, whole, reads_ahead, burst, _ = state
    reason = plan._whole_reason or ("its samples cannot be pickled" if whole else "")
    return replace(
        plan,
        workers=workers,
        memory_budget=budget,
        _window=window,
        _slow_pool=slow_pool,
        _reads_ahead=reads_ahead,
        _burst=burst,
        _whole_reason=reason,
    )

"""The user's own loader, as it is under torch and under each other loader that can run it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.utils import data

import headrace
from headrace import _inspect, _target
from headrace._loader import InOrder

from . import contest, peers
from .context import Context
from .loaders import HEADRACE, HEADRACE_STRICT, TORCH, TORCH_TUNED, BenchError, Epoch

SPDL = "SPDL"

_SHARED = (
    *("collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("generator", "prefetch_factor", "persistent_workers"),
)


@dataclass(frozen=True)
class _UsersStep(contest.Accelerator):
    function: Callable[[Any], object] = id

    def train(self, number: int, batch: object) -> None:
        self.function(batch)


def _rebuild(name: str, ours: headrace.DataLoader[Any]) -> Any:
    if name in (HEADRACE, HEADRACE_STRICT):
        if name == HEADRACE_STRICT:
            ours.order, ours.in_order = "auto", True
        return ours
    batching: dict[str, Any] = {"batch_size": ours.batch_size, "drop_last": ours.drop_last}
    if ours.batch_size is None and ours.batch_sampler is not None:
        batching = {"batch_sampler": ours.batch_sampler}
    elif not isinstance(ours.dataset, data.IterableDataset):
        batching["sampler"] = ours.sampler
    options = {"num_workers": int(ours.num_workers), **batching}
    if name == SPDL:
        from spdl.dataloader import get_pytorch_dataloader

        options["multiprocessing_context"] = ours.multiprocessing_context or "fork"
        return get_pytorch_dataloader(ours.dataset, collate_fn=ours.collate_fn, **options)
    options |= {key: getattr(ours, key) for key in _SHARED}
    options["in_order"] = isinstance(ours.in_order, InOrder) or ours.in_order
    if name == TORCH_TUNED:
        options |= {"prefetch_factor": 8, "in_order": False, "persistent_workers": True}
    return data.DataLoader(ours.dataset, **options)


def _trial(name: str, target: str, step: float | None, seconds: float) -> contest.Figures:
    ours, function = _target.loader_and_step(target, step)
    ours.num_workers = ours.num_workers or 1
    loader, batches = _rebuild(name, ours), _inspect.length(ours._index_sampler)
    # What a batch holds is unknown, so each counts as an average one.
    samples = batches and not ours.drop_last and _inspect.length(ours.sampler)
    size = samples / batches if samples and batches else ours.batch_size or 1

    def opener(_: object) -> Epoch:
        return lambda: (((0,), batch) for batch in loader)

    figures = contest.trial(opener, _UsersStep(0, function=function), None, 1, seconds)
    figures["samples_per_second"] *= size
    figures["cpu_seconds_for_a_sample"] /= size
    return figures


def run(context: Context) -> dict[str, Any]:
    options = context.options
    given, _ = _target.loader_and_step(options.target, options.step)
    names = [TORCH, TORCH_TUNED, HEADRACE, HEADRACE_STRICT]
    # SPDL takes neither, and sends the dataset to its workers as a pickle.
    is_plain = given.worker_init_fn is None and not isinstance(given.dataset, data.IterableDataset)
    trials = {
        name: partial(_trial, name, options.target, options.step, options.seconds)
        for name in names + [SPDL] * (is_plain and peers.is_installed("spdl"))
    }
    not_run = {}
    if SPDL in trials:
        try:
            contest.alone(partial(_trial, SPDL, options.target, options.step, 0), context.seed)
        except BenchError as error:
            not_run[SPDL] = str(error)
            del trials[SPDL]
    workers = int(given.num_workers) or 1
    return {
        "workers": workers,
        "not_run": not_run,
        "loaders": contest.run(options.target, trials, context),
    }

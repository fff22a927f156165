"""The user's own loader, as it is under torch and under each other loader that can run it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from headrace._base.arguments import length
from headrace._cli.target import settings_and_step
from headrace._loader import loader_with
from headrace._plan.settings import Settings

from . import contest, peers
from .context import Context
from .loaders import HEADRACE, HEADRACE_STRICT, TORCH, TORCH_TUNED, BenchError, Epoch

SPDL = "SPDL"


@dataclass(frozen=True)
class _UsersStep(contest.Accelerator):
    function: Callable[[Any], object] = id

    def train(self, number: int, batch: object) -> None:
        self.function(batch)


def _spdl(settings: Settings) -> Any:
    from spdl.dataloader import get_pytorch_dataloader

    stock = settings.stock_loader()
    batching = {
        "batch_size": stock.batch_size,
        "drop_last": stock.drop_last,
        "sampler": stock.sampler,
    }
    if stock.batch_size is None and settings.batched:
        batching = {"batch_sampler": stock.batch_sampler}
    return get_pytorch_dataloader(
        settings.dataset,
        collate_fn=settings.collate_fn,
        num_workers=int(settings.num_workers),
        multiprocessing_context=settings.multiprocessing_context or "fork",
        **batching,
    )


def _rebuild(name: str, settings: Settings) -> Any:
    if name == HEADRACE_STRICT:
        settings = settings.replace(order="auto", in_order=True)
    if name == TORCH_TUNED:
        settings = settings.replace(prefetch_factor=8, in_order=False, persistent_workers=True)
    if name == SPDL:
        return _spdl(settings)
    return settings.stock_loader() if name in (TORCH, TORCH_TUNED) else loader_with(settings)


def _trial(name: str, target: str, step: float | None, seconds: float) -> contest.Figures:
    settings, function = settings_and_step(target, step)
    settings = settings.replace(
        num_workers=settings.num_workers or 1, prefetch_factor=settings.prefetch_factor or 2
    )
    loader, ours, batches = (
        _rebuild(name, settings),
        settings.stock_loader(),
        length(settings.index_sampler),
    )
    # What a batch holds is unknown, so each counts as an average one.
    samples = batches and not ours.drop_last and length(ours.sampler)
    size = samples / batches if samples and batches else ours.batch_size or 1

    def opener(_: object) -> Epoch:
        return lambda: (((0,), batch) for batch in loader)

    figures = contest.trial(opener, _UsersStep(0, function=function), None, 1, seconds)
    figures["samples_per_second"] *= size
    figures["cpu_seconds_for_a_sample"] /= size
    return figures


def run(context: Context) -> dict[str, Any]:
    options = context.options
    given, _ = settings_and_step(options.target, options.step)
    names = [TORCH, TORCH_TUNED, HEADRACE, HEADRACE_STRICT]
    # SPDL takes neither, and sends the dataset to its workers as a pickle.
    is_plain = given.worker_init_fn is None and not given.is_stream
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

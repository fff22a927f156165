"""The experiments of the MinatoLoader paper, on sleeps, with a simulated accelerator."""

import random
import statistics
from functools import partial
from typing import Any

import torch

from . import contest, traces
from .context import Context
from .loaders import HEADRACE, HEADRACE_WITHIN_EPOCHS, TORCH, TORCH_TUNED

LOADERS = TORCH, TORCH_TUNED, HEADRACE_WITHIN_EPOCHS, HEADRACE
SAMPLES, BATCH_SIZE, WORKERS, LOAD = 480, 12, 12, 0.85
USUAL, SLOW = 3, 40  # milliseconds
SAMPLE_BYTES = 1 << 16

_EPOCHS = 2


class _Bulky(traces.Sleeper):
    def __getitem__(self, key: int) -> Any:
        return torch.zeros(SAMPLE_BYTES, dtype=torch.uint8), super().__getitem__(key)


def _point(
    title: str, context: Context, slow_share: float = 0.2, workers: int = WORKERS, held: int = 0
) -> dict[str, Any]:
    """The step suits WORKERS. `held` is the batches that a loader may hold."""
    costs = traces.two_kinds(USUAL, SLOW, round(slow_share * SAMPLES))
    seconds = [cost / 1000 for cost in costs(random.Random(context.seed), SAMPLES)]
    accelerator = contest.Accelerator(statistics.fmean(seconds) * BATCH_SIZE / WORKERS / LOAD)
    options: dict[str, dict[str, int]] = {name: {} for name in LOADERS}
    if held:
        budget = {"memory_budget": held * BATCH_SIZE * SAMPLE_BYTES}
        options = dict.fromkeys((HEADRACE_WITHIN_EPOCHS, HEADRACE), budget)
    if held >= workers:  # torch cannot hold less than a batch for each worker
        options |= {name: {"prefetch_factor": held // workers} for name in (TORCH, TORCH_TUNED)}
    arguments = (_Bulky if held else traces.Sleeper)(seconds), BATCH_SIZE, workers
    trials = {
        name: partial(
            contest.trial,
            partial(contest.open_loader, name, arguments, **more),
            accelerator,
            SAMPLES,
            _EPOCHS,
        )
        for name, more in options.items()
    }
    return {name: row["idleness"] for name, row in contest.run(title, trials, context).items()}


def run(context: Context) -> dict[str, Any]:
    return {
        "slow samples, %": {
            str(share): _point(f"{share}% slow", context, slow_share=share / 100)
            for share in (0, 10, 25, 50, 75, 100)
        },
        "workers": {
            str(count): _point(f"{count} workers", context, workers=count)
            for count in (6, 9, 12, 16, 24)
        },
        "memory, in batches": {
            str(held): _point(f"memory for {held} batches", context, held=held)
            for held in (1, 3, 6, 12, 24, 48)
        },
    }

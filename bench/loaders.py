"""The loaders that are compared. Each gets the same dataset, batch size and workers."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import data

import headrace

TORCH = "torch"
TORCH_TUNED = "torch tuned"
HEADRACE = "headrace"
HEADRACE_STRICT = "headrace in order"
HEADRACE_WITHIN_EPOCHS = "headrace, work_ahead=False"
HEADRACE_PYTHON = "headrace, native=False, 128 MiB"

CONTENDERS: dict[str, tuple[Any, dict[str, Any]]] = {
    TORCH: (data.DataLoader, {}),
    TORCH_TUNED: (data.DataLoader, {"prefetch_factor": 8, "in_order": False}),
    HEADRACE: (headrace.DataLoader, {}),
    HEADRACE_STRICT: (headrace.DataLoader, {"in_order": True}),
    HEADRACE_WITHIN_EPOCHS: (headrace.DataLoader, {"work_ahead": False}),
    HEADRACE_PYTHON: (headrace.DataLoader, {"native": False, "memory_budget": 128 << 20}),
}


Epoch = Callable[[], Iterable[tuple[Sequence[int], Any]]]  # each batch's keys, and the batch


class BenchError(RuntimeError):
    """The benchmark cannot run, or a loader gave a wrong result."""


class MissingError(BenchError):
    """A suite needs a package that is not installed."""


def make_loader(
    name: str,
    dataset: Any,
    batch_size: int,
    workers: int | str,
    in_turns: bool = False,
    collate_fn: Any = None,
    **more: Any,
) -> Any:
    """A loader that takes turns with others must not work before its clock starts, or in theirs."""
    # A trace sleeps, so it needs no core for each worker.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    kind, options = CONTENDERS[name]
    options = {**options, **more}
    if name == HEADRACE_STRICT:
        options = {**options, "generator": torch.Generator().manual_seed(0)}
    if in_turns and kind is headrace.DataLoader:
        options = {**options, "work_ahead": False}
    return kind(
        dataset,
        batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=True,
        collate_fn=collate_fn,
        **options,
    )


def epoch_of(loader: Any) -> Epoch:
    """A torch loader's batches are their keys, or end with them."""
    if isinstance(loader, headrace.DataLoader):
        return lambda: ((loader.last_keys or (), batch) for batch in loader)
    return lambda: (
        ((batch if torch.is_tensor(batch) else batch[-1]).tolist(), batch) for batch in loader
    )


def check_exactly_once(name: str, keys: Sequence[torch.Tensor], count: int) -> None:
    if sorted(torch.cat(list(keys)).tolist()) != list(range(count)):
        raise BenchError(f"{name} did not deliver each of {count} samples exactly once")


def against_limits(
    figures: Mapping[str, tuple[float, float]], at_least: bool = False
) -> dict[str, Any]:
    return {
        name: {
            "value": value,
            "limit": limit,
            "at_least": at_least,
            "met": value >= limit if at_least else value <= limit,
        }
        for name, (value, limit) in figures.items()
    }

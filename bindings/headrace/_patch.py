"""headrace.patch: an unedited program gets Headrace."""

import functools
import inspect
import multiprocessing.util
import os
import sys
from types import ModuleType
from typing import Any

import torch.utils.data

from headrace._accelerate import attach
from headrace._loader import DataLoader, InOrder, copy_of
from headrace._profiler import at_exit
from headrace._startup.headrace_imports import after_import

RUN_VARIABLE = "HEADRACE_RUN"

_StockLoader = torch.utils.data.dataloader.DataLoader


def _attach_on_creation(kind: Any) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        attach(self)

    kind.__init__ = initialise


def _serve_subclasses() -> None:
    """A subclass keeps its own attributes and methods; a Headrace loader makes its iterators."""
    original = _StockLoader._get_iterator

    def get_iterator(self: Any) -> Any:
        if (
            type(self) is _StockLoader
            or type(self)._index_sampler is not _StockLoader._index_sampler
        ):
            return original(self)
        self._headrace_companion = copy_of(self, vars(self).get("_headrace_companion"))
        return self._headrace_companion._get_iterator()

    _StockLoader._get_iterator = get_iterator  # type: ignore[method-assign]


def _print_reports() -> None:
    rank = f"[rank {os.environ['RANK']}] " if "RANK" in os.environ else ""
    for report in at_exit.reports():
        print(rank + report, file=sys.stderr)


def _report_at_exit(_: object = None) -> None:
    # Unlike atexit, this also runs in a rank that multiprocessing has started.
    multiprocessing.util.Finalize(None, _print_reports, exitpriority=20)


def _patch_accelerate(module: ModuleType) -> None:
    _attach_on_creation(module.Accelerator)


def _patch_transformers(module: ModuleType) -> None:
    _attach_on_creation(module.Trainer)


@functools.cache
def patch() -> None:
    """From now on, torch.utils.data.DataLoader makes Headrace loaders, under whatever name it was
    imported, and accelerate and the Hugging Face Trainer keep them. Reports are printed at exit.
    """

    # The name keeps its class, so that isinstance and earlier imports mean what they did.
    def create(kind: type, *_: Any, **__: Any) -> Any:
        return object.__new__(DataLoader if kind is _StockLoader else kind)

    create.__signature__ = inspect.signature(_StockLoader.__init__)  # type: ignore[attr-defined]
    _StockLoader.__new__ = staticmethod(create)  # type: ignore[assignment, method-assign]
    _StockLoader.__init__.__kwdefaults__["in_order"] = InOrder.DEFAULT  # type: ignore[index]
    _serve_subclasses()
    after_import("accelerate.accelerator", _patch_accelerate)
    after_import("transformers.trainer", _patch_transformers)
    at_exit.keep()
    _report_at_exit()
    multiprocessing.util.register_after_fork(DataLoader, _report_at_exit)

"""headrace.patch: an unedited program gets Headrace."""

import functools
import inspect
import multiprocessing.util
import os
import sys
from types import ModuleType
from typing import Any

from headrace._compat.loader import LOADER, StockLoader, serve_subclasses
from headrace._integrations.accelerate import attach
from headrace._loader import DataLoader, iterate
from headrace._plan.options import InOrder
from headrace._report import at_exit
from headrace._startup.headrace_imports import after_import

RUN_VARIABLE = "HEADRACE_RUN"


def _attach_on_creation(kind: Any) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        attach(self)

    kind.__init__ = initialise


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

    if not LOADER.passes():
        return

    # The name keeps its class, so that isinstance and earlier imports mean what they did.
    def create(kind: type, *_: Any, **__: Any) -> Any:
        return object.__new__(DataLoader if kind is StockLoader else kind)

    create.__signature__ = inspect.signature(StockLoader.__init__)  # type: ignore[attr-defined]
    StockLoader.__new__ = staticmethod(create)  # type: ignore[assignment, method-assign]
    StockLoader.__init__.__kwdefaults__["in_order"] = InOrder.DEFAULT  # type: ignore[index]
    serve_subclasses(iterate)  # which keep their own attributes and methods
    after_import("accelerate.accelerator", _patch_accelerate)
    after_import("transformers.trainer", _patch_transformers)
    at_exit.keep()
    _report_at_exit()
    multiprocessing.util.register_after_fork(DataLoader, _report_at_exit)

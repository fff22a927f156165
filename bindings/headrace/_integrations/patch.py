"""headrace.patch: an unedited program gets Headrace."""

import functools
import inspect
import json
import multiprocessing.util
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace._base import origin
from headrace._base.arguments import check_writable, expand
from headrace._compat.loader import LOADER, StockLoader, goes_its_own_way, serve_subclasses
from headrace._epoch import notices
from headrace._epoch.state import state_of
from headrace._integrations.accelerate import attach
from headrace._loader import DataLoader, iterate
from headrace._plan import attributes, overrides
from headrace._plan.options import InOrder
from headrace._report import at_exit
from headrace._startup.headrace_imports import after_import

RUN_VARIABLE = "HEADRACE_RUN"  # the arguments of patch(), as JSON


def _attach_on_creation(kind: Any, *names: str) -> None:
    original = kind.__init__

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        attach(self, **overrides.given(names))

    kind.__init__ = initialise


def _report_at_exit(_: object = None) -> None:
    # Unlike atexit, this also runs in a rank that multiprocessing has started.
    multiprocessing.util.Finalize(None, at_exit.write, exitpriority=20)


def _patch_accelerate(module: ModuleType) -> None:
    _attach_on_creation(module.Accelerator)


def _patch_transformers(module: ModuleType) -> None:
    _attach_on_creation(module.Trainer, "order", "in_order")  # it passes in_order=True by itself


def _give_options_to_subclasses() -> None:
    original = StockLoader.__init__

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        if type(self) is not StockLoader and not isinstance(self, DataLoader):
            attributes.set_aside(self, overrides.apply(self))

    StockLoader.__init__ = initialise  # type: ignore[method-assign]


def _note_subclass(loader: object) -> None:
    """Before its __init__, since torchdata's does not call torch's."""
    state_of(loader).origin = lines = origin.find()
    if goes_its_own_way(loader):  # unless it comes for an iterator after all
        name = origin.name(type(loader).__name__, None, lines)
        at_exit.note_left_alone(lines, f"{name} alone: it makes its own iterators")


@functools.cache
def _install() -> None:
    if not LOADER.passes():
        return

    # The name keeps its class, so that isinstance and earlier imports mean what they did.
    def create(kind: type, *arguments: Any, **keywords: Any) -> Any:
        loader: object = object.__new__(DataLoader if kind is StockLoader else kind)
        if kind is StockLoader:
            vars(loader)[attributes.FOR_TORCHS] = True
        elif (arguments or keywords) and not isinstance(loader, DataLoader):  # a copy has neither
            _note_subclass(loader)
        return loader

    create.__signature__ = inspect.signature(StockLoader.__init__)  # type: ignore[attr-defined]
    StockLoader.__new__ = staticmethod(create)  # type: ignore[assignment, method-assign]
    StockLoader.__init__.__kwdefaults__["in_order"] = InOrder.DEFAULT  # type: ignore[index]
    serve_subclasses(iterate)  # which keep their own attributes and methods
    _give_options_to_subclasses()
    for name in ("plan", "report"):
        setattr(StockLoader, name, getattr(DataLoader, name))
    after_import("accelerate.accelerator", _patch_accelerate)
    after_import("transformers.trainer", _patch_transformers)
    at_exit.keep()
    _report_at_exit()
    multiprocessing.util.register_after_fork(DataLoader, _report_at_exit)


def patch(*, report: str | os.PathLike[str] | None = None, **options: Any) -> None:
    """From now on, torch.utils.data.DataLoader makes Headrace loaders, under whatever name it was
    imported, and accelerate and the Hugging Face Trainer keep them. Reports are printed at exit.

    Args:
        report: A file to which they are written too.
        options: Headrace's own DataLoader arguments, `in_order` and `num_workers`. They override
            those of each loader that is made afterwards.
    """
    overrides.add(options)
    if report is not None:
        check_writable(os.fsdecode(report).replace("{rank}", "0"))
        at_exit.write_also_to(Path(expand(report)).absolute())
    notices.name_way_to_keep_order("call patch(in_order=True)")
    _install()
    if options.get("on_error", "raise") != "raise":
        StockLoader.errors = vars(DataLoader)["errors"]  # type: ignore[attr-defined]


def patch_if_run() -> None:
    if given := os.environ.get(RUN_VARIABLE):
        notices.name_way_to_keep_order("use `headrace run --in-order`")
        patch(**json.loads(given) if given.startswith("{") else {})

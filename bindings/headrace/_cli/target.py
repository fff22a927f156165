"""MODULE:FUNCTION, by which a command is given the user's loader."""

import importlib
import importlib.util
import operator
import os
import re
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils import data

import headrace
from headrace._loader import DataLoader
from headrace._plan.options import InOrder
from headrace._plan.settings import Settings


def describe(error: BaseException) -> str:
    """One line, with the last place in the user's own code."""
    libraries = (
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
        "<",
        os.path.dirname(headrace.__file__),
    )
    # A worker's error holds a whole traceback, between the two lines that matter.
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    frames += re.findall(r'^  File "(.*)", line (\d+)', str(error), re.MULTILINE)
    own = [f" ({file}, line {line})" for file, line in frames if not file.startswith(libraries)]
    place = own[-1] if own else ""
    lines = str(error).strip().splitlines() or [""]
    text = f"{lines[0]} {lines[-1]}" if len(lines) > 1 else lines[0]
    return f"{type(error).__name__}: {text}{place}"


def call(target: str) -> Any:
    """ValueError if there is no such function, and RuntimeError if it fails."""
    name, _, function = target.rpartition(":")
    if not name or not function:
        raise ValueError(f"{target} is not of the form MODULE:FUNCTION, such as train:make_loader")
    folder = os.getcwd()
    if name.endswith(".py"):
        folder, name = str(Path(name).absolute().parent), Path(name).stem
    sys.path.insert(0, folder)
    sys.argv[1:] = []  # a training script may parse them as it is imported
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not error.code:
            raise
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ValueError(f"there is no module {name}, in {folder} or installed") from None
        raise RuntimeError(f"{name} cannot be imported: {describe(error)}") from None
    try:
        found = operator.attrgetter(function)(module)
    except AttributeError:
        found = None
    if not callable(found):
        raise ValueError(f"{getattr(module, '__file__', name)} has no function {function}")
    try:
        return found()
    except Exception as error:
        raise RuntimeError(f"{target} has failed: {describe(error)}") from None


def settings_of(given: object) -> Settings:
    given = getattr(given, "base_dataloader", given)  # of accelerate's wrapper
    if not isinstance(given, data.DataLoader):
        raise ValueError(f"it is a {type(given).__name__}, and no DataLoader")
    if type(given).__iter__ not in (data.DataLoader.__iter__, DataLoader.__iter__):
        raise ValueError(f"{type(given).__name__} has its own __iter__, which would not be run")
    settings = Settings.of(given)
    if isinstance(given, DataLoader) or not settings.in_order:
        return settings
    return settings.replace(in_order=InOrder.DEFAULT)  # it cannot tell a choice from its default


def settings_and_step(
    target: str, seconds: float | None
) -> tuple[Settings, Callable[[Any], object]]:
    """The function returns a loader, or that and what to do with each batch."""
    result = call(target)
    is_pair = isinstance(result, tuple) and len(result) == 2 and callable(result[1])
    try:
        settings = settings_of(result[0] if is_pair else result)
    except ValueError as error:
        hint = "; a pair is a loader and a function" if isinstance(result, tuple) else ""
        raise ValueError(f"the result of {target} cannot be used: {error}{hint}") from None
    if is_pair and seconds is None:
        return settings, result[1]
    return settings, lambda _: time.sleep(seconds) if seconds else None

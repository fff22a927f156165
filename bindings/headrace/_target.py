"""MODULE:FUNCTION, by which a command is given the user's loader."""

import importlib
import importlib.util
import operator
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any


def describe(error: BaseException) -> str:
    """One line, with the last place in the user's own code."""
    libraries = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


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

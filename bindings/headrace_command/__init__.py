"""Starts the `headrace` command. Importing the package imports torch, which takes seconds, so its
__init__ is left until a command needs it."""

import importlib.util
import sys
from collections.abc import Sequence

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        spec = None if "headrace" in sys.modules else importlib.util.find_spec("headrace")
        if spec is None or spec.loader is None:
            return int(importlib.import_module("headrace._cli").main(arguments))
        package, execute = importlib.util.module_from_spec(spec), spec.loader.exec_module
        sys.modules["headrace"] = package
        commands = importlib.import_module("headrace._cli")
        return int(commands.main(arguments, lambda: execute(package)))
    except KeyboardInterrupt:
        return _INTERRUPTED

"""Runs a measurement in a fresh interpreter, which is this module run as a program."""

import importlib
import json
import logging
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from .loaders import BenchError


def start(function: Callable[..., Any], *arguments: Any) -> "subprocess.Popen[str]":
    child = subprocess.Popen(
        [sys.executable, "-m", __name__, function.__module__, function.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    print(json.dumps(arguments), file=child.stdin, flush=True)
    return child


def in_fresh_interpreter(function: Callable[..., Any], *arguments: Any) -> Any:
    with start(function, *arguments) as child:
        result, errors = child.communicate()
    if child.returncode:
        raise BenchError(f"a measurement failed:\n{errors}")
    return json.loads(result)


if __name__ == "__main__":
    logging.getLogger("headrace").setLevel(logging.ERROR)
    measure = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
    json.dump(measure(*json.loads(sys.stdin.readline())), sys.stdout)

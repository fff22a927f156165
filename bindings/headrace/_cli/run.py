"""`headrace run`."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from headrace import _startup
from headrace._base.arguments import check_writable, expand
from headrace._integrations.patch import RUN_VARIABLE
from headrace._plan import overrides
from headrace._report.at_exit import SCRIPT_VARIABLE

_OF_THE_COMMAND = ("command", "module", "script")


def _checked_options(options: argparse.Namespace) -> dict[str, Any]:
    """They are checked before the script starts, which may also change its folder."""
    given = {name: value for name, value in vars(options).items() if name not in _OF_THE_COMMAND}
    overrides.add({name: value for name, value in given.items() if name != "report"})
    for name in given.keys() & {"record", "replay", "report"}:
        given[name] = expand(given[name])
        first = given[name].replace("{rank}", "0")
        if name != "replay":
            check_writable(first)
        elif not os.path.isfile(first):
            raise ValueError(f"{first} does not exist")
        given[name] = os.path.abspath(given[name])
    if given.get("connect", "").startswith("ipc://"):
        given["connect"] = f"ipc://{os.path.abspath(given['connect'].removeprefix('ipc://'))}"
    return given


def run(options: argparse.Namespace) -> None:
    arguments = (["-m", *options.module] if options.module else []) + options.script
    if not arguments:
        raise ValueError("name a script, or -m MODULE")
    if arguments[0] != "-m" and not Path(arguments[0]).exists():
        raise ValueError(f"{arguments[0]} does not exist")
    paths = [os.path.dirname(_startup.__file__), os.environ.get("PYTHONPATH")]
    environment = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        RUN_VARIABLE: json.dumps(_checked_options(options)),
        SCRIPT_VARIABLE: str(os.getpid()),
    }
    os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **environment})

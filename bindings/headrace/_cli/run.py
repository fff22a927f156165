"""`headrace run`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from headrace import _startup
from headrace._integrations.patch import RUN_VARIABLE


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run an unedited training script with Headrace",
        usage="headrace run [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a Python program in which torch's DataLoader is Headrace's, in every "
        "process that it starts too. Each loader's report is printed at exit.",
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module instead")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")


def run(options: argparse.Namespace) -> None:
    arguments = (["-m", *options.module] if options.module else []) + options.script
    if not arguments:
        raise ValueError("name a script, or -m MODULE")
    if arguments[0] != "-m" and not Path(arguments[0]).exists():
        raise ValueError(f"{arguments[0]} does not exist")
    paths = [os.path.dirname(_startup.__file__), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), RUN_VARIABLE: "1"}
    os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **environment})

"""`headrace run`."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, get_args

from headrace import _startup
from headrace._base.arguments import check_writable, expand
from headrace._integrations.patch import RUN_VARIABLE
from headrace._plan import overrides
from headrace._plan.options import OnErrorName, OrderName

_OF_THE_COMMAND = ("command", "module", "script")


def _workers(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} should be a whole number or auto")
    return text if text == "auto" else int(text)


def _add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("options for each loader", argument_default=argparse.SUPPRESS)
    add, off = group.add_argument, {"action": "store_false"}
    add(
        "--order",
        choices=get_args(OrderName),
        help="how far delivery may leave the sampler's order",
    )
    add("--in-order", action="store_true", help="keep the sampler's order")
    add("--num-workers", type=_workers, metavar="N", help="a number, or auto")
    add("--on-error", choices=get_args(OnErrorName), help="what becomes of a sample that fails")
    add("--max-errors", type=int, metavar="N", help="how many may fail in an epoch")
    add("--max-delay", type=int, metavar="BATCHES", help="how late a sample may be")
    add("--memory-budget", type=int, metavar="BYTES", help="for prepared data")
    add("--no-native", dest="native", help="run no step in C", **off)  # type: ignore[arg-type]
    add("--no-work-ahead", dest="work_ahead", help="let workers rest between epochs", **off)  # type: ignore[arg-type]
    add("--record", metavar="FILE", help="log the delivered order")
    add("--replay", metavar="FILE", help="repeat a logged order")
    add("--report", metavar="FILE", help="write the reports there too: text, .json or .html")


def _settle_options(options: argparse.Namespace) -> dict[str, Any]:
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
    return given


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run an unedited training script with Headrace",
        usage="headrace run [OPTION ...] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a Python program in which torch's DataLoader is Headrace's, in every "
        "process that it starts too. Each loader's report is printed at exit.",
    )
    _add_options(parser)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module instead")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")


def run(options: argparse.Namespace) -> None:
    arguments = (["-m", *options.module] if options.module else []) + options.script
    if not arguments:
        raise ValueError("name a script, or -m MODULE")
    if arguments[0] != "-m" and not Path(arguments[0]).exists():
        raise ValueError(f"{arguments[0]} does not exist")
    paths = [os.path.dirname(_startup.__file__), os.environ.get("PYTHONPATH")]
    environment = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        RUN_VARIABLE: json.dumps(_settle_options(options)),
    }
    os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **environment})

"""The headrace command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import headrace
from headrace._patch import RUN_VARIABLE

_SUITES = ("traces", "images", "memory", "overhead")
_LONG_SUITES = ("endurance",)
_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="headrace", description=headrace.__doc__)
    parser.add_argument("--version", action="version", version=f"headrace {headrace.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    bench = commands.add_parser(
        "bench",
        help="measure Headrace beside torch's loader",
        description="Measures idleness, throughput and memory beside torch's loader, in one run.",
    )
    bench.add_argument(
        "--images",
        type=Path,
        metavar="FOLDER",
        help="photos for the ImageNet recipe, at any depth below it (default: made-up ones)",
    )
    bench.add_argument(
        "--suite",
        action="append",
        choices=_SUITES + _LONG_SUITES,
        help=f"run only this suite; may be repeated (default: {', '.join(_SUITES)})",
    )
    bench.add_argument(
        "--trace",
        action="append",
        default=[],
        metavar="NAME",
        help="run only this idleness trace, such as rare; may be repeated",
    )
    bench.add_argument("--seed", type=int, default=0, help="for the costs and the shuffling")
    bench.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="also write the results as JSON, to FILE or else to standard output",
    )
    run = commands.add_parser(
        "run",
        help="run an unedited training script with Headrace",
        usage="headrace run [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a Python program in which torch's DataLoader is Headrace's, in every "
        "process that it starts too. Each loader's report is printed at exit.",
    )
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module instead")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    return parser


def _run(arguments: list[str]) -> int:
    if not arguments or not (arguments[0] == "-m" or Path(arguments[0]).exists()):
        problem = f"{arguments[0]} does not exist" if arguments else "name a script, or -m MODULE"
        print(f"headrace run: {problem}", file=sys.stderr)
        return 2
    paths = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), RUN_VARIABLE: "1"}
    return os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **environment})


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if options.command == "run":
        module = ["-m", *options.module] if options.module else []
        return _run(module + options.script)
    bench = importlib.import_module("headrace._bench.command")
    suites = options.suite or (["traces"] if options.trace else _SUITES)
    try:
        bench.run(suites, options.trace, options.images, options.seed % 2**63, options.json)
    except (bench.BenchError, OSError) as error:
        print(f"headrace bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0

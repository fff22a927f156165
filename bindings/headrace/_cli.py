"""The headrace command."""

import argparse
import importlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

import headrace
from headrace import _check, _core, _doctor, _machine, _simulate
from headrace._format import printable
from headrace._native.survey import Survey
from headrace._patch import RUN_VARIABLE

_SUITES = ("traces", "images", "memory", "overhead")
_LONG_SUITES = ("detection", "speech", "volumes", "scheduling", "endurance", "guest", "training")
_INTERRUPTED = 130


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < 2**31:
            raise ValueError(text)
        return kind(text)

    return positive_number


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
    for flag, kind, content in (
        ("--coco", "FILE", "COCO's JSON, in its usual place beside the images, for detection"),
        ("--speech", "FOLDER", "recordings, for speech"),
        ("--masks", "FOLDER", "NIfTI masks such as those of KiTS19, for volumes"),
    ):
        bench.add_argument(flag, type=Path, metavar=kind, help=f"{content} (default: made up)")
    bench.add_argument(
        "--dali-python", metavar="PYTHON", help="an interpreter that has DALI, if this one does not"
    )
    bench.add_argument(
        "--suite",
        action="append",
        choices=_SUITES + _LONG_SUITES,
        help=f"run only this suite; may be repeated (default: {', '.join(_SUITES)}, "
        "and with a GPU training)",
    )
    bench.add_argument(
        "--trace",
        action="append",
        default=[],
        metavar="NAME",
        help="run only this idleness trace, such as rare; may be repeated",
    )
    bench.add_argument(
        "--digits",
        type=Path,
        metavar="FOLDER",
        help="the Free Spoken Digit Dataset, for the scheduling suite's test of accuracy",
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
    simulate = commands.add_parser(
        "simulate",
        help="tell from a cost profile how many workers and cores a job needs",
        description="Replays a profile, from DataLoader(profile=...), through Headrace's scheduler "
        "and through models of other loaders.",
    )
    simulate.add_argument("profile")
    simulate.add_argument("--batch-size", type=_positive(int), help="default: as profiled")
    simulate.add_argument(
        "--step",
        type=_positive(float),
        metavar="SECONDS",
        help="the trainer's time for a batch (default: as profiled)",
    )
    simulate.add_argument(
        "--workers",
        type=_positive(int),
        nargs="+",
        default=[],
        metavar="COUNT",
        help="the counts to show",
    )
    check = commands.add_parser(
        "check",
        help="decode a whole dataset and list its bad files",
        description="Decodes every file, in parallel, and prints a line for each bad one. Exits "
        "with 1 if there is any, and with 2 if it could not check.",
    )
    check.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a folder, a CSV or JSON Lines list, a tar shard, COCO's JSON, or one file",
    )
    check.add_argument(
        "--root",
        metavar="FOLDER",
        help="where the paths in a list or in COCO's JSON start (default: beside it)",
    )
    check.add_argument("--path-column", default="auto", metavar="NAME", help="in a list")
    check.add_argument("--label-column", default="auto", metavar="NAME", help="in a list")
    check.add_argument(
        "--workers", type=_positive(int), metavar="COUNT", help="default: one for each core"
    )
    doctor = commands.add_parser(
        "doctor",
        help="show what this machine offers a loader, and what to change",
        description="Shows the hypervisor, the real limits, the GPUs and the speed of copies.",
    )
    doctor.add_argument("--json", action="store_true", help="write JSON instead of text")
    return parser


def _run(arguments: list[str]) -> int:
    if not arguments or not (arguments[0] == "-m" or Path(arguments[0]).exists()):
        problem = f"{arguments[0]} does not exist" if arguments else "name a script, or -m MODULE"
        print(f"headrace run: {problem}", file=sys.stderr)
        return 2
    paths = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), RUN_VARIABLE: "1"}
    return os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **environment})


def _bench(options: argparse.Namespace) -> int:
    bench = importlib.import_module("headrace._bench.command")
    usual = (*_SUITES, "training") if torch.cuda.is_available() else _SUITES
    suites = options.suite or (["traces"] if options.trace else usual)
    try:
        bench.run(suites, options)
    except (bench.BenchError, OSError) as error:
        print(f"headrace bench: {error}", file=sys.stderr)
        return 1
    return 0


def _print_simulation(options: argparse.Namespace) -> int:
    try:
        print(_simulate.answer(options.profile, options.batch_size, options.step, options.workers))
    except (ValueError, OSError) as error:
        print(f"headrace simulate: {error}", file=sys.stderr)
        return 1
    return 0


def _run_check(options: argparse.Namespace) -> int:
    survey = Survey(options.root, options.path_column, options.label_column)
    try:
        return int(not _check.check(options.paths, survey, options.workers or _core.own_cores()))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        print(f"headrace check: {printable(error)}", file=sys.stderr)
        return 2


def _run_doctor(options: argparse.Namespace) -> int:
    machine = _machine.read()
    found = _doctor.examine(machine)
    print(json.dumps(found, indent=2) if options.json else _doctor.as_text(machine, found))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if options.command == "run":
        module = ["-m", *options.module] if options.module else []
        return _run(module + options.script)
    try:
        commands = {
            "bench": _bench,
            "check": _run_check,
            "doctor": _run_doctor,
            "simulate": _print_simulation,
        }
        return commands[options.command](options)
    except KeyboardInterrupt:
        return _INTERRUPTED

"""The headrace command."""

import argparse
import importlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from headrace import _check, _core, _doctor, _machine, _simulate
from headrace._daemon import serve, status
from headrace._daemon.connection import as_bytes
from headrace._format import printable
from headrace._native.survey import Survey
from headrace._parser import make_parser
from headrace._patch import RUN_VARIABLE
from headrace._profiler.command import profile

_INTERRUPTED = 130


def _run(arguments: list[str]) -> int:
    if not arguments or not (arguments[0] == "-m" or Path(arguments[0]).exists()):
        problem = f"{arguments[0]} does not exist" if arguments else "name a script, or -m MODULE"
        print(f"headrace run: {problem}", file=sys.stderr)
        return 2
    paths = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), RUN_VARIABLE: "1"}
    return os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, **environment})


def _bench(options: argparse.Namespace) -> int:
    importlib.import_module("headrace._bench.command").run(options)
    return 0


def _print_simulation(options: argparse.Namespace) -> int:
    print(_simulate.answer(options.profile, options.batch_size, options.step, options.workers))
    return 0


def _run_check(options: argparse.Namespace) -> int:
    survey = Survey(options.root, options.path_column, options.label_column)
    try:
        return int(not _check.check(options.paths, survey, options.workers or _core.own_cores()))
    except BrokenPipeError:
        raise
    except OSError as error:  # 1 is for bad files
        raise ValueError(error) from None


def _run_doctor(options: argparse.Namespace) -> int:
    machine = _machine.read()
    found = _doctor.examine(machine)
    print(json.dumps(found, indent=2) if options.json else _doctor.as_text(machine, found))
    return 0


def _profile(options: argparse.Namespace) -> int:
    profile(options)
    return 0


def _serve(options: argparse.Namespace) -> int:
    serve.serve(options)
    return 0


def _print_status(options: argparse.Namespace) -> int:
    files = as_bytes(options.token_file), as_bytes(options.ca_file)
    report = _core.ask_status(os.fsencode(options.url), *files)
    print(json.dumps(report, indent=2) if options.json else status.as_text(report))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    if options.command == "run":
        module = ["-m", *options.module] if options.module else []
        return _run(module + options.script)
    try:
        commands = {
            "bench": _bench,
            "check": _run_check,
            "doctor": _run_doctor,
            "profile": _profile,
            "serve": _serve,
            "simulate": _print_simulation,
            "status": _print_status,
        }
        return commands[options.command](options)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        print(f"headrace {options.command}: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1

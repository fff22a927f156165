"""The headrace command. Each of its commands is a module with `add_parser` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

import headrace
from headrace._base.format import printable
from headrace._cli import bench, check, doctor, profile, run, serve, simulate, status

_INTERRUPTED = 130
COMMANDS: dict[str, Any] = {
    module.__name__.rpartition(".")[2]: module
    for module in (run, profile, bench, simulate, check, doctor, serve, status)
}


def make_parser() -> argparse.ArgumentParser:
    # An abbreviation would let `--token SECRET` pass, and could clash with a later option.
    parser = argparse.ArgumentParser("headrace", description=headrace.__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for module in COMMANDS.values():
        module.add_parser(commands)
    for each in (parser, *commands.choices.values()):
        each.allow_abbrev = False
        each.add_argument("--version", action="version", version=f"headrace {headrace.__version__}")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        return COMMANDS[options.command].run(options) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        print(f"headrace {options.command}: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1

"""The headrace command."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

import headrace

_SUITES = ("traces", "images", "memory")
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
        "--suite", action="append", choices=_SUITES, help="run only this suite; may be repeated"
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
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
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

"""`headrace bench`."""

import argparse
import importlib
from pathlib import Path
from typing import Any

from headrace._cli.arguments import add_step, positive

_SUITES = (
    *("habits", "traces", "images", "first_epoch", "detection", "speech", "volumes", "files"),
    *("remote", "paper", "reordering", "varied", "streams", "daemon", "memory", "overhead"),
    *("profiling", "scheduling", "guest", "endurance", "training"),
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="measure Headrace beside torch's loader",
        description="Measures Headrace beside torch's loader and every installed peer, on your own "
        "loader or else on the suites. All of those together take over an hour.",
    )
    parser.add_argument(
        "target",
        nargs="?",
        metavar="MODULE:FUNCTION",
        help="your loader, as for `headrace profile`",
    )
    add_step(parser)
    parser.add_argument(
        "--seconds",
        type=positive(float),
        default=10,
        help="the most for which an epoch of your loader is measured (default: 10)",
    )
    parser.add_argument("--repeats", type=positive(int), default=3, metavar="N", help="default: 3")
    parser.add_argument(
        "--images",
        type=Path,
        metavar="FOLDER",
        help="photos for the ImageNet recipe, at any depth below it (default: made-up ones)",
    )
    for flag, kind, content in (
        ("--coco", "FILE", "COCO's JSON, in its usual place beside the images, for detection"),
        ("--speech", "FOLDER", "recordings, for speech"),
        ("--masks", "FOLDER", "NIfTI masks such as those of KiTS19, for volumes and patches"),
        ("--videos", "FOLDER", "videos, for clips"),
    ):
        parser.add_argument(flag, type=Path, metavar=kind, help=f"{content} (default: made up)")
    parser.add_argument(
        "--dali-python", metavar="PYTHON", help="an interpreter that has DALI, if this one does not"
    )
    for flag, content in (("--pillow-simd", "Pillow-SIMD"), ("--earlier", "an earlier Headrace")):
        text = f"where `pip install --target` has put {content}, to compare with"
        parser.add_argument(flag, type=Path, metavar="FOLDER", help=text)
    parser.add_argument(
        "--suite",
        action="append",
        default=[],
        choices=_SUITES,
        metavar="NAME",
        help=f"run only this suite; may be repeated: {', '.join(_SUITES)}. The last needs a GPU, "
        "unless it is named",
    )
    parser.add_argument(
        "--trace",
        action="append",
        default=[],
        metavar="NAME",
        help="run only this idleness trace, such as rare; may be repeated",
    )
    parser.add_argument(
        "--digits",
        type=Path,
        metavar="FOLDER",
        help="the Free Spoken Digit Dataset, for the scheduling suite's test of accuracy",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the costs and the shuffling")
    parser.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="also write the results as JSON, to FILE or else to standard output",
    )


def run(options: argparse.Namespace) -> None:
    importlib.import_module("headrace._bench.command").run(options)

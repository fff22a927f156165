"""The headrace command's arguments."""

import argparse
import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import headrace

_SUITES = (
    *("traces", "images", "detection", "speech", "volumes", "paper", "reordering", "daemon"),
    *("memory", "overhead", "profiling", "scheduling", "guest", "endurance", "training"),
)
_URL = "ipc://PATH, tcp://HOST:PORT or tls+tcp://HOST:PORT"


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < kind(text) < 2**31:
                return kind(text)
        raise argparse.ArgumentTypeError(
            f"{text!r} should be a {'whole ' * (kind is int)}number above 0"
        )

    return positive_number


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) *(?:([kmgt])(i?)b)?", text.strip().lower())
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ") if match else 0
    if not match or not 1 <= float(match[1]) * unit < 2**53:
        raise argparse.ArgumentTypeError(f"{text!r} should be bytes, such as 2GiB")
    return int(float(match[1]) * unit)


def _weight(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    if not name or not re.fullmatch(r"\d*\.?\d+", number):
        raise argparse.ArgumentTypeError(f"{text!r} should be NAME=NUMBER")
    return name, float(number)


def _add_bench(commands: Any) -> None:
    bench = commands.add_parser(
        "bench",
        help="measure Headrace beside torch's loader",
        description="Measures Headrace beside torch's loader and every installed peer, on your own "
        "loader or else on the suites. All of those together take over an hour.",
    )
    bench.add_argument(
        "target",
        nargs="?",
        metavar="MODULE:FUNCTION",
        help="your loader, as for `headrace profile`",
    )
    _add_step(bench)
    bench.add_argument(
        "--seconds",
        type=_positive(float),
        default=10,
        help="the most for which an epoch of your loader is measured (default: 10)",
    )
    bench.add_argument("--repeats", type=_positive(int), default=3, metavar="N", help="default: 3")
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
        default=[],
        choices=_SUITES,
        metavar="NAME",
        help=f"run only this suite; may be repeated: {', '.join(_SUITES)}. The last needs a GPU, "
        "unless it is named",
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


def _add_run(commands: Any) -> None:
    run = commands.add_parser(
        "run",
        help="run an unedited training script with Headrace",
        usage="headrace run [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a Python program in which torch's DataLoader is Headrace's, in every "
        "process that it starts too. Each loader's report is printed at exit.",
    )
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module instead")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")


def _add_simulate(commands: Any) -> None:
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
        help="the trainer's time for a batch (default: as profiled, scaled with --batch-size)",
    )
    simulate.add_argument(
        "--workers",
        type=_positive(int),
        nargs="+",
        default=[],
        metavar="COUNT",
        help="the counts to show",
    )


def _add_check(commands: Any) -> None:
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


def _add_doctor(commands: Any) -> None:
    doctor = commands.add_parser(
        "doctor",
        help="show what this machine offers a loader, and what to change",
        description="Shows the hypervisor, the real limits, the GPUs and the speed of copies.",
    )
    doctor.add_argument("--json", action="store_true", help="write JSON instead of text")


def _add_step(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--step",
        type=_positive(float),
        metavar="SECONDS",
        help="the trainer's time for a batch of your loader, as a sleep (default: the step that "
        "the function returns with the loader, or else none)",
    )


def _add_profile(commands: Any) -> None:
    profile = commands.add_parser(
        "profile",
        help="tell why a trainer waits for its loader, and what to change",
        description="Runs the loader that a function returns, torch's or Headrace's, under "
        "Headrace. The function may return a pair: the loader, and a training step that takes a "
        "batch. Ctrl-C ends the run early, with a report.",
    )
    profile.add_argument("target", metavar="MODULE:FUNCTION", help="looked for in this folder too")
    _add_step(profile)
    profile.add_argument("--epochs", type=_positive(int), default=2, metavar="N", help="default: 2")
    profile.add_argument(
        "--seconds", type=_positive(float), default=30, help="stop after so many (default: 30)"
    )
    profile.add_argument(
        "--workers", type=_positive(int), metavar="N", help="default: the loader's"
    )
    for form, content in (
        ("html", "one page with the timeline and the costs"),
        ("json", "the report as data"),
        ("csv", "each sample's cost"),
        ("trace", "a trace for Perfetto"),
    ):
        text = f"write {content}, to FILE or else to standard output"
        profile.add_argument(f"--{form}", nargs="?", const="-", metavar="FILE", help=text)


def _add_serve(commands: Any) -> None:
    serve = commands.add_parser(
        "serve",
        help="preprocess once for many training jobs",
        description="Serves the loader that a function returns, or a dict of loaders by name, to "
        "jobs that call headrace.connect(URL), until SIGTERM or Ctrl-C. Exits with 2 for a mistake "
        "in the command, and with 1 if it cannot go on.",
    )
    serve.add_argument("target", metavar="MODULE:FUNCTION", help="looked for in this folder too")
    serve.add_argument(
        "--listen", action="append", required=True, metavar="URL", help=f"{_URL}; may be repeated"
    )
    for flag, text in (
        ("--wait-for", "hold the first epoch until so many jobs have connected"),
        ("--workers", "default: the loader's, or else one for each core"),
        ("--max-jobs", "default: 256"),
    ):
        serve.add_argument(flag, type=_positive(int), default=0, metavar="N", help=text)
    serve.add_argument(
        "--weight",
        type=_weight,
        action="append",
        default=[],
        metavar="NAME=NUMBER",
        help="a dataset's share of the workers (default: 1)",
    )
    serve.add_argument(
        "--memory-budget",
        type=_size,
        metavar="BYTES",
        help="for prepared samples, such as 8GiB (default: as a loader's)",
    )
    serve.add_argument("--seed", type=int, default=0, help="for shuffling and augmentation")
    serve.add_argument(
        "--token-file", metavar="FILE", help="the secret for TCP (default: HEADRACE_TOKEN)"
    )
    serve.add_argument("--tls-cert", metavar="FILE", help="the PEM certificate for tls+tcp://")
    serve.add_argument("--tls-key", metavar="FILE", help="its key, if that is in another file")
    serve.add_argument(
        "--without-tls", action="store_true", help="allow tcp:// beyond loopback, unencrypted"
    )


def _add_status(commands: Any) -> None:
    status = commands.add_parser(
        "status",
        help="show a daemon's jobs",
        description="Shows each job's rate, waiting and share. Exits with 1 if no daemon answers.",
    )
    status.add_argument("url", metavar="URL", help=_URL)
    status.add_argument("--json", action="store_true", help="write JSON instead of text")
    status.add_argument(
        "--token-file", metavar="FILE", help="the daemon's secret (default: HEADRACE_TOKEN)"
    )
    status.add_argument(
        "--ca-file",
        metavar="FILE",
        help="the certificates to trust (default: HEADRACE_CA_FILE, or the system's)",
    )


def make_parser() -> argparse.ArgumentParser:
    # An abbreviation would let `--token SECRET` pass, and could clash with a later option.
    parser = argparse.ArgumentParser("headrace", description=headrace.__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for add in (
        _add_run,
        _add_profile,
        _add_bench,
        _add_simulate,
        _add_check,
        _add_doctor,
        _add_serve,
        _add_status,
    ):
        add(commands)
    for each in (parser, *commands.choices.values()):
        each.allow_abbrev = False
        each.add_argument("--version", action="version", version=f"headrace {headrace.__version__}")
    return parser

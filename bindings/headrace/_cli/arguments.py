"""The arguments of every command. It imports nothing that takes long."""

import argparse
import contextlib
import re
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from headrace._base.choices import OnErrorName, OrderName

URL = "ipc://PATH, tcp://HOST:PORT or tls+tcp://HOST:PORT"


SUITES = (
    *("habits", "traces", "images", "first_epoch", "detection", "speech", "volumes", "files"),
    *("remote", "paper", "reordering", "varied", "streams", "daemon", "memory", "overhead"),
    *("profiling", "advice", "scheduling", "guest", "endurance", "training"),
)


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < kind(text) < 2**31:
                return kind(text)
        raise argparse.ArgumentTypeError(
            f"{text!r} should be a {'whole ' * (kind is int)}number above 0"
        )

    return positive_number


def _add_step(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--step",
        type=_positive(float),
        metavar="SECONDS",
        help="the trainer's time for a batch of your loader, as a sleep (default: the step that "
        "the function returns with the loader, or else none)",
    )


def _workers(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} should be a whole number or auto")
    return text if text == "auto" else int(text)


def _add_loader_options(parser: argparse.ArgumentParser) -> None:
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
    add("--memory-budget", type=_any_size, metavar="BYTES", help="for prepared data, such as 2GiB")
    add("--no-native", dest="native", help="run no step in C", **off)  # type: ignore[arg-type]
    add("--no-work-ahead", dest="work_ahead", help="let workers rest between epochs", **off)  # type: ignore[arg-type]
    add("--record", metavar="FILE", help="log the delivered order")
    add("--replay", metavar="FILE", help="repeat a logged order")
    add("--connect", metavar="URL", help="let the daemon there feed each loader that it serves")
    add("--report", metavar="FILE", help="write the reports there too: text, .json or .html")


def _add_run(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run an unedited training script with Headrace",
        usage="headrace run [OPTION ...] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a Python program in which torch's DataLoader is Headrace's, in every "
        "process that it starts too. Each loader's report is printed at exit.",
    )
    _add_loader_options(parser)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module instead")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")


def _add_profile(commands: Any) -> None:
    parser = commands.add_parser(
        "profile",
        help="tell why a trainer waits for its loader, and what to change",
        description="Runs the loader that a function returns, torch's or Headrace's, under "
        "Headrace. The function may return a pair: the loader, and a training step that takes a "
        "batch. Ctrl-C ends the run early, with a report.",
    )
    parser.add_argument(
        "target", nargs="?", metavar="MODULE:FUNCTION", help="looked for in this folder too"
    )
    _add_step(parser)
    parser.add_argument("--epochs", type=_positive(int), default=2, metavar="N", help="default: 2")
    parser.add_argument(
        "--seconds", type=_positive(float), default=30, help="stop after so many (default: 30)"
    )
    parser.add_argument("--workers", type=_positive(int), metavar="N", help="default: the loader's")
    for form, content in (
        ("html", "one page with the timeline and the costs"),
        ("json", "the report as data"),
        ("csv", "each sample's cost"),
        ("trace", "a trace for Perfetto"),
    ):
        text = f"write {content}, to FILE or else to standard output"
        parser.add_argument(f"--{form}", nargs="?", const="-", metavar="FILE", help=text)


def _add_bench(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="measure Headrace beside torch's loader",
        description="Measures Headrace beside torch's loader and every installed peer, on your own "
        "loader or else on the suites. All of those together take about three hours.",
    )
    parser.add_argument(
        "target",
        nargs="?",
        metavar="MODULE:FUNCTION",
        help="your loader, as for `headrace profile`",
    )
    _add_step(parser)
    parser.add_argument(
        "--seconds",
        type=_positive(float),
        default=10,
        help="the most for which an epoch of your loader is measured (default: 10)",
    )
    parser.add_argument("--repeats", type=_positive(int), default=3, metavar="N", help="default: 3")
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
        choices=SUITES,
        metavar="NAME",
        help=f"run only this suite; may be repeated: {', '.join(SUITES)}. The last needs a GPU, "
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


def _add_simulate(commands: Any) -> None:
    parser = commands.add_parser(
        "simulate",
        help="tell from a cost profile how many workers and cores a job needs",
        description="Replays a profile, from DataLoader(profile=...), through Headrace's scheduler "
        "and through models of other loaders.",
    )
    parser.add_argument("profile")
    parser.add_argument("--batch-size", type=_positive(int), help="default: as profiled")
    parser.add_argument(
        "--step",
        type=_positive(float),
        metavar="SECONDS",
        help="the trainer's time for a batch (default: as profiled, scaled with --batch-size)",
    )
    parser.add_argument(
        "--workers",
        type=_positive(int),
        nargs="+",
        default=[],
        metavar="COUNT",
        help="the counts to show",
    )


def _add_check(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="decode a whole dataset and list its bad files",
        description="Decodes every file, in parallel, and prints a line for each bad one. Exits "
        "with 1 if there is any, and with 2 if it could not check.",
    )
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a folder, a CSV or JSON Lines list, a tar shard, COCO's JSON or one file; or a URL",
    )
    parser.add_argument(
        "--root",
        metavar="FOLDER",
        help="where the paths in a list or in COCO's JSON start (default: beside it)",
    )
    parser.add_argument("--path-column", default="auto", metavar="NAME", help="in a list")
    parser.add_argument("--label-column", default="auto", metavar="NAME", help="in a list")
    parser.add_argument(
        "--workers", type=_positive(int), metavar="COUNT", help="default: one for each core"
    )


def _add_doctor(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="show what this machine offers a loader, and what to change",
        description="Shows the hypervisor, the real limits, the GPUs and the speed of copies.",
    )
    parser.add_argument("--json", action="store_true", help="write JSON instead of text")


def _add_prove(commands: Any) -> None:
    parser = commands.add_parser(
        "prove",
        help="test and measure Headrace on this machine's GPU",
        description="Runs the doctor, the GPU tests and the training benchmark, and writes each "
        "result as it comes. It needs torchvision, but no network and no compiler. Exits with 1 "
        "unless all three pass.",
    )
    parser.add_argument("folder", type=Path, help="for the results")
    parser.add_argument(
        "--minutes", type=_positive(float), default=8, help="for all of it (default: 8)"
    )
    parser.add_argument(
        "--images", type=Path, metavar="FOLDER", help="photos to train on (default: made-up ones)"
    )


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) *(?:([kmgt])(i?)b)?", text.strip().lower())
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ") if match else 0
    if not match or not 1 <= float(match[1]) * unit < 2**53:
        raise argparse.ArgumentTypeError(f"{text!r} should be bytes, such as 2GiB")
    return int(float(match[1]) * unit)


def _any_size(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return _size(text)


def _weight(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    if not name or not re.fullmatch(r"\d*\.?\d+", number):
        raise argparse.ArgumentTypeError(f"{text!r} should be NAME=NUMBER")
    return name, float(number)


def _add_serve(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="preprocess once for many training jobs",
        description="Serves the loader that a function returns, or a dict of loaders by name, to "
        "jobs that call headrace.connect(URL), until SIGTERM or Ctrl-C. Exits with 2 for a mistake "
        "in the command, and with 1 if it cannot go on.",
    )
    parser.add_argument("target", metavar="MODULE:FUNCTION", help="looked for in this folder too")
    parser.add_argument(
        "--listen", action="append", required=True, metavar="URL", help=f"{URL}; may be repeated"
    )
    for flag, text in (
        ("--wait-for", "hold the first epoch until so many jobs have connected"),
        ("--workers", "default: the loader's, or else one for each core"),
        ("--max-jobs", "default: 256"),
    ):
        parser.add_argument(flag, type=_positive(int), default=0, metavar="N", help=text)
    parser.add_argument(
        "--weight",
        type=_weight,
        action="append",
        default=[],
        metavar="NAME=NUMBER",
        help="a dataset's share of the workers (default: 1)",
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="NAME",
        help="a dataset without randomness, whose samples are to stay between epochs",
    )
    parser.add_argument(
        "--memory-budget",
        type=_size,
        metavar="BYTES",
        help="for prepared samples, such as 8GiB (default: as a loader's)",
    )
    parser.add_argument("--seed", type=int, default=0, help="for shuffling and augmentation")
    parser.add_argument(
        "--token-file", metavar="FILE", help="the secret for TCP (default: HEADRACE_TOKEN)"
    )
    parser.add_argument("--tls-cert", metavar="FILE", help="the PEM certificate for tls+tcp://")
    parser.add_argument("--tls-key", metavar="FILE", help="its key, if that is in another file")
    parser.add_argument(
        "--without-tls", action="store_true", help="allow tcp:// beyond loopback, unencrypted"
    )


def _add_status(commands: Any) -> None:
    parser = commands.add_parser(
        "status",
        help="show a daemon's jobs",
        description="Shows each job's rate, waiting and share. Exits with 1 if no daemon answers.",
    )
    parser.add_argument("url", metavar="URL", help=URL)
    parser.add_argument("--json", action="store_true", help="write JSON instead of text")
    parser.add_argument(
        "--token-file", metavar="FILE", help="the daemon's secret (default: HEADRACE_TOKEN)"
    )
    parser.add_argument(
        "--ca-file",
        metavar="FILE",
        help="the certificates to trust (default: HEADRACE_CA_FILE, or the system's)",
    )


def make_parser() -> argparse.ArgumentParser:
    # An abbreviation would let `--token SECRET` pass, and could clash with a later option.
    description = "Headrace: a data loader in which slow samples do not hold up batches."
    parser = argparse.ArgumentParser("headrace", description=description, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for add in (
        *(_add_run, _add_profile, _add_bench, _add_simulate, _add_check),
        *(_add_doctor, _add_prove, _add_serve, _add_status),
    ):
        add(commands)
    number = version("headrace")
    for each in (parser, *commands.choices.values()):
        each.allow_abbrev = False
        each.add_argument("--version", action="version", version=f"headrace {number}")
    return parser


def _reclaim_target(options: argparse.Namespace, forms: tuple[str, ...]) -> None:
    """In `--json train:make`, argparse takes the target for the option's file."""
    for form in forms if options.target is None else ():
        if re.fullmatch(r"[^:]+:[^\W\d][\w.]*", getattr(options, form) or ""):
            options.target = getattr(options, form)
            setattr(options, form, "-")
            return


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    options = (parser := make_parser()).parse_args(arguments)
    if options.command == "bench" and not (options.suite or options.trace):
        _reclaim_target(options, ("json",))
    elif options.command == "profile":
        _reclaim_target(options, ("html", "json", "csv", "trace"))
        if options.target is None:
            parser.error("profile needs a loader, as MODULE:FUNCTION")
    return options

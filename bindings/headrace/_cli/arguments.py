"""Arguments that several commands have."""

import argparse
import contextlib
from collections.abc import Callable

URL = "ipc://PATH, tcp://HOST:PORT or tls+tcp://HOST:PORT"


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < kind(text) < 2**31:
                return kind(text)
        raise argparse.ArgumentTypeError(
            f"{text!r} should be a {'whole ' * (kind is int)}number above 0"
        )

    return positive_number


def add_step(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--step",
        type=positive(float),
        metavar="SECONDS",
        help="the trainer's time for a batch of your loader, as a sleep (default: the step that "
        "the function returns with the loader, or else none)",
    )

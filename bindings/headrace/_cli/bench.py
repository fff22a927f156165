"""`headrace bench`."""

import argparse
import importlib


def run(options: argparse.Namespace) -> None:
    importlib.import_module("headrace._bench.command").run(options)

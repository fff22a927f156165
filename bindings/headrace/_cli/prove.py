"""`headrace prove`."""

import argparse
import importlib


def run(options: argparse.Namespace) -> int:
    return int(importlib.import_module("headrace._bench.proof").run(options))

"""Patches every Python process under `headrace run`, ranks and their launchers alike, as soon as
it has imported torch."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _import_headrace(_: object) -> None:
    # Importing it patches. A program's own subprocess may run a Python that does not have it.
    if "headrace" not in sys.modules and importlib.util.find_spec("headrace"):
        importlib.import_module("headrace")


if __name__ == "sitecustomize":
    _run_hidden_sitecustomize()
    if sys.version_info[:2] >= (3, 10):  # noqa: UP036
        importlib.import_module("headrace_imports").after_import("torch", _import_headrace)

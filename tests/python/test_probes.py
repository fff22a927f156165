"""Each private name of another library is taken away in turn, as a new version might do."""

import importlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from headrace import _compat
from headrace._compat.probe import Probe

PROGRAM = Path(__file__).with_name("programs") / "without_a_name.py"


def probes():
    """Every probe in headrace._compat, by its name."""
    found = {}
    for module in pkgutil.iter_modules(_compat.__path__):
        names = vars(importlib.import_module(f"headrace._compat.{module.name}"))
        named = names | names.get("PROBES", {})
        found |= {name: value for name, value in named.items() if isinstance(value, Probe)}
    return found


@pytest.mark.parametrize("name", probes())
def test_a_probe_passes_here(name):
    assert probes()[name].problem is None


@pytest.mark.timeout(300)
@pytest.mark.parametrize("of_torch", [True, False], ids=["torch and Python", "frameworks"])
def test_without_a_name_there_is_one_warning_or_a_clear_error(of_torch, tmp_path):
    frameworks = ("datasets", "transformers", "lightning", "pytorch_lightning")
    cases = [
        (name, *pair)
        for name, probe in probes().items()
        for pair in probe.names
        if pair[0].startswith(frameworks) != of_torch
    ]
    command = [sys.executable, PROGRAM, json.dumps(cases)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count("handled\n") == len(cases) > 0, done.stderr

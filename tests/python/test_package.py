"""The installed package, and what all its commands have in common."""

import importlib.metadata
import subprocess
from pathlib import Path

import pytest

import headrace
from headrace import _cli, _core


def test_only_the_intended_names_are_public():
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert public(headrace) == set(headrace.__all__)
    assert public(headrace) == {
        *("DataLoader", "attach", "connect", "datasets", "ops", "patch", "ray", "read", "verify")
    }
    for module in (headrace.datasets, headrace.ops, headrace.ray):
        assert public(module) == set(module.__all__)


def test_a_repaired_wheel_needs_only_the_systems_core_and_credits_the_rest():
    package = importlib.metadata.distribution("headrace")
    if "manylinux" not in package.read_text("WHEEL"):
        pytest.skip("this installation is not from `./run wheel`")
    assert "Tag: cp310-abi3-" in package.read_text("WHEEL")
    assert Path(headrace.__file__).with_name("py.typed").exists()
    assert "Apache License" in package.read_text("licenses/LICENSE")
    notices, programs = package.read_text("licenses/NOTICES"), [_core.__file__]
    programs += [package.locate_file(file) for file in package.files if ".scripts/" in str(file)]
    lines = subprocess.check_output(["ldd", *programs], text=True).splitlines()
    needed = {line.split()[0]: "headrace.libs" in line for line in lines if "=>" in line}
    assert {name.partition(".")[0] for name, own in needed.items() if not own} <= {
        *(
            "libc",
            "libm",
            "libz",
            "libdl",
            "libpthread",
            "librt",
            "libmvec",
            "libgcc_s",
            "libatomic",
        )
    }
    bundled = [name.rpartition("-")[0] for name, own in needed.items() if own]
    assert {"libnng", "libsndfile", "libyaml-0"} <= set(bundled)
    assert [name for name in bundled if f"\n{name}.so" not in notices] == []


@pytest.mark.parametrize("command", _cli.COMMANDS)
def test_each_command_has_help_a_version_and_a_code_for_misuse(command, capsys):
    for flag, code, text in (
        ("--help", 0, f"usage: headrace {command}"),
        ("--version", 0, f"headrace {headrace.__version__}"),
        ("--nonsense", 2, "error:"),
    ):
        with pytest.raises(SystemExit) as leaving:
            _cli.main([command, flag])
        assert leaving.value.code == code
        assert text in "".join(capsys.readouterr())

"""The installed package, and what all its commands have in common."""

import importlib.metadata
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import headrace
from headrace import _cli, _core
from headrace._cli.arguments import parse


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


COMMANDS = ["run", "profile", "bench", "simulate", "check", "doctor", "prove", "serve", "status"]


@pytest.mark.parametrize("command", COMMANDS)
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


COMMAND = [sys.executable, "-c", "import sys, headrace_command; sys.exit(headrace_command.main())"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["--help"], 0), (["--version"], 0), (["run", "--help"], 0), (["status", "ipc://none"], 1)],
)
def test_a_command_that_needs_no_torch_does_not_import_it(arguments, code, tmp_path):
    done = subprocess.run(
        [*COMMAND, *arguments],
        env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == code
    assert "argparse" in imported
    assert not imported & {"torch", "numpy"}


@pytest.mark.parametrize("command", ["profile", "bench", "serve"])
def test_ctrl_c_while_a_command_starts_gives_no_traceback(command, tmp_path):
    (tmp_path / "waits.py").write_text(
        "import time\nprint(flush=True)\nwhile True: time.sleep(0.01)\n"
    )
    listen = ["--listen", f"ipc://{tmp_path}/socket"] * (command == "serve")
    with subprocess.Popen(
        [*COMMAND, command, "waits:make", *listen],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode in (0, 130)


@pytest.mark.parametrize(
    ("words", "target", "json"),
    [
        ("profile --json train:make", "train:make", "-"),
        ("profile --json out.json train:make", "train:make", "out.json"),
        ("profile train:make --json a:b", "train:make", "a:b"),
        ("bench --json pkg.train:make", "pkg.train:make", "-"),
        ("bench --json out.json", None, "out.json"),
    ],
)
def test_a_target_after_json_is_not_taken_for_its_file(words, target, json):
    options = parse(words.split())
    assert (options.target, options.json) == (target, json)

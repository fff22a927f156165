"""The options of `headrace run` and patch()."""

import json
import re
import signal
import subprocess
import sys

import pytest
from support import eventually
from test_frameworks import HEADRACE_RUN, python

import headrace
from headrace._cli import main

SCRIPT = """
import json, multiprocessing, os, time, torch
from torch.utils import data

multiprocessing.set_start_method("fork")
os.chdir("elsewhere")

class Rows:
    def __len__(self): return 32
    def __getitem__(self, key):
        time.sleep(os.urandom(1)[0] / 5000 * (key % 4 == 0))
        return key, 1 / (key - 7), torch.rand(()).item()

class Stream(data.IterableDataset):
    def __iter__(self): return iter(range(4))

class Own(data.DataLoader):
    order = "mine"

torch.manual_seed(0)
loaders = [kind(Rows(), 4, True, collate_fn=list) for kind in (data.DataLoader, Own)]
print(json.dumps({
    "batches": [list(loader) for loader in loaders],
    "plans": [[loader.plan().order, loader.plan().workers] for loader in loaders],
    "own": [loaders[1].order, "Headrace report" in loaders[1].report()],
    "stream": list(data.DataLoader(Stream(), None)),
}))
"""
FLAGS = ["--num-workers", "2", "--on-error", "skip", "--no-native"]


def run(folder, *flags, before=""):
    (folder / "elsewhere").mkdir(exist_ok=True)
    (folder / "train.py").write_text(before + SCRIPT)
    done = python(*(HEADRACE_RUN if flags else ()), *flags, "train.py", folder=folder)
    return json.loads(done.stdout), done.stderr


def test_a_run_is_recorded_replayed_and_reported(tmp_path):
    first, log = run(tmp_path, *FLAGS, "--record", "log", "--report", "report.json")
    assert first["plans"] == [["samples", 2]] * 2
    assert [sum(map(len, batches)) for batches in first["batches"]] == [31, 31]
    assert (first["own"], first["stream"]) == (["mine", True], [0, 1, 2, 3])
    assert "num_workers=2 is not given to the loader of Stream" in log
    assert log.count("ahead of a slow one") == log.count("`headrace run --in-order`") <= 1
    reports = json.loads((tmp_path / "report.json").read_text())
    assert sorted(report["batches"] for report in reports) == [4, 8, 8]
    second, log = run(tmp_path, *FLAGS, "--replay", "log", "--report", "report-{rank}.txt")
    assert second["batches"] == first["batches"]
    assert (tmp_path / "report-0.txt").read_text().count("Headrace report") == 3


def test_a_rank_that_no_variable_names_has_its_own_report(tmp_path):
    (tmp_path / "train.py").write_text(
        "from torch.utils import data\n"
        "list(data.DataLoader(range(8), sampler=data.DistributedSampler(range(8), 2, 1)))"
    )
    flags = "--report", "{rank}.txt", "--memory-budget", "2GiB"
    done = python(*HEADRACE_RUN, *flags, "train.py", folder=tmp_path)
    assert "[rank 1] Headrace report" in done.stderr
    assert "4 samples" in (tmp_path / "1.txt").read_text()


def test_patch_takes_the_same_options(tmp_path):
    call = "import headrace; headrace.patch(num_workers=3, in_order=True, on_error='replace')"
    found, _ = run(tmp_path, before=call)
    assert found["plans"] == [["strict", 3]] * 2
    assert [sum(map(len, batches)) for batches in found["batches"]] == [32, 32]


OWN_WAYS = """
import os, time
from torch.utils import data

for name, value in dict(order=1, remote=False, profile="t", record="log", device="cuda").items():
    loader = data.DataLoader(range(8), 4, num_workers=1)
    assert not hasattr(loader, "device")
    setattr(loader, name, value)
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert getattr(loader, name) == value

class Queue:
    def __init__(self): self.rows = iter(data.DataLoader(range(8), None, num_workers=1))
    def __len__(self): return 8
    def __getitem__(self, _): return time.sleep(0.02) or next(self.rows)

loader = data.DataLoader(Queue(), None)
assert list(loader) == list(range(8))
assert "largest cause" in loader.report() and "num_workers=" not in loader.report()
"""


def test_a_script_keeps_its_own_attributes_and_its_datasets_own_workers(tmp_path):
    (tmp_path / "own.py").write_text(OWN_WAYS)
    log = python(*HEADRACE_RUN, "--num-workers", "2", "own.py", folder=tmp_path).stderr
    assert "not given to the loader of Queue, since the dataset has workers of its own" in log
    assert "has no report" not in log
    assert [path.name for path in tmp_path.iterdir()] == ["own.py"]


def test_a_run_that_has_served_nothing_says_so_once(tmp_path):
    script = "import subprocess, sys, torch; subprocess.run([sys.executable, '-c', 'import torch'])"
    (tmp_path / "idle.py").write_text(script)
    assert python(*HEADRACE_RUN, "idle.py", folder=tmp_path).stderr.count("has no report") == 1


HELD = """
import multiprocessing, time, torch
multiprocessing.set_start_method("fork")
for _ in range(2):
    first, released = multiprocessing.Lock(), multiprocessing.Event()
    class Rows:
        def __len__(self): return 16
        def __getitem__(self, key):
            if first.acquire(False):
                released.wait()
            return key
    for step, _ in enumerate(torch.utils.data.DataLoader(Rows(), 4, True, num_workers=2)):
        if step == 2:
            released.set()
"""


@pytest.mark.parametrize(
    ("launcher", "way"), [(HEADRACE_RUN, "`headrace run --in-order`"), ([], "patch(in_order=True)")]
)
def test_the_notice_of_reordering_comes_once_and_names_what_applies(tmp_path, launcher, way):
    before = "" if launcher else "import headrace; headrace.patch()"
    (tmp_path / "train.py").write_text(before + HELD)
    log = python(*launcher, "train.py", folder=tmp_path).stderr
    assert log.count("ahead of a slow one") == log.count(way) == 1


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--order", "samples", "--in-order"], "mutually exclusive"),
        (["--max-delay", "-1"], "max_delay should be"),
        (["--replay", "missing"], "missing does not exist"),
        (["--report", "missing/report"], "cannot write to missing/report"),
    ],
)
def test_bad_options_are_refused_before_the_script_starts(flags, text, capsys, monkeypatch):
    monkeypatch.setattr("headrace._plan.overrides._given", {})
    assert main(["run", *flags, __file__]) == 2
    assert text in capsys.readouterr().err


def test_patch_refuses_an_unknown_option():
    with pytest.raises(TypeError, match="'batch_size'"):
        headrace.patch(batch_size=2)


EPOCHS = """
import multiprocessing, sys, time, torch
from torchdata.stateful_dataloader import StatefulDataLoader
multiprocessing.set_start_method("fork")

class Photos:
    def __init__(self, seconds): self.seconds, self.paths = seconds, ["a.jpg", "b.jpg"]
    def __len__(self): return 2
    def __getitem__(self, key): return time.sleep(self.seconds) or key

def make(seconds):
    return torch.utils.data.DataLoader(Photos(seconds), num_workers=1)

def main():
    list(StatefulDataLoader(range(3)))
    for _ in range(3):
        list(make(0))
    for _ in range(2):
        list(make(0.5))

main()
if sys.argv[1:]:
    print(flush=True)
    eval(sys.argv[1])
"""


def assert_named_merged_and_sorted(log):
    titles = re.findall(r"Headrace report: (.*)", log)
    assert titles == [f"Photos (2 samples, train.py:12 from train.py:{line})" for line in (19, 17)]
    assert re.findall(r"and (\d) epoch", log) == ["2", "3"]
    assert log.count("sample 1 ('b.jpg')") == 2
    assert "left StatefulDataLoader (train.py:15 from train.py:21) alone: it makes its own" in log


def test_reports_are_named_merged_and_sorted(tmp_path):
    (tmp_path / "train.py").write_text(EPOCHS)
    assert_named_merged_and_sorted(python(*HEADRACE_RUN, "train.py", folder=tmp_path).stderr)


@pytest.mark.parametrize("holds_the_interpreter", [False, True])
def test_the_file_is_kept_current_and_sigterm_prints_the_reports(tmp_path, holds_the_interpreter):
    (tmp_path / "train.py").write_text(EPOCHS)
    stuck = "__import__('ctypes').PyDLL(None).system(b'touch stuck; exec sleep 9 >&- 2>&-')"
    stuck = f"(sys.stdin.readline(), {stuck if holds_the_interpreter else 'time.sleep(99)'})"
    command = [sys.executable, *HEADRACE_RUN, "--report", "report.json", "train.py", stuck]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as run:
        run.stdout.readline()
        file = tmp_path / "report.json"
        eventually(lambda: file.exists() and json.loads(file.read_text())[0]["samples"] == 4)
        print(file=run.stdin, flush=True)
        eventually(lambda: (tmp_path / "stuck").exists() == holds_the_interpreter)
        run.terminate()
        log = run.stderr.read()
    assert run.returncode == -signal.SIGTERM
    if not holds_the_interpreter:
        assert_named_merged_and_sorted(log)

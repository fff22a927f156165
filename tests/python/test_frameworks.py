"""Real training programs, as real processes: torchrun, Lightning, accelerate, the Trainer, timm."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from support import eventually

PROGRAMS = Path(__file__).with_name("programs")
KEYS = list(range(61))
HEADRACE_RUN = ["-m", "headrace", "run"]

pytestmark = pytest.mark.timeout(400)


def torchrun(ranks):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", *options] if ranks > 1 else []


def environment():
    quiet = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo", **quiet}


def start_python(*arguments, folder):
    return subprocess.Popen([sys.executable, *arguments], env=environment(), cwd=folder)


def python(*arguments, folder, status=0):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=environment(), cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-6000:]
    return done


def run(launcher, program, folder, *arguments):
    """Each rank's results, and what was written to standard error."""
    done = python(*launcher, PROGRAMS / program, folder, *arguments, folder=folder)
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))], done.stderr


def samples(batches):
    return sorted(itertools.chain(*batches))


def keys(batches):
    return [key for key, _ in samples(batches)]


def assert_served_and_reordered(ranks):
    assert len({len(rank["whole"]) for rank in ranks}) == 1
    for rank in ranks:
        assert rank["loader"][:3] == [True, "samples", len(rank["whole"])]
        assert rank["loader"][3] > 0


def assert_two_epochs_resume(ranks):
    steps = len(ranks[0]["whole"]) // 2
    for epoch in (slice(steps), slice(steps, None)):
        assert sorted({key for rank in ranks for key in keys(rank["whole"][epoch])}) == KEYS
    for rank in ranks:
        for done, rest in rank["resumed"].items():
            joined = rank["whole"][: int(done)] + rest
            assert len(joined) == 2 * steps, done
            assert samples(joined[:steps]) == samples(rank["whole"][:steps]), done
            assert samples(joined[steps:]) == samples(rank["whole"][steps:]), done


@pytest.mark.parametrize("outermost", ["headrace", "torchrun"])
def test_an_unedited_script_under_torchrun(tmp_path, outermost):
    launcher = HEADRACE_RUN + torchrun(2) if outermost == "headrace" else torchrun(2) + HEADRACE_RUN
    ranks, errors = run(launcher, "plain_ddp.py", tmp_path)
    assert [rank["loader"] for rank in ranks] == ["headrace"] * 2
    for epoch in range(2):
        shards = [keys(rank["epochs"][epoch]) for rank in ranks]
        assert shards == [sorted(rank["drawn"][epoch]) for rank in ranks]
        assert len(set(shards[0]) & set(shards[1])) == 1  # the sampler's padding
        assert [len(rank["epochs"][epoch]) for rank in ranks] == [8, 8]
    assert keys(ranks[0]["epochs"][0]) != keys(ranks[0]["epochs"][1])
    assert "[rank 0] Headrace report" in errors
    assert errors.count("62 samples in 16 batches and 2 epoch(s)") == 2


def test_timms_loaders_unedited(tmp_path):
    (results,), errors = run(HEADRACE_RUN, "plain_timm.py", tmp_path)
    epochs = [list(range(12))] * 2
    assert results == {"False": [epochs, True], "True": [epochs, True]}
    assert errors.count("24 samples in 6 batches") == 2


@pytest.mark.parametrize("count", [1, 2])
def test_lightning(tmp_path, count):
    ranks, _ = run(torchrun(count), "with_lightning.py", tmp_path)
    assert len(ranks) == count
    assert_served_and_reordered(ranks)
    assert_two_epochs_resume(ranks)
    assert sorted({key for rank in ranks for key in keys(rank["after_epoch"])}) == KEYS
    for index, rank in enumerate(ranks):
        assert rank["stream"] == list(range(8, 20))
        assert len(rank["after_epoch"]) == 16 // count
        for stage in ("validation", "prediction"):
            described, seen = rank[stage]
            assert described == [True, "strict", 16 // count, 0]
            assert seen[: len(KEYS[index::count])] == KEYS[index::count]


@pytest.mark.parametrize("count", [1, 2])
def test_accelerate(tmp_path, count):
    ranks, _ = run(torchrun(count), "with_accelerate.py", tmp_path)
    assert len(ranks) == count
    assert_served_and_reordered(ranks)
    for rank in ranks:
        assert len(rank["whole"]) == 16 // count
        assert sorted(rank["gathered"]) == KEYS
        assert samples(rank["whole"][:3] + rank["resumed"]) == samples(rank["whole"])


@pytest.mark.parametrize(("count", "unedited"), [(1, True), (2, False)])
def test_the_trainer_on_a_hugging_face_dataset(tmp_path, count, unedited):
    launcher, arguments = (HEADRACE_RUN, []) if unedited else (torchrun(count), ["attach"])
    ranks, _ = run(launcher, "with_trainer.py", tmp_path, *arguments)
    assert len(ranks) == count
    assert_served_and_reordered(ranks)
    assert_two_epochs_resume(ranks)
    assert ranks[0]["predicted"] == KEYS
    assert ranks[0]["search"] == ["samples", 64 if unedited else 9, 2]


def test_speechbrain_resumes_unedited(tmp_path):
    (found,), _ = run(HEADRACE_RUN, "with_speechbrain.py", tmp_path)
    for workers, order in (("0", "torch"), ("2", "strict")):
        result = found["results"][workers]
        assert result["loader"] == [order, 16, 16]
        assert [keys([one]) for one in result["resumed"]] == [keys([one]) for one in result["rest"]]


@pytest.mark.parametrize("failing", ["0", "01"])
def test_lightning_saves_when_ranks_fail(tmp_path, failing):
    program = PROGRAMS / "lightning_that_fails.py"
    with start_python(*torchrun(2), program, tmp_path, *failing, folder=tmp_path) as launcher:
        # If only one rank fails, Lightning then leaves it waiting for the other.
        eventually((tmp_path / "rescued.ckpt").exists, 200)
        eventually(lambda: zipfile.is_zipfile(tmp_path / "rescued.ckpt"))
        for process in (*psutil.Process(launcher.pid).children(recursive=True), launcher):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    ranks, _ = run(torchrun(2), program.name, tmp_path)
    before, after = ranks[: len(failing)], ranks[len(failing) :]
    assert [len(rank["seen"]) for rank in after] == [rank["plain"] for rank in after] == [2, 2]
    for first, rest in zip(before, after, strict=False):
        assert len(set(keys(first["seen"] + rest["seen"]))) == 31


PATCHED = """
import inspect, multiprocessing, pickle, sys
from torch.utils.data import DataLoader as ImportedBefore
import torch, headrace

multiprocessing.set_start_method("fork")

class Own(ImportedBefore):
    def __init__(self):
        self.order = self.last_keys = "mine"
        super().__init__(range(6), 2, True, num_workers=1, persistent_workers=True)

headrace.patch()
headrace.patch()
for kind in (ImportedBefore, torch.utils.data.DataLoader):
    loader = kind(range(6), 2, num_workers=1)
    assert type(pickle.loads(pickle.dumps(loader))) is headrace.DataLoader
    assert isinstance(loader, ImportedBefore) and "dataset" in inspect.signature(kind).parameters
    assert len(list(loader)) == 3
own = Own()
assert isinstance(own, torch.utils.data.DataLoader)
assert [len(list(own)), len(list(own)), own.order, own.last_keys] == [3, 3, "mine", "mine"]
assert headrace.verify(headrace.DataLoader(range(6)))
print(*sys.argv[1:])
sys.exit(7)
"""


@pytest.mark.parametrize("launcher", [[], HEADRACE_RUN])
def test_patch_reaches_a_name_imported_before_it(tmp_path, launcher):
    (tmp_path / "train.py").write_text(PATCHED)
    done = python(*launcher, "train.py", "-m", "--help", "a b", folder=tmp_path, status=7)
    assert done.stdout == "-m --help a b\n"
    assert done.stderr.count("Headrace report") == 2  # one line makes the first two
    assert "12 samples in 6 batches and 2 epoch(s)" in done.stderr
    assert "Traceback" not in done.stderr


def test_run_names_a_missing_script(tmp_path):
    done = python(*HEADRACE_RUN, "tarin.py", folder=tmp_path, status=2)
    assert done.stderr == "headrace run: tarin.py does not exist\n"


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    python(PROGRAMS / "with_streams.py", folder, "write", folder=folder)
    return folder


@pytest.mark.parametrize("ranks", [1, 2])
def test_streaming_libraries_get_torchs_batches_and_resume(ranks, shards):
    plain, _ = run(torchrun(ranks), "with_streams.py", shards, "torch", "swapped")
    patched, log = run([*HEADRACE_RUN, *torchrun(ranks)], "with_streams.py", shards, "run")
    assert "Headrace report" in log
    for library in plain[0]["torch"]:
        expected = [rank["torch"][library]["whole"] for rank in plain[:ranks]]
        assert samples(itertools.chain(*expected)) == list(range(96)), library
        for whole, before, after in zip(expected, plain, patched, strict=False):
            assert after["run"][library]["whole"] == whole, library
            if library in before["swapped"]:
                served = {"whole": whole, "resumed": whole, "measured": 96 // ranks}
                assert before["swapped"][library] == after["run"][library] == served, library

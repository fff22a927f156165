"""device="cuda" and pin_memory=True, against a stand-in for the CUDA runtime."""

import gc
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import weakref
from pathlib import Path

import pytest
import stand_ins
import torch
from stand_ins import CONTEXTS, FAULTS, LIVE, SENT_AHEAD
from support import Computed, assert_same, eventually, throw
from torch.utils import data
from torch.utils.data._utils.pin_memory import pin_memory
from torchvision import transforms as tv

from headrace import DataLoader, _core, _gpu_tests, ops
from headrace._bench import manual, training
from headrace._gpu_tests import Nested
from headrace._runtime import device as devices
from headrace._runtime import pinning
from headrace.datasets import Folder


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stand_ins.Cuda(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def cuda(library, monkeypatch):
    library.install(monkeypatch)
    yield library
    library.fail(times=0)
    library.finish()
    gc.collect()
    assert library.read(FAULTS) == library.read(LIVE) == 0


@pytest.fixture
def allocator(monkeypatch):
    """Stands in for torch's pinned allocator."""

    class Allocator:
        def __init__(self):
            self.storages, self.copied = weakref.WeakSet(), 0

        def note(self, tensor):
            self.storages.add(tensor.untyped_storage())
            return tensor

        def holds(self, tensor):
            return tensor.untyped_storage() in self.storages

    def pin(tensor, device=None):
        own.copied += 0 if own.holds(tensor) else tensor.nbytes
        return tensor if own.holds(tensor) else own.note(tensor.clone())

    own = Allocator()
    asked = torch.cuda if torch.__version__ < "2.7" else torch.accelerator
    monkeypatch.setattr(asked, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(
        pinning, "_allocate", lambda size: own.note(torch.empty(size, dtype=torch.uint8))
    )
    return own


class TestWithStandIn(_gpu_tests.OnGpu):
    @pytest.fixture(autouse=True)
    def use_stand_ins(self, cuda, allocator):
        self.cuda, self.finish_gpu_work, self.is_pinned = cuda, cuda.finish, allocator.holds

    def keep_gpu_busy(self, seconds=0.01):
        self.cuda.compute(seconds)
        return stand_ins.Event(self.cuda).query


if torch.cuda.is_available():
    TestOnGpu, TestOnlyOnRealGpu = _gpu_tests.OnGpu, _gpu_tests.OnlyOnRealGpu

EXPECTED = list(data.DataLoader(Nested(), 4))


def assert_right(cuda, batches):
    cuda.finish()
    assert_same(batches, EXPECTED[: len(batches)])


def test_later_batches_are_copied_before_they_are_asked_for(cuda):
    before = cuda.read(SENT_AHEAD)
    loader = DataLoader(Nested(), 4, num_workers=2, device="cuda:1")
    batches = iter(loader)
    first = next(batches)
    eventually(lambda: cuda.read(SENT_AHEAD) - before >= 2 * 4 * 20_000 * (4 + 2))
    assert_right(cuda, [first, *batches])
    assert "copied ahead from pinned buffers" in str(loader.plan())
    assert cuda.read(LIVE) <= 1 + 4 * 2 * 6


def test_no_other_gpu_gets_a_context(cuda):
    cuda.forget_contexts()
    loader = DataLoader(Nested(), 4, num_workers=2, device="cuda:6")
    assert_right(cuda, [*loader][:1] + [*loader][1:])
    del loader
    gc.collect()
    assert cuda.read(CONTEXTS) == 1 << 6


@pytest.mark.parametrize(("step", "lost"), [(0.5, 0), (0.02, 0.08)])
def test_the_report_gives_the_time_that_the_gpu_has_lost(cuda, step, lost):
    def collate(samples):
        cuda.pass_time(0.1)
        return data.default_collate(samples)

    loader = DataLoader(Nested(), 4, collate_fn=collate, device="cuda")
    for _ in loader:
        cuda.compute(step)
    cuda.finish()
    assert loader.stats().gpu_wait_seconds == pytest.approx(
        min(0.1 + 14 * lost, loader.stats().elapsed_seconds), abs=0.01
    )


def test_transformers_and_torchvisions_own_types_take_the_ring(cuda):
    from torchvision import tv_tensors
    from transformers import BatchEncoding

    numbers = torch.arange(40_000).view(-1, 4)
    boxes = tv_tensors.BoundingBoxes(numbers, format="XYWH", canvas_size=(7, 9))
    before = cuda.read(SENT_AHEAD)
    ((encoding, moved),) = DataLoader(
        [(BatchEncoding({"ids": numbers}), boxes)], None, collate_fn=tuple, device="cuda"
    )
    cuda.finish()
    assert cuda.read(SENT_AHEAD) - before == 2 * numbers.nbytes
    assert (type(encoding), type(moved), moved.canvas_size) == (BatchEncoding, type(boxes), (7, 9))
    assert torch.equal(encoding["ids"], numbers)
    assert torch.equal(moved, numbers)


def test_the_plan_tells_of_the_rings_limit_and_of_a_refused_node(cuda):
    outlet = devices.open_outlet(torch.device("cuda"))
    outlet.node = 1000
    outlet.ring.place(outlet.node)
    outlet.deliver([torch.empty(8 << 20, dtype=torch.uint8)] * 37)
    cuda.finish()
    assert "on the trainer's stream, for the ring's limit" in str(outlet)
    assert "refuses to put them on NUMA node 1000" in str(outlet)


def test_under_rocm_torch_makes_the_copies(cuda, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    loader = DataLoader(Nested(), 4, num_workers=2, device="cuda")
    assert_same(list(loader), EXPECTED)
    assert cuda.read(LIVE) == 0
    assert "since this is ROCm" in str(loader.plan())
    assert loader.stats().samples == 60


def test_the_runtime_is_the_one_that_torch_is_linked_to(cuda, tmp_path, monkeypatch):
    """The real one is loaded too, under the newest name."""
    (tmp_path / "lib").mkdir()
    link = ["-Wl,--no-as-needed", cuda.path, "-o", tmp_path / "lib/libc10_cuda.so"]
    subprocess.run(["cc", "-shared", *link], check=True)
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "__init__.py"))
    assert _core.Ring(devices.torchs_runtime(), 7).describe().bus_id == "0000:21:00.0"


def prove(folder, *arguments):
    """With no compiler on the path, and what programs/rehearsal.py leaves of the rest."""
    tests = Path(__file__).parent
    shutil.copy(tests / "programs/rehearsal.py", folder / "sitecustomize.py")
    stand_ins.build("cudart", folder)
    paths = {"PATH": "", "PYTHONPATH": f"{folder}:{tests}", "STAND_IN_FOLDER": str(folder)}
    command = [sys.executable, "-m", "headrace", "prove", folder / "out", *arguments]
    done = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
    logs = done.stderr + "".join(log.read_text() for log in (folder / "out").glob("*.txt"))
    return done.returncode, json.loads((folder / "out/results.json").read_text()), logs


@pytest.mark.timeout(500)
def test_the_proof_runs_from_the_wheel_alone_and_goes_into_the_manual(root, tmp_path_factory):
    code, results, logs = prove(tmp_path_factory.mktemp("proof"), "--images", root)
    assert results["proof"] == dict.fromkeys(["doctor", "tests", "training"], "passed"), logs
    assert code == 0
    assert "test_batches_come_from_the_daemon" in logs
    cases = results["training"]["models"].values()
    assert [set(rows) for rows in cases] == [{training.RESIDENT, *training.LOADERS}] * 5

    project = tmp_path_factory.mktemp("project")
    (project / "README.md").write_text("<!-- figures: training -->\n<!-- end -->")
    manual.rewrite(results, project)
    assert "NOT MEASURED" in (project / "README.md").read_text()
    copies = {"ring_bytes_per_second": 8e9, "pinned_bytes_per_second": 1e10}
    results["training"].update(gpu="a card", copies=copies)
    assert all(all(rows.values()) for rows in cases)
    next(iter(cases))["torch"] = None
    manual.rewrite(results, project)
    for text in ("on a card", "90%: MISSED", "`headrace prove --minutes 8`", "Its tests: passed"):
        assert text in (project / "README.md").read_text()
    assert "| torch | out of time |" in (project / "README.md").read_text()


def test_an_epoch_that_is_cut_short_gives_no_figure():
    trainer = training._Trainer(torch.nn.Linear(3, 2), torch.device("cpu"))
    batches = [(torch.ones(4, 3), torch.zeros(4, dtype=torch.int64))] * 3
    assert trainer.measure(batches, -1) is None
    assert 0 < trainer.measure(batches, 600)["idleness"] < 1


def test_the_proof_keeps_its_time_limit(tmp_path):
    code, results, _ = prove(tmp_path, "--minutes", "0.001")
    assert (code, set(results["proof"].values())) == (1, {"ran out of time"})


def test_images_cross_as_bytes(cuda, root):
    before = cuda.read(SENT_AHEAD)
    dataset = Folder(root, tv.Compose([tv.Resize((128, 128)), tv.ToTensor()]))
    ((images, _),) = DataLoader(dataset, 6, num_workers=1, device="cuda")
    assert images.dtype is torch.float32
    assert cuda.read(SENT_AHEAD) - before == images.numel()


@pytest.mark.parametrize(
    ("call", "allowed", "way"),
    [
        ("cudaHostRegister", 0, "CUDA's own pinned buffers"),
        ("cudaHost", 0, "pageable buffers"),
        ("cudaHost", 1, "pageable buffers"),
        ("cudaMalloc", 1, "for want of GPU memory"),
    ],
)
def test_a_refusal_steps_down_and_the_plan_says_so(cuda, call, allowed, way):
    cuda.fail(call, allowed)
    loader = DataLoader(Nested(), 4, num_workers=2, device="cuda")
    assert_right(cuda, list(loader))
    assert way in str(loader.plan())


def test_a_failed_copy_is_an_error_and_the_next_epoch_starts_afresh(cuda):
    loader = DataLoader(Nested(), 4, num_workers=2, persistent_workers=True, device="cuda")
    cuda.fail("cudaMemcpyAsync", 9, 1)
    with pytest.raises(RuntimeError, match="cuda:0 failed to copy a batch: the stand-in"):
        list(loader)
    assert_right(cuda, list(loader))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_that_finds_no_room_on_the_gpu_is_not_lost(cuda, monkeypatch, workers):
    def refuse(*_, **__):
        raise torch.OutOfMemoryError

    loader = DataLoader(Nested(), 4, num_workers=workers, device="cuda")
    batches = iter(loader)
    first = next(batches)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty_strided", refuse)
        with pytest.raises(torch.OutOfMemoryError):
            next(batches)
    assert not workers or loader.last_keys == [0, 1, 2, 3]
    assert_right(cuda, [first, *batches])


def test_an_object_moves_itself(cuda):
    def pack(samples):
        return torch.nn.utils.rnn.pack_sequence(samples), samples[0].to_sparse(), None

    (batch,) = DataLoader(Computed(2, lambda key: torch.ones(2)), 2, collate_fn=pack, device="cuda")
    assert list(map(type, batch)) == [torch.nn.utils.rnn.PackedSequence, torch.Tensor, type(None)]


def test_pinned_batches_are_collated_in_place_and_their_memory_is_given_back(allocator):
    loader = DataLoader(Nested(), 4, sampler=list(range(60)) * 4, num_workers=2, pin_memory=True)
    batches = list(loader)
    assert allocator.copied < 12 * 4 * 20_000 * (4 + 2)
    assert_same(batches, pin_memory(EXPECTED) * 4)
    del batches, loader
    gc.collect()
    assert not allocator.storages


def test_a_pinned_batch_may_be_delivered_again_after_an_interruption(allocator, monkeypatch):
    batches = iter(DataLoader(Nested(), 4, num_workers=2, pin_memory=True))
    found, deliver = [], batches._deliver
    for _ in EXPECTED:
        monkeypatch.setattr(batches, "_deliver", lambda _: throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            next(batches)
        monkeypatch.setattr(batches, "_deliver", deliver)
        found.append(next(batches))
    assert_same(found, pin_memory(EXPECTED))
    assert all(allocator.holds(batch["large"]) for batch in found)


def test_growing_batches_leave_few_slots_behind(cuda):
    ring = _core.Ring(cuda.path, 0)
    source, target = torch.ones(2, 1 << 20, dtype=torch.uint8)
    for size in range(1 << 16, 1 << 20, 1 << 12):
        ring.receive(source.data_ptr(), size, target.data_ptr(), 0)
        ring.end_batch()
    cuda.finish()
    assert ring.describe().host_bytes < 3 << 20


def test_each_rank_feeds_its_own_gpu(monkeypatch):
    state = {"is_available": True, "device_count": 4, "current_device": 0, "init": None}
    for name in list(state):
        monkeypatch.setattr(torch.cuda, name, lambda name=name: state[name])
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(devices, "_has_followed_rank", False)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda _: True, raising=False)
    assert devices.choose(torch.device("cuda")).index == 0
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda _: False)
    assert devices.choose(torch.device("cuda")).index == 2
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda _: True)
    assert devices.choose(torch.device("cuda")).index == 2  # in its next epoch too
    assert devices.choose(torch.device("cuda:0")).index == 0
    state["current_device"] = 3
    assert devices.choose(torch.device("cuda")).index == 3
    state.update(current_device=0, device_count=1)  # each rank sees only its own
    assert devices.choose(torch.device("cuda")).index == 0
    with pytest.raises(RuntimeError, match="sees only 1 GPU"):
        devices.choose(torch.device("cuda:1"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_the_error_is_clear():
    for workers in (0, 1):
        with pytest.raises(RuntimeError, match="device='cuda' needs a GPU"):
            iter(DataLoader([1], num_workers=workers, device="cuda"))
    with pytest.raises(RuntimeError, match=r"failed to find a GPU and its driver|cannot be loaded"):
        _core.Ring(None, 0)
    with pytest.raises(ValueError, match="device should be"):
        DataLoader([1], device="gpu")
    assert_same(list(DataLoader([1], device="cpu")), [torch.tensor([1])])


def test_the_prototypes_are_those_of_the_real_headers():
    packages = Path(sysconfig.get_path("purelib"))
    folders = [
        *packages.glob("nvidia/*/include"),
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
    ]
    for header in ("cuda_runtime_api.h", "crt/host_defines.h", "nvml.h"):
        if not (shutil.which("c++") and any((folder / header).exists() for folder in folders)):
            pytest.skip(f"it needs a C++ compiler and {header}")
    includes = [f"-isystem{folder}" for folder in (*folders, packages / "torch/include")]
    source = stand_ins.PROJECT / "tests/gpu/prototypes.cc"
    subprocess.run(
        ["c++", "-std=c++17", "-fsyntax-only", *stand_ins.INCLUDES, *includes, source], check=True
    )


@pytest.mark.parametrize(
    "options", [{}, {"order": "torch"}, {"collate_fn": ops.PaddedBatch(), "order": "torch"}]
)
def test_torchs_default_device_moves_no_batch(options):
    """A forked worker could not use it, if it were a GPU."""
    dataset = data.TensorDataset(torch.rand(8, 3, 4, 4))
    expected = list(data.DataLoader(dataset, 4, collate_fn=options.get("collate_fn")))
    options = {"worker_init_fn": lambda _: torch.set_default_device("meta"), **options}
    batches = iter(DataLoader(dataset, 4, num_workers=1, **options))
    with torch.device("meta"):
        found = list(batches)
    assert_same(found, expected)


def test_a_workers_gpu_is_seeded_for_each_sample_from_the_one_that_starts_it():
    def draw(key):
        if not torch.cuda.default_generators:  # what torch does at the GPU's first use
            torch.cuda.default_generators = (torch.Generator(),)
            for call, _ in filter(None, torch.cuda._lazy_seed_tracker.get_calls()):
                call()
            torch.cuda.is_initialized = lambda: True
        return torch.cuda.default_generators[0].initial_seed(), torch.initial_seed()

    def forget_gpus(_):
        torch.cuda.default_generators = ()

    loader = DataLoader(Computed(8, draw), 8, num_workers=2, worker_init_fn=forget_gpus)
    ((gpus, cpus),) = loader
    assert gpus.tolist() == cpus.tolist()
    assert len(set(gpus.tolist())) == 8

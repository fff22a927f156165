"""plan(), stats(), report() and the command line."""

import json
import time

import numpy as np
import pytest
import torch
from PIL import Image
from support import Computed, Gate, Keys, eventually
from torchvision import datasets, transforms

from headrace import DataLoader, _cli
from headrace._bench import loaders, memory, traces, turns


@pytest.mark.parametrize("slow_key", [7, ("case", 7)])
def test_stats_name_the_slowest_sample(tmp_path, slow_key):
    gate = Gate(tmp_path)
    keys = [slow_key, *range(10, 41)]
    dataset = Keys(0, gate, [slow_key])
    loader = DataLoader(dataset, 4, sampler=keys, num_workers=2, collate_fn=len, order="samples")
    assert loader.stats().batches == 0
    assert "no batch yet" in loader.report()
    iterator = iter(loader)
    eventually(gate.visits)
    started = time.monotonic()
    assert [next(iterator) for _ in range(7)] == [4] * 7
    held = time.monotonic() - started
    gate.open()
    list(iterator)
    stats = loader.stats()
    assert (stats.epochs, stats.batches, stats.samples, stats.longest_delay) == (1, 8, 32, 7)
    seconds = {slow.key: slow.seconds for slow in stats.slowest}
    assert seconds[slow_key] >= held
    assert list(seconds.values()) == sorted(seconds.values(), reverse=True)
    assert len(seconds) == 10
    assert 0 < stats.wait_seconds <= stats.elapsed_seconds
    assert "32 samples in 8 batches" in loader.report()
    assert f"sample {slow_key!r}" in loader.report()


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "[bold]cats").mkdir()
    for index in range(4):
        pixels = np.full((40, 50, 3), index, np.uint8)
        Image.fromarray(pixels).save(tmp_path / "[bold]cats" / f"{index}\x1b.jpg")
    return tmp_path


def test_the_plan_lists_native_steps_and_the_report_gives_paths(photos):
    dataset = datasets.ImageFolder(photos, transforms.ToTensor())
    loader = DataLoader(dataset, 2, num_workers=3, memory_budget=64 << 20)
    assert loader.plan().native_steps == ("decode", "ToTensor")
    list(loader)
    assert "3 C threads" in str(loader.plan())
    assert "64 MiB" in str(loader.plan())
    assert "[bold]cats/0\\x1b.jpg" in loader.report()


def test_the_plan_says_when_batches_must_stay_whole():
    loader = DataLoader(Computed(8, lambda key: lambda: key), 2, num_workers=1, collate_fn=len)
    assert "whole batches" not in str(loader.plan())
    list(loader)
    assert "whole batches, because its samples cannot be pickled" in str(loader.plan())


def test_bench_writes_tables_and_json(photos, monkeypatch, capsys):
    tiny = traces.Trace(lambda rng, count: [1.0] * count, 16, 4, 2, 0.5)
    monkeypatch.setattr(traces, "TRACES", {"tiny": tiny})
    monkeypatch.setattr(traces, "STANDARD", ("tiny",))
    monkeypatch.setattr(turns, "ROUNDS", 1)
    folder = str(photos / "[bold]cats")
    suites = ["--suite", "traces", "--suite", "images"]
    assert _cli.main(["bench", "--images", folder, *suites, "--json"]) == 0
    output = capsys.readouterr()
    results = json.loads(output.out)
    assert set(results["traces"]["tiny"]["loaders"]) == set(traces.LOADERS)
    assert all(0 < row["idleness"] < 1 for row in results["traces"]["tiny"]["loaders"].values())
    assert results["images"]["plain"]["samples"] == 4
    assert "simulated accelerator" in output.err
    assert "[bold]cats" in output.err.replace("\n", "").replace(" ", "")


def test_bench_counts_the_memory_of_the_workers():
    alone = memory.total_pss()
    dataset = Computed(1, lambda key: (globals().update(ballast=np.ones(25_000_000)), key)[1])
    loader = DataLoader(dataset, num_workers=1, persistent_workers=True)
    list(loader)
    assert memory.total_pss() - alone > 190_000_000


def test_bench_notices_a_repeated_sample():
    with pytest.raises(loaders.BenchError, match="exactly once"):
        loaders.check_exactly_once("a loader", [torch.tensor([0, 1, 1])], 3)


def test_a_mistake_on_the_command_line_gets_one_line(photos, tmp_path_factory, capsys):
    (photos / "broken.jpg").write_text("<html>")
    empty = str(tmp_path_factory.mktemp("empty"))
    for arguments, text in (
        (["--images", "/nowhere"], "/nowhere is not a folder"),
        (["--images", empty], "holds no images"),
        (["--images", str(photos)], "broken.jpg cannot be read"),
        (["--trace", "fast"], "there is no trace 'fast'"),
        (["--json", "/nowhere/results.json"], "cannot write to /nowhere/results.json"),
    ):
        assert _cli.main(["bench", *arguments]) == 1
        assert text in capsys.readouterr().err.splitlines()[-1]

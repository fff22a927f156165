"""plan() and stats()."""

import time

import numpy as np
import pytest
from PIL import Image
from support import Computed, Gate, Keys, eventually
from torchvision import datasets, transforms

from headrace import DataLoader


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

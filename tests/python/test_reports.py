"""plan() and stats()."""

import os
import re
import time
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image
from support import Computed, Gate, Keys, eventually
from torch.utils import data
from torchvision import datasets, transforms

from headrace import DataLoader
from headrace._plan.datasets import identify, path_of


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


def dataset_with(**fields):
    return type("Own", (Keys,), {"__init__": lambda self: vars(self).update(fields, count=2)})()


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"mask_paths": ["m/0.png", "m/1.png"], "paths": ["0.jpg", "1.jpg"]}, "1.jpg"),
        ({"samples": [(Path("a/0.jpg"), 3), (Path("a/1.jpg"), 4)]}, "a/1.jpg"),
        ({"data": [{"label": "cat", "image": f"{n}.nii.gz"} for n in range(2)]}, "1.nii.gz"),
        ({"img_labels": pandas.DataFrame({"n": [5, 6], "f": ["0.png", "1.png"]})}, "1.png"),
        ({"files": np.array(["0.flac", "1.flac"])}, "1.flac"),
        ({"dataset": data.Subset(dataset_with(files=["0.wav", "1.wav"]), [1, 0])}, "0.wav"),
        ({"files": ["0.tar"], "data": ["A sentence.", "Another."], "items": [[], []]}, None),
    ],
)
def test_a_path_is_found_in_a_datasets_usual_fields(fields, path):
    dataset = dataset_with(**fields)
    assert path_of(dataset, 1) == path
    assert identify(dataset) == "Own of 2 samples"  # as in the profiles that users have stored


def test_a_notebook_shows_a_plan_and_a_report_as_they_print():
    from IPython.core.formatters import PlainTextFormatter

    list(loader := DataLoader(range(4)))
    for shown in (loader.plan(), loader.report()):
        assert PlainTextFormatter()(shown) == str(shown)
    assert re.match(r"Headrace report: range \(4 samples, test_reports.py:\d+\)\n", loader.report())


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
@pytest.mark.parametrize("confined", [False, True])
def test_workers_on_one_core_are_named(confined):
    first = {min(os.sched_getaffinity(0))}
    confine = (lambda _: os.sched_setaffinity(0, first)) if confined else None
    list(loader := DataLoader(range(8), num_workers=2, worker_init_fn=confine, order="torch"))
    assert ("all workers are confined to CPU" in loader.report()) == confined


@pytest.mark.parametrize("kind", [list, np.array])
def test_a_list_that_workers_copy_is_named(kind):
    dataset = Computed(1, lambda _: sum(len(path) for path in dataset.paths))
    dataset.paths = kind([f"{number:0200}" for number in range(100_000)])
    list(loader := DataLoader(dataset, num_workers=1))
    assert ("dataset.paths has 100,000 Python objects" in loader.report()) == (kind is list)


def test_the_timeline_does_not_call_a_whole_batch_collation(tmp_path):
    loader = DataLoader(range(8), 4, num_workers=1, order="torch")
    list(loader)
    loader.report(html=tmp_path / "page.html")
    assert "<title>loading and collation of 4: " in (tmp_path / "page.html").read_text()

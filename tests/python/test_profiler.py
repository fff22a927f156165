"""report() and `headrace profile`. Each planted cause outweighs the rest many times over."""

import csv
import itertools
import json
import re
import shutil
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from images import noise
from support import Computed, failing_at, throw
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

from headrace import DataLoader, _cli, _core
from headrace._epoch import inline_iterator
from headrace._plan.decide import decide
from headrace._plan.settings import Settings
from headrace._report import advice
from headrace._report.files import WRITERS
from headrace._report.simulation import Workload
from headrace._report.stats import Stats
from headrace._report.waits import Wait, divide_waiting

ODD_NAMES = ["<script>alert(1)<b>", '=HYPERLINK("x",\n1)', "\udcff\x1b[2J&amp;"]


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return 0


def dawdle():
    for key in range(120):
        yield time.sleep(0.004) or key


class Rows(Computed):
    def __getitems__(self, keys):
        return [self[key] for key in keys]


def waiting(seconds):
    return lambda key: time.sleep(seconds(key)) or key


PLANTED = {
    "slow samples": (Computed(120, waiting(lambda key: 0.5 if key == 90 else 0.001)), {}),
    "too few cores": (Computed(120, lambda key: spin(0.006)), {}),
    "storage": (Computed(120, waiting(lambda key: 0.01)), {}),
    "storage, by the batch": (Rows(120, waiting(lambda key: 0.01)), {}),
    "collation": (range(120), {"collate_fn": lambda _: spin(0.03)}),
    "copying": ([torch.ones(2_000_000)] * 480, {}),
    "epoch starts": (range(8), {"worker_init_fn": lambda _: time.sleep(0.5)}),
    "the sampler": (range(120), {"sampler": type("Slow", (), {"__iter__": lambda _: dawdle()})()}),
}
REMEDIES = {
    "slow samples": "slowest samples",
    "too few cores": "cores",
    "storage": "storage",
    "collation": "collation",
    "copying": "bytes",
    "epoch starts": "persistent_workers=True",
    "the sampler": "sampler",
}


def findings(loader, folder):
    text = loader.report(json=folder / "report.json")
    return text, json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize(("sleeps", "cause"), [(False, "too few cores"), (True, "storage")])
def test_without_workers_only_sleep_is_storage(sleeps, cause, monkeypatch):
    """The trainer gets no CPU time at all, as if others had every core."""
    counts = itertools.count(step=sleeps)
    monkeypatch.setattr(time, "process_time", lambda: 0)
    monkeypatch.setattr(inline_iterator, "_sleeps", lambda: next(counts))
    loader = DataLoader(Computed(40, lambda key: spin(0.005)), 4)
    list(loader)
    assert next(iter(loader.stats().waits)) == cause


@pytest.mark.parametrize("planted", PLANTED)
def test_the_report_names_what_was_planted(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(_core, "own_cores", lambda: 2)
    dataset, options = PLANTED[planted]
    options = {"persistent_workers": planted != "epoch starts", **options}
    loader = DataLoader(dataset, 4, num_workers=2, **options)
    for _ in loader:
        pass
    text, report = findings(loader, tmp_path)
    cause, waits = planted.split(",")[0], report["waits"]
    assert f"waiting is {report['bottleneck']}" in text
    assert sum(waits.values()) == pytest.approx(report["wait_seconds"], rel=0.1)
    if cause != "epoch starts":  # on a busy machine, forking can take any time
        del waits["epoch starts"]
    assert max(waits, key=waits.get) == cause
    assert any(REMEDIES[cause] in one["change"] and one["speed"] > 1 for one in report["advice"])


def test_the_simulator_foretells_what_more_workers_gain(tmp_path):
    loader = DataLoader(Computed(160, waiting(lambda key: 0.01)), 4, num_workers=1)
    list(loader)
    found = findings(loader, tmp_path)[1]["advice"]
    # On a busy machine it also asks for free cores.
    gains = {one["change"].partition(",")[0]: one["speed"] for one in found}
    assert gains["num_workers=4"] > 2


def test_a_loader_that_keeps_up_gets_no_advice(tmp_path):
    loader = DataLoader(range(12), 4, num_workers=1, persistent_workers=True)
    for _ in loader:
        time.sleep(max(25 * loader.stats().wait_seconds - loader.stats().elapsed_seconds, 0.01))
    text, report = findings(loader, tmp_path)
    assert "keeps up" in text
    assert (report["bottleneck"], report["advice"]) == (None, [])


def test_an_epoch_without_batches_has_a_report_in_every_form(tmp_path):
    loader = DataLoader(range(5), 16, num_workers=2, drop_last=True)
    assert list(loader) == []
    assert "no batch yet" in loader.report(**{form: tmp_path / form for form in WRITERS})
    assert json.loads((tmp_path / "json").read_text())["bottleneck"] is None
    assert "Nothing has been measured" in (tmp_path / "html").read_text()


def test_more_workers_are_not_said_to_hide_a_sample_that_is_longer_than_the_rest_of_its_epoch():
    costs = np.array([1.0] + [0.001] * 255)
    paces = [
        advice._Setup(Workload(costs, 16, 0.02), 10, _core.Policy.HEADRACE, ahead).pace()
        for ahead in (False, True)
    ]
    assert paces[0] <= 16 * 0.02 / 1.0 < paces[1]


class Heavy(torch.nn.Module):
    def forward(self, image):
        spin(0.003)  # it never lets go of the interpreter, unlike the steps around it
        return image


@pytest.mark.parametrize(
    ("steps", "costliest"),
    [
        ([tv.Resize(8), tv.RandomApply([Heavy()], 1), tv.ToTensor()], "Heavy"),
        ([tv.Resize((400, 400)), tv.GaussianBlur(31), tv.ToTensor()], "blur"),
    ],
)
def test_the_costliest_transform_is_found(root, steps, costliest):
    photos = data.Subset(datasets.ImageFolder(root, tv.Compose(steps)), [0] * 100)
    loader = DataLoader(photos, 4, num_workers=1, native=costliest == "blur")
    for _ in loader:
        pass
    assert next(iter(loader.stats().steps)) == costliest
    assert f"%  {costliest}" in loader.report()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").mkdir()
    photos = datasets.ImageFolder(tmp_path, tv.ToTensor(), allow_empty=True)
    for name in ODD_NAMES:
        noise(20, 20, 0).save(name, "PNG")
        photos.samples.append((name, 0))
    loader = DataLoader(photos, 2, num_workers=2)
    list(loader)
    return loader.report(html="html", json="json", csv="csv", trace="trace")


def test_odd_names_stay_text_everywhere(files, tmp_path):
    assert "\x1b" not in files
    report = json.loads((tmp_path / "json").read_text())
    assert {slow["path"] for slow in report["slowest"]} == set(ODD_NAMES)
    with (tmp_path / "csv").open(newline="") as file:
        paths = {row["key"]: row["path"] for row in csv.DictReader(file)}
    assert paths == {
        "0": ODD_NAMES[0],
        "1": """'=HYPERLINK("x",\\n1)""",
        "2": r"\udcff\x1b[2J&amp;",
    }
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    assert sum(event["name"] == "samples" for event in events) == 3
    slices = sorted((one["tid"], one["ts"], one["dur"]) for one in events if one["ph"] == "X")
    assert all(b[:2] >= (a[0], a[1] + a[2]) for a, b in itertools.pairwise(slices))


@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs Chromium")
def test_chromium_shows_the_page_as_it_was_meant(files, tmp_path):
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}/browser", "page.html"]
    (tmp_path / "html").rename("page.html")
    page = BeautifulSoup(subprocess.run(command, capture_output=True).stdout, "html.parser")
    assert not page.select("script, [src], [href], td b")
    assert {ODD_NAMES[0], r"\udcff\x1b[2J&amp;"} <= {cell.text for cell in page.select("td")}
    timeline, costs = page.select("svg")
    assert len(timeline.select("rect.samples")) == 3
    assert timeline.select("rect.wait")
    assert costs.select("rect")


def test_the_journal_keeps_only_the_latest_events():
    history = _core.History(0, True)
    for _ in range(40_000):
        history.charge(0, time.monotonic() - 1)
    assert len(history.events()) == 32768


def profile(monkeypatch, make, *arguments):
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(make=make))
    for name in ("path", "argv"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    return _cli.main(["profile", "mine:make", *arguments])


def test_the_command_runs_a_torch_loader_with_the_users_step(monkeypatch, capsys):
    seen = []
    assert profile(monkeypatch, lambda: (data.DataLoader(range(8), 4), seen.append), "--json") == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["samples"] == 16 == len(torch.cat(seen))
    assert "Headrace report" in output.err


@pytest.mark.parametrize(
    ("make", "arguments", "code", "text"),
    [
        (None, [], 2, "has no function make"),
        (list, [], 2, "no DataLoader"),
        (lambda: (data.DataLoader([1]),) * 2, [], 2, "a pair is a loader and a function"),
        (lambda: data.DataLoader([]), ["--html", "-"], 1, "gives no batch"),
        (lambda: data.DataLoader([1]), ["--json", "/dev/full"], 1, "/dev/full"),
        (list, ["--html", "same", "--json", "./same"], 2, "a file of its own"),
        (lambda: data.DataLoader(Computed(1, lambda key: {}[key])), [], 1, "profiler.py, line"),
        (list, ["--html", "/nowhere/page"], 2, "cannot write to /nowhere/page"),
        (lambda: data.DataLoader(failing_at(1, lambda: throw(OSError("gone")))), [], 1, "gone"),
    ],
)
def test_a_mistake_gets_one_line(monkeypatch, capsys, make, arguments, code, text):
    assert profile(monkeypatch, make, "--workers", "1", *arguments) == code
    (line,) = capsys.readouterr().err.splitlines()
    assert text in line


def advice_for(monkeypatch, workers, queued, persistent=True, cause=Wait.CORES):
    """From made-up measurements: samples of 10 ms, and a trainer that nearly always waits."""
    monkeypatch.setattr(_core, "own_cores", lambda: 3)
    decisions = DataLoader(range(9), num_workers=workers, persistent_workers=persistent)
    decisions = decide(Settings.of(decisions))[0]
    stats = Stats(batches=100, samples=800, elapsed_seconds=8 / workers, wait_seconds=7.9 / workers)
    seconds = {"wall": np.full(800, 0.01), "cpu": np.full(800, 0.01 * (1 - queued))}
    work = dict.fromkeys([Wait.STORAGE, Wait.COLLATION, Wait.COPYING], 0.0) | {Wait.CORES: 8.0}
    waits = dict.fromkeys(Wait, 0.0) | {cause: stats.wait_seconds}
    return advice.advise(stats, decisions, seconds, waits, work, 8 * queued)


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("queued", [0, 0.1, 0.6])
def test_no_advice_promises_more_than_the_workers_that_it_adds(monkeypatch, workers, queued):
    found = advice_for(monkeypatch, workers, queued)
    assert found
    for one in found:
        assert one.speed <= int(re.match(r"num_workers=(\d+)", one.change)[1]) / workers
        assert queued < 0.5 or "free cores" in one.change


@pytest.mark.parametrize("persistent", [False, True])
def test_nobody_is_told_to_make_epochs_longer(monkeypatch, persistent):
    found = advice_for(monkeypatch, 2, 0, persistent, Wait.EPOCH_START)
    assert [one.change.split(",")[0] for one in found] == ["persistent_workers=True"] * (
        not persistent
    )


@pytest.mark.parametrize(("p99", "cause"), [(0.032, Wait.STORAGE), (0.3, Wait.SLOW_SAMPLES)])
def test_an_even_latency_is_no_slow_sample_though_workers_were_idle(p99, cause):
    history = _core.History(0, True)
    history.charge(_core.Cause.SLOW_SAMPLES, time.monotonic() - 1)
    totals = history.totals()._replace(median_cost=0.03, p99_cost=p99)
    assert next(iter(divide_waiting(history.journal(), totals, {Wait.STORAGE: 9.0}))) is cause


def test_a_report_does_not_deny_the_native_steps_that_it_lists(root):
    loader = DataLoader(datasets.ImageFolder(root, tv.Compose([tv.Resize(8), str])), num_workers=1)
    list(loader)
    assert loader.plan().native_steps
    assert not re.search("delivered .* in C", loader.report())

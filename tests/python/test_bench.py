"""`headrace bench`, at a tiny size, and the manual's figures."""

import json
import shutil

import numpy as np
import pytest
import torch
from stand_ins import PROJECT
from support import Computed

from headrace import DataLoader, _cli
from headrace._bench import loaders, manual, processes, suites, traces, turns
from headrace._bench.context import describe_machine

FIGURES = {
    *("idleness", "samples_per_second", "cpu_seconds_for_a_sample", "memory_bytes"),
    *("first_batch_seconds", "p99_wait_seconds", "first_epoch_idleness", "order_checksum"),
}


def test_a_run_gives_tables_and_json_from_which_the_manual_is_rewritten(
    root, tmp_path_factory, monkeypatch, capsys
):
    tiny = traces.Trace(traces.two_kinds(1, 2, 4), 16, 4, 2, 0.5)
    monkeypatch.setattr(traces, "TRACES", {"tiny": tiny})
    monkeypatch.setattr(traces, "STANDARD", ["tiny"])
    monkeypatch.setattr(turns, "ROUNDS", 1)
    chosen = ["--trace", "tiny", "--suite", "images", "--repeats", "1"]
    assert _cli.main(["bench", "--images", str(root), *chosen, "--json"]) == 0
    output = capsys.readouterr()
    results = json.loads(output.out)
    rows = results["traces"]["tiny"]["loaders"]
    assert set(rows) == {*traces.LOADERS, traces.NO_LOADER}
    for row in (*rows.values(), *results["images"]["plain"]["fed"].values()):
        assert set(row) == FIGURES
        assert 0 < row["idleness"]["median"] < 1
    assert "simulated accelerator" in output.err

    project = tmp_path_factory.mktemp("project")
    shutil.copy(PROJECT / "README.md", project)
    shutil.copytree(PROJECT / "docs", project / "docs")
    manual.rewrite(results, project)
    before, after = ((folder / "docs/benchmarks.md").read_text() for folder in (PROJECT, project))
    assert f"| tiny | {100 * rows['torch']['idleness']['median']:.1f} /" in after
    assert ("in full" in output.err, "in full" in after) == (True, False)
    assert after.partition("figures: daemon")[2] == before.partition("figures: daemon")[2] != ""
    assert ">tiny<" in (project / "docs/plots/traces.svg").read_text()


def test_the_users_own_loader_is_measured(tmp_path, monkeypatch, capsys):
    (tmp_path / "my_training.py").write_text(
        "import time, torch\n"
        "def make():\n"
        "    loader = torch.utils.data.DataLoader(range(10**5), 10, num_workers=1)\n"
        "    return loader, lambda batch: time.sleep(0.01)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.argv", ["headrace"])
    assert (
        _cli.main(["bench", "my_training:make", "--seconds", ".1", "--repeats", "2", "--json"]) == 0
    )
    rows = json.loads(capsys.readouterr().out)["own"]["loaders"]
    assert set(rows) >= set(traces.LOADERS)
    for rate in (row["samples_per_second"] for row in rows.values()):
        assert 0 < rate["lowest"] <= rate["median"] <= rate["highest"] < 1000


def test_every_suite_can_be_named_and_has_its_place_in_the_manual():
    assert set(suites.SUITES) == {*_cli.arguments.SUITES, "own"}
    page = (PROJECT / "docs/benchmarks.md").read_text()
    assert [name for name in _cli.arguments.SUITES if f"figures: {name} " not in page] == []


def test_bench_counts_the_memory_of_the_workers():
    alone = processes.total_pss()
    dataset = Computed(1, lambda key: (globals().update(ballast=np.ones(25_000_000)), key)[1])
    loader = DataLoader(dataset, num_workers=1, persistent_workers=True)
    list(loader)
    assert processes.total_pss() - alone > 190_000_000


def test_bench_notices_a_repeated_sample():
    with pytest.raises(loaders.BenchError, match="exactly once"):
        loaders.check_exactly_once("a loader", [torch.tensor([0, 1, 1])], 3)


def test_a_mistake_on_the_command_line_gets_one_line(root, tmp_path_factory, capsys):
    (root / "broken.jpg").write_text("<html>")
    empty = str(tmp_path_factory.mktemp("empty"))
    for arguments, text in (
        (["--images", "/nowhere"], "/nowhere does not exist"),
        (["--images", empty], "holds no images"),
        (["--images", str(root)], "broken.jpg cannot be read"),
        (["--trace", "fast"], "there is no trace 'fast'"),
        (["--json", "/nowhere/results.json"], "cannot write to /nowhere/results.json"),
    ):
        assert _cli.main(["bench", "--suite", "images", *arguments]) in (1, 2)
        assert text in capsys.readouterr().err.splitlines()[-1]


def test_the_demo_fits_one_screen(root, capsys):
    from headrace._bench import demo

    demo.run(root)
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines) <= 24, max(map(len, lines)) <= 80) == (True, True)
    assert "1 of 1 batches equal torch's" in "".join(lines)


def test_figures_from_a_busy_host_say_so(tmp_path):
    figures = loaders.against_limits({"growth": (1, 2)})
    results = {"machine": describe_machine(), "repeats": 1, "endurance": {"figures": figures}}
    for stolen, is_said in ((0.18, True), (0.001, False)):
        (tmp_path / "README.md").write_text("<!-- figures: endurance -->\n<!-- end -->")
        manual.rewrite(results | {"stolen": {"endurance": stolen}}, tmp_path)
        assert (f"The host gave {stolen:.0%}" in (tmp_path / "README.md").read_text()) == is_said

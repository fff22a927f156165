"""Jobs that share a daemon, come, go, and outlive it."""

import gc
import itertools
import json
import multiprocessing
import os
import signal
import threading
from pathlib import Path

import pytest
import stand_ins
import torch
from daemons import free_port
from support import Computed, Gate, Keys, draw_randomness, eventually, flatten, run_script
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

import headrace
from headrace import _cli
from headrace._base import stalls

FIRST_STATE = Path(__file__).with_name("formats") / "job_state_1.pt"
KEYS = list(range(60))


def shuffled():
    return data.DataLoader(range(60), 4, shuffle=True)


def in_order():
    return headrace.DataLoader(range(60), 4, shuffle=True, in_order=True)


def numbers(job):
    """Each key's random number in one epoch."""
    pairs = [
        pair for batch in job for pair in zip(*(part.tolist() for part in batch[:2]), strict=True)
    ]
    assert sorted(key for key, _ in pairs) == KEYS
    return dict(pairs)


@pytest.mark.parametrize("strict", [False, True])
def test_jobs_share_each_sample_and_get_a_new_one_each_epoch(daemons, strict):
    options = {"in_order": True} if strict else {}
    loader = headrace.DataLoader(Computed(60, draw_randomness), 4, shuffle=True, **options)
    daemon = daemons.serve(lambda: loader, "--wait-for", 3)
    jobs = [daemons.connect(batch_size=size) for size in (None, 7)]
    early = iter(jobs[0])
    assert (daemon.status()["waiting_for"], daemon.made()) == (1, 0)
    jobs.append(daemons.connect(batch_size=64))
    assert list(map(len, jobs)) == [15, 9, 1]
    first, second = [numbers(job) for job in (early, *jobs[1:])], list(map(numbers, jobs))
    assert first == first[:1] * 3
    assert second == second[:1] * 3
    assert not set(first[0].values()) & set(second[0].values())
    eventually(lambda: daemon.made() >= 120 + 16)
    assert daemon.made() <= 180  # one epoch ahead at most


def test_a_change_in_place_stays_within_its_job(daemons):
    rows = Computed(8, lambda key: torch.full((50_000,), key))
    daemon = daemons.serve(
        lambda: data.DataLoader(rows, 2, collate_fn=torch.stack), "--wait-for", 2
    )
    for key, (ours, theirs) in enumerate(zip(daemons.connect(), daemons.connect(), strict=True)):
        ours.fill_(-1)
        assert theirs.unique().tolist() == [2 * key, 2 * key + 1]
    assert [job["shared_memory"] for job in daemon.status()["jobs"]] == [True, True]
    daemon.stop()
    assert ours.unique().tolist() == [-1]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_paused_job_holds_up_no_other_and_stays_within_the_budget(daemons, shuffle):
    rows = Computed(60, lambda key: (key, torch.zeros(25_000)))
    daemon = daemons.serve(lambda: data.DataLoader(rows, 2, shuffle), "--memory-budget", "2MB")
    paused, busy = iter(daemons.connect()), daemons.connect()
    had = [next(paused)[0]]
    for _ in range(3):
        keys = []
        for batch in busy:
            keys += batch[0].tolist()
            assert daemon.status()["datasets"][0]["held_bytes"] <= 2_000_000
        assert sorted(keys) == KEYS
    assert sorted(flatten(had + [batch[0] for batch in paused])) == KEYS


def test_ready_samples_pass_a_stuck_one_which_is_named(daemons, tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "FIRST_WARNING_SECONDS", 1.5)
    gate = Gate(tmp_path)
    daemons.serve(lambda: data.DataLoader(Keys(60, gate, [7]), 4, True), "--workers", 3)
    batches = iter(daemons.connect())
    keys = flatten(itertools.islice(batches, 14))

    def on_warning(message, *_, **__):
        if "loading sample 7 for" in str(message):
            gate.open()

    monkeypatch.setattr(stalls, "warn", on_warning)
    assert sorted(keys + flatten(batches)) == KEYS


@pytest.mark.parametrize("make", [shuffled, in_order])
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("scheme", ["ipc", "tcp"])
def test_a_job_goes_on_after_a_restart(daemons, make, ending, scheme):
    daemon = daemons.serve(make, listen=f"tcp://127.0.0.1:{free_port()}" * (scheme == "tcp"))
    job = daemons.connect(daemon.url)
    for taken in (3, 14):
        batches = iter(job)
        keys = flatten(itertools.islice(batches, taken))
        assert daemon.stop(ending) == (0 if ending == signal.SIGTERM else -ending)
        daemon.start()
        assert sorted(keys + flatten(batches)) == KEYS


def test_a_daemon_that_stays_away_or_changes_is_an_error_and_nothing_is_lost(daemons):
    with pytest.raises(ConnectionError, match=r"ipc://.* not reached for 0.1 seconds: No such"):
        daemons.connect(timeout=0.1)
    daemon = daemons.serve(shuffled)
    batches, keys = iter(daemons.connect(daemon.url, timeout=1)), []
    keys += next(batches).tolist()
    daemon.stop(signal.SIGKILL)
    with pytest.raises(ConnectionError, match="not reached for 1 seconds"):
        keys.extend(key for batch in batches for key in batch.tolist())
    other = daemons.serve(lambda: data.DataLoader(range(61), 4, shuffle=True))
    other.urls()
    with pytest.raises(ValueError, match="now serves another dataset"):
        next(batches)
    other.stop()
    daemon.start()
    daemon.urls()
    assert sorted(keys + flatten(batches)) == KEYS


def test_killed_jobs_and_workers_cost_the_others_nothing(daemons):
    def doomed():
        next(iter(headrace.connect(daemons.ipc)))
        os.kill(os.getpid(), signal.SIGKILL)

    daemon = daemons.serve(shuffled, "--workers", 2)
    job = daemons.connect()
    for _ in range(3):
        batches = iter(job)
        keys = next(batches).tolist()
        child = multiprocessing.get_context("fork").Process(target=doomed)
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        daemon.process.children(recursive=True)[-1].kill()
        assert sorted(keys + flatten(batches)) == KEYS
    eventually(lambda: len(daemon.status()["jobs"]) == 1)


@pytest.mark.parametrize("make", [shuffled, in_order])
def test_a_state_resumes_in_another_job_with_another_batch_size(daemons, make, tmp_path):
    daemons.serve(make)
    job = daemons.connect()
    first = flatten(job)
    between = job.state_dict()
    batches = iter(job)
    keys = flatten(itertools.islice(batches, 5))
    torch.save(job.state_dict(), tmp_path / "state")
    second = keys + flatten(batches)
    other = daemons.connect(batch_size=7)
    other.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    iter(other)  # as Lightning does
    rest = flatten(other)
    assert sorted(keys + rest) == sorted(flatten(other)) == KEYS
    job.load_state_dict(between)
    again = flatten(job)
    assert sorted(again) == KEYS
    assert make is shuffled or again == second == keys + rest != first


def test_a_first_state_opens_and_a_wrong_one_is_refused(daemons):
    daemons.serve(lambda: {"strict": in_order(), "free": shuffled()})
    saved = torch.load(FIRST_STATE, weights_only=True)
    jobs = {name: daemons.connect(dataset=name, rank=1, world_size=2) for name in saved}
    for name, (state, rest) in saved.items():
        jobs[name].load_state_dict(state)
        assert sorted(flatten(jobs[name])) == rest
    state = saved["free"][0]
    for job, given, text in (
        (jobs["strict"], state, "another dataset, order or seed"),
        (daemons.connect(dataset="free"), state, "rank 1 of 2, and this is rank 0 of 1"),
        (jobs["free"], {**state, "states": [state["states"][0][:-1]]}, "damaged"),
        (jobs["free"], {**state, "version": 2}, "upgrade"),
        (jobs["free"], headrace.DataLoader([1]).state_dict(), "not a state from"),
    ):
        with pytest.raises(ValueError, match=text):
            job.load_state_dict(given)


def test_an_abandoned_epoch_gives_way_to_a_whole_one(daemons):
    daemons.serve(shuffled)
    job = daemons.connect()
    old = iter(job)
    next(old)
    assert sorted(flatten(job)) == KEYS
    with pytest.raises(RuntimeError, match="given way"):
        next(old)
    job.close()
    with pytest.raises(RuntimeError, match="closed"):
        iter(job)


def test_threads_share_an_iterator_and_a_child_does_not(daemons):
    daemons.serve(shuffled)
    job, got = daemons.connect(), []
    batches = iter(job)
    got.append(next(batches))
    if not (child := os.fork()):
        try:
            next(batches)
        except RuntimeError as error:
            job.close()
            os._exit(7 * ("parent process" in str(error)))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    threads = [threading.Thread(target=got.extend, args=(batches,)) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert sorted(flatten(got)) == KEYS


@pytest.mark.parametrize("make", [shuffled, in_order])
def test_ranks_get_equal_shards_that_change_with_the_epoch(daemons, make):
    daemons.serve(make)
    ranks = [daemons.connect(rank=rank, world_size=7) for rank in range(7)]
    epochs = [list(map(flatten, ranks)) for _ in range(2)]
    for shards in epochs:
        assert [len(shard) for shard in shards] == [9] * 7
        assert set(flatten(shards)) == set(KEYS)
    assert set(epochs[0][0]) != set(epochs[1][0])


def test_lightning_shards_by_rank_and_resumes_after_an_epochs_last_batch(daemons, tmp_path):
    daemons.serve(shuffled)
    program = Path(__file__).with_name("programs") / "lightning_job.py"
    run_script(tmp_path, program.read_text(), daemons.ipc, tmp_path)


def test_batches_reach_the_device(daemons, root, tmp_path_factory, monkeypatch):
    recipe = tv.Compose([tv.Resize((128, 128)), tv.ToTensor(), tv.Normalize([0.5] * 3, [0.2] * 3)])
    loader = data.DataLoader(datasets.ImageFolder(root, recipe), 2)
    urls = daemons.serve(lambda: loader, "--listen", "tcp://127.0.0.1:0").urls(2)
    cuda = stand_ins.Cuda(tmp_path_factory.mktemp("cuda"))
    cuda.install(monkeypatch)
    for url in urls:
        with headrace.connect(url, device="cuda") as job:
            torch.testing.assert_close(list(job), list(loader), atol=1e-5, rtol=0)
    del job
    cuda.finish()
    gc.collect()
    assert cuda.read(stand_ins.SENT_AHEAD) >= 6
    assert cuda.read(stand_ins.FAULTS) == cuda.read(stand_ins.LIVE) == 0


def test_status_shows_each_job_and_keeps_names_as_text(daemons, capsys):
    daemon = daemons.serve(shuffled)
    job = daemons.connect(name="\x1b[2Jsweep\n1")
    eventually(lambda: flatten(job) and daemon.status()["jobs"][0]["samples"])
    assert _cli.main(["status", daemons.ipc, "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["jobs"]
    assert (found["name"], found["share"], found["reused"]) == ("\x1b[2Jsweep\n1", 1, 0)
    assert found["rate"] > 0
    assert 0 < found["waiting"] <= 1
    assert _cli.main(["status", daemons.ipc]) == 0
    assert r"\x1b[2Jsweep\n1" in capsys.readouterr().out
    assert "\x1b" not in daemon.log.read_text()
    assert _cli.main(["status", f"{daemons.ipc}-absent"]) == 1
    assert "No such file" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"url": "http://localhost:1"},
        {"url": "tcp://localhost"},
        {"url": None},
        {"batch_size": 0},
        {"batch_size": 2**64 + 1},
        {"rank": 2, "world_size": 2},
        {"rank": 1},
        {"world_size": 2},
        {"timeout": float("nan")},
        {"drop_last": 2},
        {"name": "x" * 64},
        {"device": "gpu"},
    ],
)
def test_a_wrong_argument_is_refused_at_once(daemons, options):
    with pytest.raises(ValueError, match=r"should|URL|HOST:PORT|needs a rank|more than"):
        headrace.connect(**{"url": daemons.ipc, **options})

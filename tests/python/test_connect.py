"""Unedited loaders as a daemon's jobs, and what a connection has of a loader."""

import itertools
import json
import os
import pickle
import signal
import sys

import pytest
import torch
from support import Computed, Gate, draw_randomness, eventually, flatten
from test_frameworks import HEADRACE_RUN, PROGRAMS, python, torchrun
from test_interrupts import handling, raise_alarm, with_signal
from torch.utils import data

import headrace
from headrace import DataLoader
from headrace._epoch import job_iterator, matching

KEYS = list(range(60))


@pytest.fixture(autouse=True)
def no_job_is_left():
    yield
    for epochs in job_iterator._epochs.values():
        for _, job in epochs.jobs:
            job.close()
    job_iterator._epochs.clear()
    job_iterator._said.clear()


class Rows:
    def __init__(self, first=0):
        self.first = first

    def __len__(self):
        return 60

    def __getitem__(self, key):
        return self.first + key, torch.rand(()).item(), os.getppid()


def keys_of(batches):
    return [key for batch in batches for key in batch[0].tolist()]


def is_job(loader):
    return "it is a job of" in str(loader.plan())


@pytest.fixture
def job_of(daemons):
    """Makes loaders that may be jobs of a daemon with a training and a validation set."""
    served = {"train": data.DataLoader(Rows(), 4, True), "val": data.DataLoader(Rows(100), 4)}
    daemons.serve(lambda: served).urls()
    return lambda dataset, *rest, **options: DataLoader(
        dataset, *rest, connect=daemons.ipc, **options
    )


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_each_loader_gets_its_own_samples_and_new_ones_each_epoch(job_of, options, caplog):
    train, val = job_of(Rows(), 7, True, **options), job_of(Rows(100), 9, **options)
    epochs = [list(train), list(val), list(train)]
    assert sorted(keys_of(epochs[0])) == sorted(keys_of(epochs[2])) == KEYS
    assert keys_of(epochs[1]) == list(range(100, 160))
    assert [len(epochs[0]), len(epochs[1])] == [len(train), len(val)] == [9, 7]
    assert len({draw for epoch in epochs[::2] for one in epoch for draw in one[1].tolist()}) == 120
    assert train.last_keys == epochs[2][-1][0].tolist()
    assert (train.stats().samples, train.stats().epochs) == (120, 2)
    assert "120 samples in 18 batches" in train.report()
    assert caplog.text.count("is a job of train") == caplog.text.count("is a job of val") == 1


def test_a_loader_that_is_made_for_each_epoch_goes_on_with_new_samples(job_of):
    draws = [draw for _ in range(3) for one in job_of(Rows(100), 60) for draw in one[1].tolist()]
    assert len(set(draws)) == 180


@pytest.mark.parametrize(
    ("dataset", "options", "why"),
    [
        (Rows(200), {}, "beside the daemon's val, it differs in dataset.first"),
        (Rows(), {}, "beside the daemon's train, it differs in the sampler"),
        (Rows(), {"shuffle": True, "in_order": True}, "this loader keeps its order"),
        (Rows(100), {"order": "torch"}, "its batches are to be torch's own"),
        (Computed(5, draw_randomness), {}, "no dataset of 5 samples"),
    ],
)
def test_any_other_stays_local_and_the_log_says_why(job_of, dataset, options, why, caplog):
    loader = job_of(dataset, 4, num_workers=1, **options)
    assert sorted(keys_of(loader)) == [dataset[key][0] for key in range(len(dataset))]
    assert not is_job(loader)
    assert why in caplog.text
    assert "test_connect.py:" in caplog.text


def test_a_dataset_that_is_changed_between_epochs_stops_being_a_job(job_of):
    loader = job_of(dataset := Rows(100), 60)
    for first in (100, 300, 100):
        dataset.first = first
        assert (keys_of(loader)[0], is_job(loader)) == (first, first == 100)


def test_a_daemon_that_comes_back_with_other_code_feeds_no_job(daemons):
    daemon = daemons.serve(lambda: data.DataLoader(Rows(), 1))
    daemon.urls()
    batches = iter(DataLoader(Rows(), 1, connect=daemons.ipc))
    seen = keys_of([next(batches)])
    daemon.stop()
    daemons.serve(lambda: data.DataLoader(Rows(100), 1))
    with pytest.raises(ValueError, match="it has no dataset #"):
        seen.extend(key for batch in batches for key in batch[0].tolist())
    assert seen == KEYS[: len(seen)]


def test_without_a_daemon_the_training_goes_on(daemons, monkeypatch, caplog):
    monkeypatch.setattr(matching, "_SECONDS_TO_APPEAR", 0)
    assert keys_of(DataLoader(Rows(), 4, connect=daemons.ipc)) == KEYS
    assert f"stays local: the daemon at {daemons.ipc}" in caplog.text


def test_several_iterators_of_one_loader_each_have_a_whole_epoch(job_of):
    loader = job_of(Rows(), 4, True)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert sorted(keys_of(first)) == sorted(keys_of(second)) == KEYS
    assert keys_of(first) != keys_of(second)
    outer = iter(loader)
    begun = [next(outer)]
    assert (sorted(keys_of(loader)), is_job(loader)) == (KEYS, True)
    assert sorted(keys_of([*begun, *outer])) == KEYS


def test_a_job_resumes_within_its_epoch(job_of):
    loader = job_of(Rows(), 4, True)
    begun = list(itertools.islice(loader, 6))
    state = pickle.loads(pickle.dumps(loader.state_dict()))
    (again := job_of(Rows(), 4, True)).load_state_dict(state)
    assert sorted(keys_of([*begun, *again])) == sorted(keys_of(again)) == KEYS
    (local := DataLoader(Rows(), 4, True)).load_state_dict(state)
    with pytest.warns(UserWarning, match="only a daemon can go on"):
        assert sorted(keys_of(local)) == KEYS
    begun = list(itertools.islice(local, 6))
    again.load_state_dict(local.state_dict())
    assert (sorted(keys_of([*begun, *again])), is_job(again)) == (KEYS, False)


def test_ranks_keep_their_shards_apart_even_if_one_has_had_a_look(job_of):
    shards = []
    for rank in range(2):
        job_iterator._epochs.clear()  # as in another process
        sampler = data.DistributedSampler(Rows(), 2, rank)
        loader = job_of(Rows(), 4, sampler=sampler)
        if rank:
            next(iter(loader))
        shards.append([sampler.set_epoch(epoch) or keys_of(loader) for epoch in (0, 1, 7)])
        assert is_job(loader)
    assert [sorted(one + other) for one, other in zip(*shards, strict=True)] == [KEYS] * 3
    assert len({frozenset(shard) for shard in shards[0]}) == 3


def serve_program(daemons, name):
    command = ["-m", "headrace", "serve", f"{PROGRAMS / name}:make", "--listen", daemons.ipc]
    daemon = daemons.run([sys.executable, *command])
    daemon.urls()
    return daemon


def test_the_served_script_itself_runs_unedited_alone_and_as_ranks(daemons, tmp_path):
    daemon, script = serve_program(daemons, "served_script.py"), PROGRAMS / "served_script.py"
    run = [*HEADRACE_RUN, "--connect", daemons.ipc, script]
    done = python(*run, "--rate", "0.5", folder=tmp_path)
    (found,) = map(json.loads, done.stdout.splitlines())
    assert (sorted(found["train"]), found["val"]) == (KEYS, list(range(100, 160)))
    assert set(found["makers"]) <= {child.pid for child in daemon.process.children(True)}
    assert "is a job of train" in done.stderr
    assert "stays local: beside the daemon's train, it differs in" in done.stderr
    for odd, are_jobs in (([], True), (["--odd-rank"], False)):
        done = python(*torchrun(2), *run, *odd, folder=tmp_path)
        first, second = map(json.loads, done.stdout.splitlines())
        assert sorted(first["train"] + second["train"]) == KEYS
        assert done.stderr.count("is a job of train at") == 4 * are_jobs  # the log, and the plan


@pytest.mark.timeout(300)
def test_the_trainer_is_fed_through_attach_and_resumes(daemons, tmp_path):
    serve_program(daemons, "served_trainer.py")
    done = python(PROGRAMS / "served_trainer.py", daemons.ipc, folder=tmp_path)
    found = json.loads(done.stdout.splitlines()[-1])
    assert "is a job of make" in done.stderr
    assert "stays local" not in done.stderr
    whole, resumed = found["whole"], found["resumed"]
    assert sorted(whole[:60]) == sorted(whole[60:]) == sorted(resumed[-60:]) == KEYS
    assert sorted(whole[:20] + resumed[:-60]) == KEYS


def test_a_connection_has_a_dataset_a_sampler_and_a_report(daemons):
    daemons.serve(
        lambda: DataLoader(Rows(), 4, sampler=data.SubsetRandomSampler(KEYS[:40]), in_order=True)
    )
    first, second = daemons.connect(), daemons.connect()
    assert (len(first.dataset), len(first)) == (60, 10)
    epochs = [keys_of(first) for _ in range(3)]
    for epoch in (2, 0, 0):
        second.sampler.set_epoch(epoch)
        assert keys_of(second) == epochs[epoch]
    assert keys_of(second) == epochs[1] != epochs[0]
    begun = keys_of(itertools.islice(second, 3))
    first.load_state_dict(second.state_dict())
    first.sampler.set_epoch(2)
    assert begun + keys_of(first) == epochs[2]
    assert "148 samples in 37 batches" in first.report()
    assert "data has 2 job(s)" in first.report()


def test_two_iterators_of_one_connection_are_an_error(daemons):
    daemons.serve(lambda: data.DataLoader(range(60), 4))
    job = daemons.connect()
    with pytest.raises(RuntimeError, match=r"as in zip\(\), call connect\(\) twice"):
        list(zip(job, job, strict=True))
    assert flatten(job) == KEYS


class Held:
    """A sampler whose second epoch waits at the gate."""

    def __init__(self, gate=None):
        self.gate, self.epoch = gate, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        if self.gate and self.epoch == 1:
            self.gate.pass_through()
        return iter(torch.randperm(60).tolist())


def test_a_slow_sampler_holds_up_neither_other_datasets_nor_the_replacing_of_workers(daemons):
    gate = Gate(daemons.folder)
    served = {
        "slow": data.DataLoader(range(60), 4, sampler=Held(gate)),
        "other": data.DataLoader(Computed(60, lambda key: (key, os.getpid())), 4, sampler=Held()),
    }
    daemons.serve(lambda: served, "--workers", 1)
    slow, other = daemons.connect(dataset="slow"), daemons.connect(dataset="other")
    slow.sampler.set_epoch(1)
    waiting = iter(slow)
    eventually(gate.visits)
    os.kill(int(list(other)[-1][1][0]), signal.SIGKILL)
    assert [sorted(keys_of(other)) for _ in range(4)] == [KEYS] * 4
    gate.open()
    assert sorted(flatten(waiting)) == KEYS


@pytest.mark.parametrize("kind", ["in order", "shuffled", "whole"])
def test_a_kept_set_is_made_once(daemons, kind):
    options = {"batch_size": None} if kind == "whole" else {"shuffle": kind == "shuffled"}
    daemon = daemons.serve(lambda: data.DataLoader(range(60), **options), "--keep", "data")

    def epochs():
        with headrace.connect(daemons.ipc) as job:
            return [sorted(map(int, job)) for _ in range(3)]

    assert epochs() == [KEYS] * 3
    assert epochs() == [KEYS] * 3
    assert daemon.status()["datasets"][0]["kept"] == 60
    assert daemon.made() <= 2 * 60  # the second epoch may begin before the first is made


def test_what_is_kept_stays_within_the_budget(daemons):
    rows = Computed(60, lambda key: torch.full((25_000,), key, dtype=torch.int32))
    flags = "--keep", "data", "--memory-budget", "4MB"
    daemon = daemons.serve(lambda: data.DataLoader(rows, 2), *flags)
    job = daemons.connect()
    for _ in range(3):
        assert [int(row[-1]) for batch in job for row in batch] == KEYS
    (served,) = daemon.status()["datasets"]
    assert (served["kept"], served["budget_bytes"]) == (29, 4_000_000)


@pytest.mark.parametrize("source", ["samples", "whole batches"])
def test_random_samples_are_not_kept(daemons, source):
    def make():
        if source == "samples":
            return data.DataLoader(Rows(), 4)
        return data.DataLoader(range(4), batch_sampler=[[0, 1]], collate_fn=lambda _: torch.rand(2))

    daemon = daemons.serve(make, "--keep", "data")
    assert daemon.wait() == 2
    assert "its samples are random" in daemon.log.read_text()


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.parametrize("is_loader", [False, True])
def test_a_job_loses_no_batch_wherever_a_signal_comes(job_of, daemons, is_loader, resumes):
    job = job_of(Rows(), 1, True) if is_loader else headrace.connect(daemons.ipc, batch_size=1)
    batches, got, interrupted = iter(job), [], 0
    with handling(raise_alarm):
        for moment in range(60):
            batch = with_signal(batches.__next__, moment)
            interrupted += batch is None
            if batch is None and resumes:
                job.load_state_dict(job.state_dict())
                batches = iter(job)
            got.append(next(batches) if batch is None else batch)
    assert sorted(keys_of([*got, *batches])) == KEYS
    assert interrupted > 15


def test_a_state_holds_whatever_other_iterators_of_the_dataset_do(job_of):
    first, second = job_of(Rows(), 4, True), job_of(Rows(), 4, True)
    got = list(itertools.islice(first, 9))
    next(iter(job_of(Rows(), 4, True)))  # it takes over the first one's connection
    unread = iter(second)
    second.load_state_dict(first.state_dict())
    assert sorted(keys_of([*got, *second])) == KEYS
    assert is_job(second)
    del unread

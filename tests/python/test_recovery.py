"""Workers die, and the epoch is complete all the same."""

import contextlib
import functools
import multiprocessing.forkserver
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from support import Computed, Keys, crash, eventually, failing_at, flatten, linger, workers

from headrace import DataLoader
from headrace._worker.process import birth_of

pytestmark = pytest.mark.usefixtures("start_method")

KILLS = int(os.environ.get("HEADRACE_CHAOS_KILLS", "60"))


def kill_self(number=signal.SIGKILL):
    os.kill(os.getpid(), number)


def die_leaving_a_child(mark):
    if os.fork():
        os._exit(7)
    eventually(lambda: not mark.exists())
    os._exit(0)


@pytest.mark.parametrize(
    ("act", "text"),
    [
        (crash, "was killed by SIGSEGV"),
        (kill_self, r"was killed by SIGKILL \(out of memory\?\)"),
        (lambda: kill_self(signal.SIGTERM), "was killed by SIGTERM"),
        (lambda: sys.exit(3), "exited with status 3"),
        (lambda: (linger(), sys.exit(3)), "exited"),
        (die_leaving_a_child, "exited with status 7"),
    ],
)
def test_a_sample_that_always_kills_its_worker_costs_its_batch(act, text, tmp_path):
    mark = tmp_path / "mark"
    mark.touch()
    act = functools.partial(act, mark) if act is die_leaving_a_child else act
    iterator = iter(DataLoader(failing_at(5, act), 4, num_workers=2))
    assert flatten([next(iterator)]) == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match=f"{text}.* while loading sample 5"):
        next(iterator)
    assert flatten(iterator) == [8, 9, 10, 11]
    mark.unlink()


class DiesOnce(Keys):
    def __getitem__(self, key):
        if key == 5 and not self.gate.exists():
            self.gate.touch()
            crash()
        return key, random.random()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.forked_only
def test_a_sample_that_is_tried_again_is_the_same(tmp_path, method, caplog):
    def run():
        torch.manual_seed(0)
        dataset = DiesOnce(12, tmp_path / "died")
        loader = DataLoader(
            dataset, 4, num_workers=1, collate_fn=list, multiprocessing_context=method
        )
        return list(loader), loader.stats().replaced_workers

    (batches, deaths), (undisturbed, none) = run(), run()
    assert (batches, deaths, none) == (undisturbed, 1, 0)
    assert "SIGSEGV while loading sample 5; another takes its place" in caplog.text


@pytest.mark.forked_only
def test_a_replacement_sees_the_dataset_as_it_was():
    dataset = Computed(8, lambda key: (key, os.getpid()))
    loader = DataLoader(dataset, num_workers=1, persistent_workers=True, work_ahead=False)
    (worker,) = {int(pid) for _, pid in loader}
    dataset.make = None
    os.kill(worker, signal.SIGKILL)
    assert [int(key) for key, _ in loader] == list(range(8))


@pytest.mark.forked_only
def test_the_template_may_die_too():
    loader = DataLoader(Keys(40), 4, num_workers=2, persistent_workers=True, work_ahead=False)
    for _ in range(3):
        assert flatten(loader) == list(range(40))
        family = workers()
        next(process for process in family if process.children()).kill()
        eventually(lambda: not any(birth_of(process.pid) for process in family))  # noqa: B023
    assert loader.stats().replaced_workers >= 2


@pytest.mark.forked_only
def test_a_stopped_template_is_replaced():
    loader = DataLoader(Keys(8), num_workers=1, persistent_workers=True, work_ahead=False)
    list(loader)
    template, worker = workers()
    template.suspend()
    worker.kill()
    assert flatten(loader) == list(range(8))


def test_a_kill_does_not_make_a_dataset_load_single_keys(tmp_path):
    class Pairs(Keys):
        def __getitems__(self, keys):
            if not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                kill_self()
            first, second = keys
            return [first, second]

    assert flatten(DataLoader(Pairs(6), 2, num_workers=1, on_error="skip")) == list(range(6))


def test_a_collate_fn_that_crashes_costs_its_batch():
    loader = DataLoader(Keys(6), 2, num_workers=2, collate_fn=lambda b: crash() if 2 in b else b)
    iterator = iter(loader)
    assert next(iterator) == [0, 1]
    with pytest.raises(RuntimeError, match=r"SIGSEGV while making the batch of the keys \[2, 3\]"):
        next(iterator)
    assert list(iterator) == [[4, 5]]


@pytest.mark.parametrize(("act", "name"), [(crash, "SIGSEGV"), (kill_self, "SIGKILL")])
def test_workers_that_cannot_start_end_the_epoch(tmp_path, act, name):
    healed = tmp_path / "healed"
    options = {"worker_init_fn": lambda _: healed.exists() or act(), "persistent_workers": True}
    loader = DataLoader(Keys(8), num_workers=2, **options)
    with pytest.raises(RuntimeError, match=f"{name}.*before it did any work"):
        list(loader)
    assert not workers()
    healed.touch()
    assert flatten(loader) == list(range(8))


def content(key):
    """From a few bytes to a megabyte, so that workers also die while they write."""
    rng = np.random.default_rng(key)
    return rng.integers(256, size=1 << (key % 21), dtype=np.uint8)


def disturbed(key):
    time.sleep(random.choice([0] * 20 + [0.002, 0.02]))
    return key, content(key), random.random()


class Batched(Computed):
    def __getitems__(self, keys):
        return [self[key] for key in keys]


def rows(key):
    return torch.from_numpy(np.resize(content(key), 200_000)), key


class Chaos(threading.Thread):
    def __init__(self, seed):
        super().__init__()
        self.rng, self.kills, self.done = random.Random(seed), 0, False

    def strike(self):
        family = [process for process in workers() if process.status() != psutil.STATUS_ZOMBIE]
        leaves = [process for process in family if process.ppid() != os.getpid()]
        victim = self.rng.choice(family if self.rng.random() < 0.1 else leaves)
        if self.rng.random() < 0.7:
            victim.kill()
            self.kills += 1
        else:
            victim.suspend()
            time.sleep(self.rng.uniform(0, 0.05))
            victim.resume()

    def run(self):
        while not self.done:
            time.sleep(self.rng.uniform(0.03, 0.12))
            with contextlib.suppress(psutil.Error, IndexError):
                self.strike()


@pytest.mark.timeout(120 + KILLS)
@pytest.mark.parametrize("way", ["stacked", "collated", "whole"])
def test_chaos(way):
    order = {"stacked": "samples", "collated": "strict", "whole": "batches"}[way]
    dataset = Computed(210, rows) if way == "stacked" else Computed(210, disturbed)
    dataset = Batched(210, disturbed) if way == "whole" else dataset
    options = {"order": order, "collate_fn": None if way == "stacked" else list}

    def epoch(seed):
        torch.manual_seed(seed)
        batches = list(DataLoader(dataset, 5, True, num_workers=4, **options))
        assert len(batches) == 42
        if way == "stacked":
            return {int(key): (row,) for batch in batches for row, key in zip(*batch, strict=True)}
        return {key: rest for batch in batches for key, *rest in batch}

    expected = epoch(0)
    assert sorted(expected) == list(range(210))
    chaos = Chaos(0)
    chaos.start()
    try:
        while chaos.kills * 3 < KILLS:
            delivered = epoch(0)
            assert delivered.keys() == expected.keys()
            for key, parts in delivered.items():
                assert all(map(np.array_equal, parts, expected[key])), key
    finally:
        chaos.done = True
        chaos.join()
    print(f"{way}: {chaos.kills} kills")


@pytest.mark.forked_only
@pytest.mark.parametrize("deaths", [1, 100])
def test_a_fork_server_that_dies_during_a_replacement(deaths, monkeypatch):
    options = {"num_workers": 1, "multiprocessing_context": "forkserver"}
    batches = iter(DataLoader(range(64), 4, **options))
    got, connect = [next(batches)], multiprocessing.forkserver.connect_to_new_process
    left = iter(range(deaths))

    def connect_and_kill(descriptors):
        if next(left, None) is None:
            return connect(descriptors)
        # What the trainer has once the server has died: pipes whose other ends are closed.
        (answers, gone), (unread, data) = os.pipe(), os.pipe()
        os.close(gone), os.close(unread)
        return answers, data

    monkeypatch.setattr(multiprocessing.forkserver, "connect_to_new_process", connect_and_kill)
    batches._workers[0].kill()
    if deaths == 1:
        assert flatten([*got, *batches]) == list(range(64))
        return
    with pytest.raises(RuntimeError, match="fork server has died"):
        list(batches)

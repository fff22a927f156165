"""Cost profiles, num_workers="auto" and the simulator."""

import gc
import multiprocessing
import os
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from support import Computed, Gate, Keys, eventually, flatten
from torch.utils import data

from headrace import DataLoader, _cli, _core
from headrace._report.simulation import Workload
from headrace._runtime import cost_file

FIRST_PROFILE = Path(__file__).with_name("formats") / "profile_1"


class Uneven(Keys):
    """What wrote the file in formats/: of 40 keys, 30 took 200 ms and the others 5 ms."""

    def __getitem__(self, key):
        time.sleep(0.2 if key == 30 else 0.005)
        return super().__getitem__(key)


def seen_keys(path):
    costs = cost_file.read(str(path))
    return sorted(cost_file.seen(costs.keys, costs.states)[0].tolist())


def test_a_profile_of_version_1_informs_the_first_epoch(tmp_path):
    path, gate = shutil.copy(FIRST_PROFILE, tmp_path / "costs"), Gate(tmp_path)
    # The first eight keys hold both workers, unless the slow one is started before them.
    dataset = Uneven(40, gate, range(8))
    drawn = tmp_path / "drawn"
    loader = DataLoader(
        dataset, 2, num_workers=2, profile=path, worker_init_fn=lambda _: eventually(drawn.exists)
    )
    iterator = iter(loader)
    drawn.touch()
    assert loader.stats().p99_cost == pytest.approx(0.2, rel=0.1)
    eventually(lambda: [slow.key for slow in loader.stats().slowest] == [30])
    gate.open()
    del iterator


def test_costs_are_saved_at_an_epochs_end_and_when_the_loader_goes(tmp_path):
    path = tmp_path / "new folder" / "costs"
    sampler = ["a", 3, 10**12]
    loader = DataLoader(Computed(5, str), sampler=sampler, num_workers=1, profile=path)
    list(loader)
    assert seen_keys(path)[1:] == [3, 10**12]
    sampler[:] = [0]
    next(iter(loader))
    del loader
    gc.collect()
    assert seen_keys(path)[1:] == [0, 3, 10**12]
    assert os.listdir(path.parent) == ["costs"]


def test_a_glance_at_one_batch_is_saved_and_leaves_the_pace_alone(tmp_path):
    path = shutil.copy(FIRST_PROFILE, tmp_path / "costs")
    next(iter(DataLoader(Uneven(40), 4, num_workers=1, profile=path)))
    before, after = (cost_file.read(str(file)) for file in (FIRST_PROFILE, path))
    assert (after.batch_size, after.step) == (before.batch_size, before.step)
    assert (after.states != before.states).any()


def run_rank(path, rank, start):
    sampler = data.DistributedSampler(Keys(60), 4, rank)
    iterator = iter(DataLoader(Keys(60), 5, sampler=sampler, num_workers=1, profile=path))
    start.wait()
    list(iterator)


def test_ranks_share_a_profile(tmp_path):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(4)
    ranks = [
        context.Process(target=run_rank, args=(tmp_path / "costs", r, start)) for r in range(4)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert seen_keys(tmp_path / "costs") == list(range(60))


@pytest.mark.parametrize(
    ("change", "dataset", "text"),
    [
        (lambda content: content[:-1], Uneven(40), "is damaged"),
        (lambda content: content[:-1] + b"?", Uneven(40), "is damaged"),
        (lambda content: content.replace(b'size": 2', b'size": 3'), Uneven(40), "is damaged"),
        (lambda content: content.replace(b'sion": 1', b'sion": 2'), Uneven(40), "has version 2"),
        (lambda content: b"\x80precious", Uneven(40), "is not a Headrace cost profile"),
        (bytes, Uneven(4), "is of another dataset: Uneven of 40 samples, not Uneven of 4"),
        (bytes, Keys(40), "is of another dataset"),
    ],
)
def test_a_damaged_or_foreign_profile_is_left_alone(tmp_path, change, dataset, text):
    path, content = tmp_path / "costs", change(FIRST_PROFILE.read_bytes())
    path.write_bytes(content)
    with pytest.warns(UserWarning, match=f"costs {text}") as caught:
        assert flatten(DataLoader(dataset, 2, num_workers=2, profile=path)) == list(
            range(len(dataset))
        )
    gc.collect()
    ours = [one for one in caught if one.category is not DeprecationWarning]
    assert (len(ours), path.read_bytes()) == (1, content)


def test_a_profile_that_cannot_be_written_does_not_stop_training(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file/costs"):
        with pytest.warns(UserWarning, match="it is ignored"):
            assert len(list(DataLoader(Keys(4), num_workers=1, profile=path))) == 4


def test_auto_grows_past_the_cores_for_samples_that_wait():
    def wait(key):
        time.sleep(0.02)
        info = data.get_worker_info()
        return key, info.id < info.num_workers

    cores = _core.own_cores()
    loader = DataLoader(Computed(200 * cores, wait), 4, num_workers="auto")
    keys, valid = zip(*loader, strict=True)
    assert flatten(keys) == list(range(200 * cores))
    assert all(flatten(valid))
    assert loader.plan().workers > cores


def test_auto_is_a_number_to_torch_and_survives_a_copy():
    loader = DataLoader(Keys(6), num_workers="auto")
    assert len(list(data.DataLoader(Keys(6), num_workers=loader.num_workers))) == 6
    for copy in (
        pickle.loads(pickle.dumps(loader)),
        DataLoader(Keys(6), num_workers=loader.num_workers),
    ):
        assert "sized for" in str(copy.plan())
    assert "sized for" not in str(DataLoader(Keys(6), num_workers=2).plan())
    assert flatten(DataLoader(Keys(6), num_workers="auto", order="torch")) == list(range(6))


def test_the_simulator_agrees_with_arithmetic():
    even = Workload(np.full(400, 0.01), batch_size=4, step=0.01)
    # Two workers make a batch every 20 ms, so the trainer waits half the time.
    for policy in _core.Policy:
        assert even.idleness(policy, 2) == pytest.approx(0.5, abs=0.01)
    # With plenty, torch waits for each epoch's first batch: 40 ms, in 100 steps of 10 ms.
    assert even.idleness(_core.Policy.TORCH, 8) == pytest.approx(0.04 / 1.04)
    assert even.idleness(_core.Policy.MINATO, 8) == pytest.approx(0.01 / 1.01)
    assert even.idleness(_core.Policy.HEADRACE, 8) == 0
    assert even.workers_needed(_core.Policy.HEADRACE) == 4


def test_simulate_answers_from_a_profile(capsys, tmp_path):
    assert _cli.main(["simulate", str(FIRST_PROFILE), "--step", "0.005", "--workers", "1"]) == 0
    output = capsys.readouterr().out
    assert "Uneven of 40 samples" in output
    assert " 75." in output  # one worker makes a batch of two in 20 ms
    for path, text in ((tmp_path / "gone", "No such file"), (__file__, "not a Headrace cost")):
        assert _cli.main(["simulate", str(path)]) == 2
        assert text in capsys.readouterr().err

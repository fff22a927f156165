"""Errors reach the user, nothing hangs, and no process is left."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch
from support import Computed, Gate, Keys, eventually, flatten, workers
from torch.utils import data

from headrace import DataLoader, _watch


def failing_at(bad_key, act):
    return Computed(12, lambda key: act() if key == bad_key else key)


def throw(error):
    raise error


@pytest.mark.parametrize("options", [{}, {"collate_fn": list}])
@pytest.mark.parametrize("kind", [ValueError, KeyError, FileNotFoundError])
def test_an_exception_comes_at_its_place_and_the_epoch_goes_on(kind, options):
    loader = DataLoader(failing_at(5, lambda: throw(kind("cursed"))), 4, num_workers=2, **options)
    iterator = iter(loader)
    assert flatten([next(iterator)]) == [0, 1, 2, 3]
    with pytest.raises(kind, match=r"(?s)while loading sample 5\b.*in throw.*cursed"):
        next(iterator)
    assert flatten(iterator) == [8, 9, 10, 11]


def test_exceptions_that_cannot_travel_or_would_end_the_loop():
    class LocalError(Exception):
        pass

    for error in (LocalError("cursed"), StopIteration("cursed")):
        with pytest.raises(RuntimeError, match=r"(?s)sample 5.*cursed"):
            list(DataLoader(failing_at(5, lambda error=error: throw(error)), 4, num_workers=2))


@pytest.mark.parametrize(
    ("dataset", "collate_fn", "kind", "text"),
    [
        (Keys(8), lambda batch: 1 / batch[0], ZeroDivisionError, r"collating the keys \[0, 1\]"),
        (Computed(8, torch.ones), None, RuntimeError, "stack expects each tensor to be equal size"),
        (Computed(8, lambda key: None), None, TypeError, "batch must contain tensors"),
        (Computed(8, lambda key: threading.Lock()), list, TypeError, r"pickling the keys \[0, 1\]"),
    ],
)
def test_a_batch_that_cannot_be_made_is_an_error(dataset, collate_fn, kind, text):
    with pytest.raises(kind, match=text):
        next(iter(DataLoader(dataset, 2, num_workers=2, collate_fn=collate_fn)))


def test_a_samplers_error_comes_after_its_batches():
    def sampler():
        yield from range(4)
        raise LookupError("out of ideas")

    iterator = iter(DataLoader(Keys(8), 2, sampler=sampler(), num_workers=2))
    assert flatten([next(iterator), next(iterator)]) == [0, 1, 2, 3]
    with pytest.raises(LookupError, match="out of ideas"):
        next(iterator)


def linger():
    threading.Thread(target=time.sleep, args=(100,), daemon=False).start()


def die_leaving_a_child():
    if os.fork():
        os._exit(7)
    eventually(lambda: not os.path.exists(os.environ["HEADRACE_TEST_MARK"]))
    os._exit(0)


@pytest.mark.parametrize(
    ("act", "text"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "was killed by SIGTERM"),
        (lambda: sys.exit(3), "exited with status 3"),
        (lambda: (linger(), sys.exit(3)), "(exited|was lost)"),
        (die_leaving_a_child, "exited with status 7"),
    ],
)
def test_a_dead_worker_is_an_error_that_names_its_sample(act, text, tmp_path, monkeypatch):
    mark = tmp_path / "mark"
    mark.touch()
    monkeypatch.setenv("HEADRACE_TEST_MARK", str(mark))
    dataset = failing_at(5, lambda: act() if mark.exists() else 5)
    loader = DataLoader(dataset, 4, num_workers=2, persistent_workers=True)
    iterator = iter(loader)
    with pytest.raises(RuntimeError, match=f"{text}.* while loading sample 5"):
        list(iterator)
    with pytest.raises(RuntimeError, match="cannot go on"):
        next(iterator)
    assert not workers()
    mark.unlink()
    assert flatten(loader) == list(range(12))


def test_a_failing_worker_init_fn_is_reported():
    def initialise(_):
        linger()
        raise OSError("no licence")

    with pytest.raises(OSError, match="no licence"):
        list(DataLoader(Keys(8), num_workers=2, worker_init_fn=initialise))


def test_workers_are_set_up_once_each_as_under_torch(tmp_path):
    def initialise(worker):
        info = data.get_worker_info()
        info.dataset.make = lambda key: (time.sleep(0.01), info.num_workers, info.id == worker)[1:]
        (tmp_path / f"{worker} {torch.get_num_threads()}").touch(exist_ok=False)

    options = {"worker_init_fn": initialise, "collate_fn": set, "order": "samples"}
    assert all(
        batch == {(2, True)}
        for batch in DataLoader(Computed(30, None), 2, num_workers=2, **options)
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0 1", "1 1"]


def test_a_stuck_sample_brings_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(_watch, "FIRST_WARNING_SECONDS", 0.05)
    gate = Gate(tmp_path)
    iterator = iter(DataLoader(Keys(4, gate, [2]), 4, num_workers=2))
    eventually(gate.visits)
    with pytest.warns(RuntimeWarning, match="has been loading sample 2 for") as caught:  # noqa: PT031
        opener = threading.Thread(target=lambda: (eventually(lambda: len(caught)), gate.open()))
        opener.start()
        assert flatten(iterator) == [0, 1, 2, 3]
    opener.join()


def test_a_worker_that_is_slow_to_wake_still_gets_work():
    def spin():
        while True:
            pass

    def initialise(_):
        sys.setswitchinterval(0.02)
        threading.Thread(target=spin, daemon=True).start()

    loader = DataLoader(Keys(40), 4, num_workers=1, worker_init_fn=initialise)
    assert flatten(loader) == list(range(40))


def test_an_early_break_ends_even_a_stuck_worker(tmp_path):
    gate = Gate(tmp_path)
    for _ in DataLoader(Keys(40, gate, [6]), 4, num_workers=2):
        eventually(gate.visits)
        break
    assert not workers()


def test_an_abandoned_epoch_does_not_leak_into_the_next():
    loader = DataLoader(Keys(50), 4, True, num_workers=3, persistent_workers=True)
    for taken in range(6):
        iterator = iter(loader)
        for _ in range(taken):
            next(iterator)
        assert sorted(flatten(loader)) == list(range(50))


def test_a_loader_in_a_reference_cycle_is_collected():
    class Experiment:
        def collate(self, samples):
            return samples

    experiment = Experiment()
    experiment.loader = DataLoader(
        Keys(8), num_workers=2, collate_fn=experiment.collate, persistent_workers=True
    )
    list(experiment.loader)
    assert workers()
    del experiment
    gc.collect()
    assert not workers()


def test_many_epochs_leak_no_descriptor_or_thread():
    loader = DataLoader(Keys(8), 2, num_workers=2)
    process = psutil.Process()
    counts = []
    for _ in range(8):
        first, second = iter(loader), iter(loader)
        assert [*map(flatten, zip(first, second, strict=True))][3] == [6, 7, 6, 7]
        del first, second
        counts.append((process.num_fds(), process.num_threads()))
    assert counts[-1] <= counts[1]


def test_an_interrupt_during_the_wait_loses_no_batch(tmp_path):
    gate = Gate(tmp_path)
    trainer = os.getpid()

    def sample(key):
        gate.pass_through()
        if key == 0:
            os.kill(trainer, signal.SIGUSR1)
        return key

    previous = signal.signal(signal.SIGUSR1, lambda *_: throw(InterruptedError()))
    iterator = iter(DataLoader(Computed(4, sample), num_workers=1))
    keys = []
    with pytest.raises(InterruptedError):  # noqa: PT012
        gate.open()
        keys.extend(iterator)
    signal.signal(signal.SIGUSR1, previous)
    assert flatten([*keys, *iterator]) == [0, 1, 2, 3]


SCRIPT = """
import os, socket, sys, time
from headrace import DataLoader

socket.setdefaulttimeout(5)

class Stuck:
    def __len__(self):
        return 100

    def __getitem__(self, key):
        if key == 10:
            open(sys.argv[2], "w").close()
            time.sleep(100)
        return key

if __name__ == "__main__":
    loader = DataLoader(
        Stuck(), 2, num_workers=2, persistent_workers=True, multiprocessing_context=sys.argv[1]
    )
    iterator = iter(loader)
    print(*(next(iterator).tolist() for _ in range(5)), flush=True)
    if sys.stdin.readline() == "wait\\n":
        print("waiting", flush=True)
        next(iterator)
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("method", "ending"),
    [
        ("fork", signal.SIGINT),
        ("fork", signal.SIGKILL),
        ("fork", None),
        ("spawn", signal.SIGKILL),
        ("forkserver", signal.SIGINT),
    ],
)
def test_no_process_outlives_the_trainer(tmp_path, method, ending):
    script, stuck = tmp_path / "train.py", tmp_path / "stuck"
    script.write_text(SCRIPT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, script, method, stuck]
    with subprocess.Popen(
        command,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as trainer:
        assert trainer.stdout.readline() == "[0, 1] [2, 3] [4, 5] [6, 7] [8, 9]\n"
        eventually(stuck.exists)
        family = psutil.Process(trainer.pid).children(recursive=True)
        assert len(family) >= 2
        print("wait" if ending else "leave", file=trainer.stdin, flush=True)
        if ending:
            assert trainer.stdout.readline() == "waiting\n"
            # Ctrl-C reaches the whole group, and a kill only the trainer.
            (os.killpg if ending == signal.SIGINT else os.kill)(trainer.pid, ending)
        errors = trainer.stderr.read()
    eventually(lambda: all(map(is_gone, family)))
    assert trainer.returncode == -(ending or 0)
    if method == "fork":
        assert errors.count("Traceback") == (ending == signal.SIGINT)

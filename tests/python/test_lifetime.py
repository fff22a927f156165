"""However an iterator ends, it leaves no process, no descriptor and no noise."""

import gc
import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import Gate, Keys, eventually, flatten, run_script, workers

from headrace import DataLoader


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


@pytest.mark.parametrize("order", ["samples", "torch"])
def test_threads_share_an_iterator_whose_own_thread_has_ended(order):
    with ThreadPoolExecutor(1) as maker:
        iterator = maker.submit(iter, DataLoader(Keys(600), 3, num_workers=2, order=order)).result()
    with ThreadPoolExecutor(4) as takers:
        parts = list(takers.map(flatten, [iterator] * 4))
    assert sorted(itertools.chain(*parts)) == list(range(600))


FORKING = """
import os, sys, threading, time
from headrace import DataLoader

class Endless:
    def __getitem__(self, key):
        time.sleep(100)

loader = DataLoader(range(8), 2, num_workers=2, persistent_workers=True, order=sys.argv[1])
iterator = iter(loader)
first = next(iterator)
stuck = iter(DataLoader(Endless(), sampler=[0], num_workers=1, order=sys.argv[1]))
threading.Thread(target=next, args=(stuck,), daemon=True).start()
if not (child := os.fork()):
    for inherited in (iterator, stuck):
        try:
            next(inherited)
        except RuntimeError as error:
            print("parent" in str(error))
    first += 10
    print(len(list(loader)))
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
print([batch.tolist() for batch in iterator], loader.stats().replaced_workers)
"""


@pytest.mark.parametrize("order", ["strict", "torch"])
def test_a_fork_and_an_exit_with_live_iterators(tmp_path, order):
    done = run_script(tmp_path, FORKING, order)
    assert (done.stdout, done.stderr) == ("True\nTrue\n4\n[[2, 3], [4, 5], [6, 7]] 0\n", "")


SCRIPT = """
import os, socket, sys, time
from headrace import DataLoader

if sys.argv[1] != "forkserver":  # from Python 3.14 on, it breaks that server itself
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
        Stuck(), 2, num_workers=2, persistent_workers=True, multiprocessing_context=sys.argv[1],
        order=sys.argv[3]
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
    ("method", "order", "ending"),
    [
        *itertools.product(
            ["fork"], ["strict", "torch"], [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, None]
        ),
        ("spawn", "strict", signal.SIGKILL),
        ("forkserver", "strict", signal.SIGINT),
    ],
)
def test_no_process_outlives_the_trainer(tmp_path, method, order, ending):
    script, stuck = tmp_path / "train.py", tmp_path / "stuck"
    script.write_text(SCRIPT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, script, method, stuck, order]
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

"""Datasets and checks that several test files use."""

import contextlib
import ctypes
import faulthandler
import importlib
import random
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch


def eventually(condition, seconds=30):
    """Waits for what must happen; the limit only keeps a failure from being a hang."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def import_monai():
    vars(torch.jit).setdefault("interface", lambda kind: kind)  # the newest torch lacks it
    return importlib.import_module("monai")


def workers():
    """This process's descendants, except for multiprocessing's own long-lived helpers."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = " ".join(child.cmdline())
            helper = "resource_tracker" in command or "forkserver" in command
            if not (helper and child.ppid() == psutil.Process().pid):
                found.append(child)
    return found


class Gate:
    """Holds whoever passes, in any process, until it is opened."""

    def __init__(self, folder):
        self._opened = Path(folder, "opened")
        self._visits = Path(folder, "visits")

    def open(self):
        self._opened.touch()

    def visits(self):
        return self._visits.stat().st_size if self._visits.exists() else 0

    def pass_through(self):
        with self._visits.open("a") as visits:
            visits.write(".")
        eventually(self._opened.exists, 100)


class Keys:
    """Sample k is k. The keys in `held` wait at the gate."""

    def __init__(self, count, gate=None, held=()):
        self.count, self.gate, self.held = count, gate, held

    def __len__(self):
        return self.count

    def __getitem__(self, key):
        if key in self.held:
            self.gate.pass_through()
        return key


class Computed:
    """Sample k is make(k)."""

    def __init__(self, count, make):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, key):
        return self.make(key)


def draw_randomness(key):
    return key, random.random(), np.random.rand(), torch.rand(()).item()


class Noisy(torch.utils.data.IterableDataset):
    """Each worker's share of the keys, with random numbers."""

    def __init__(self, count):
        self.count = count

    def keys(self):
        info = torch.utils.data.get_worker_info()
        keys = range(self.count)
        # Uneven shares, so that one worker ends before the others.
        return (
            [k for k in keys if k % (info.num_workers + 1) % info.num_workers == info.id]
            if info
            else keys
        )

    def __iter__(self):
        return map(draw_randomness, self.keys())


class Shards(torch.utils.data.IterableDataset):
    """A shard for each worker. The keys in `bad` raise, and the stream goes on after them."""

    def __init__(self, sizes, bad=(), stall=0.0):
        self.sizes, self.bad, self.stall = sizes, bad, stall

    def keys(self):
        info = torch.utils.data.get_worker_info()
        number = info.id if info else 0
        return range(1000 * number, 1000 * number + self.sizes[number])

    def load(self, key):
        if key in self.bad:
            raise KeyError(key)
        if key % 1000 == 3:
            time.sleep(self.stall)  # which has the workers run further ahead
        return draw_randomness(key)

    def __iter__(self):
        return map(self.load, self.keys())


class Stateful(Shards):
    """It counts its passes, which outlast an epoch."""

    done = passes = 0

    def __iter__(self):
        keys = self.keys()
        while self.done < len(keys):
            self.done += 1
            yield *self.load(keys[self.done - 1]), self.passes
        self.done, self.passes = 0, self.passes + 1

    def state_dict(self):
        return {"done": self.done, "passes": self.passes}

    def load_state_dict(self, state):
        self.done, self.passes = state["done"], state["passes"]


def flatten(batches):
    return [int(key) for batch in batches for key in batch]


def assert_same(actual, expected):
    """Equal in every type, dtype, shape and value."""
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        assert actual.requires_grad == expected.requires_grad
        assert vars(actual) == vars(expected)
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs)
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected))
    else:
        assert repr(actual) == repr(expected)


def failing_at(bad_key, act):
    return Computed(12, lambda key: act() if key == bad_key else key)


def throw(error):
    raise error


def linger():
    threading.Thread(target=time.sleep, args=(100,), daemon=False).start()


def crash():
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def run_script(folder, text, *arguments, launcher=(), seconds=100):
    forking = 'import multiprocessing; multiprocessing.set_start_method("fork", force=True)\n'
    (folder / "script.py").write_text(text if "__main__" in text else forking + text)
    command = [*launcher, sys.executable, "-W", "ignore", folder / "script.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
    return done

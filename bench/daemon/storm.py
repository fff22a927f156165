"""Jobs that are killed and replaced, and whose connections are cut, beside the others."""

import contextlib
import os
import random
import signal
import socket
import time
from typing import Any

import torch

import headrace

from ..loaders import BenchError
from ..processes import family, total_pss
from .processes import FORK, Daemon, checked_batches, serving

JOBS, KILLS = 32, 100
_KEYS = 256
_PAUSE = 0.15


class _Rows:
    def __len__(self) -> int:
        return _KEYS

    def __getitem__(self, key: int) -> torch.Tensor:
        return torch.full((5000,), key)


def served() -> Any:
    dataset: Any = _Rows()
    return headrace.DataLoader(dataset, 8, True, num_workers=2, memory_budget=32 << 20)


def _cut_connections(*_: object) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:") and descriptor > 2:
                with socket.socket(fileno=os.dup(descriptor)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)


def _train(url: str, batch_size: int, counts: Any, place: int) -> None:
    signal.signal(signal.SIGUSR1, _cut_connections)
    job = headrace.connect(url, batch_size=batch_size)
    for batch in checked_batches(job, _KEYS):
        if not batch[:, 0].tolist() == batch[:, -1].tolist() == job.last_keys:
            raise BenchError("a batch does not hold its samples")
        counts[place] += len(batch)
        time.sleep(0.002 * batch_size)


class _Crowd:
    def __init__(self, daemon: Daemon, seed: int) -> None:
        self.daemon, self.rng = daemon, random.Random(seed)
        self.counts = FORK.RawArray("q", JOBS)
        self.faults = 0
        self.jobs = [self._start(place) for place in range(JOBS)]

    def _start(self, place: int) -> Any:
        url = self.daemon.tcp if place % 2 else self.daemon.ipc
        arguments = url, self.rng.randint(1, 16), self.counts, place
        job = FORK.Process(target=_train, args=arguments, daemon=True)
        job.start()
        return job

    def end(self, place: int) -> None:
        self.jobs[place].kill()
        self.jobs[place].join()
        self.faults += self.jobs[place].exitcode != -signal.SIGKILL

    def disturb(self) -> None:
        killed, cut = self.rng.sample(range(JOBS), 2)
        self.end(killed)
        self.jobs[killed] = self._start(killed)
        os.kill(self.jobs[cut].pid, signal.SIGUSR1)
        time.sleep(_PAUSE)

    def settle(self) -> dict[str, int]:
        """The daemon's footprint, once each job has got through another whole epoch."""
        goals, deadline = [count + 2 * _KEYS + 1 for count in self.counts], time.monotonic() + 60
        while behind := sum(map(int.__lt__, self.counts, goals)):
            if time.monotonic() > deadline:
                raise BenchError(f"{behind} jobs have stopped getting their samples")
            time.sleep(0.05)
        pids = family(self.daemon.pid)
        descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
        return {"bytes": total_pss(self.daemon.pid), "descriptors": descriptors}


def run(seed: int) -> dict[str, Any]:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # for a job that has only just started
    with serving(served) as daemon:
        crowd = _Crowd(daemon, seed)
        footprints = [crowd.settle()]
        for _ in range(4):
            for _ in range(KILLS // 4):
                crowd.disturb()
            footprints.append(crowd.settle())
        for place in range(JOBS):
            crowd.end(place)
    first, last = footprints[0], footprints[-1]
    return {
        "footprints": footprints,
        "samples": sum(crowd.counts),
        "faulty_jobs": crowd.faults,
        "memory_growth": last["bytes"] / first["bytes"] - 1,
        "descriptor_growth": last["descriptors"] - first["descriptors"],
    }

"""Loaders feed the same trainer, each in a process of its own. Their repeats are interleaved, so
that a noisy machine affects them alike."""

import contextlib
import logging
import math
import multiprocessing
import os
import statistics
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from headrace._cli.target import describe

from .context import Context
from .loaders import BenchError, Epoch, check_exactly_once, epoch_of, make_loader
from .processes import cpu_seconds, held_bytes, shared_bytes

SLICE = 0.1  # seconds of each guest's turn

_LOOK_SECONDS, _MOST_LOOKS, _QUIET_SHARE = 0.1, 50, 0.15

Figures = dict[str, float]
Trial = Callable[[], Figures]  # it must pickle
Opener = Callable[[contextlib.ExitStack], Epoch]


@dataclass(frozen=True)
class Accelerator:
    """A simulated one: its steps are sleeps."""

    step: float  # with the other guests' turns
    burst: int = 1  # it takes this many batches at once
    guests: int = 1  # that take turns on it

    def now(self) -> float:
        """A clock that runs only in this guest's turns."""
        rounds, within = divmod(time.perf_counter(), self.guests * SLICE)
        return rounds * SLICE + min(within, SLICE)

    def train(self, number: int, batch: object) -> None:
        if self.step and number % self.burst == 0:
            rounds, within = divmod(self.now() + self.step * self.burst / self.guests, SLICE)
            time.sleep(max(rounds * self.guests * SLICE + within - time.perf_counter(), 0))


class _Stretch:
    """Some whole epochs, with their boundaries; or as much of them as fits into `limit` seconds."""

    def __init__(self, epoch: Epoch, accelerator: Accelerator, epochs: int, limit: float) -> None:
        self.waits: list[float] = []
        self.keys: list[list[int]] = [[] for _ in range(epochs)]
        cpu, started, own_start = cpu_seconds([os.getpid()]), time.perf_counter(), accelerator.now()
        free_since = own_start
        for keys in self.keys:
            for number, (delivered, batch) in enumerate(epoch(), 1):
                self.waits.append(accelerator.now() - free_since)
                accelerator.train(number, batch)
                free_since = accelerator.now()
                keys += delivered
                if time.perf_counter() > started + self.waits[0] + limit:
                    break
            torch.rand(1)  # as a validation pass would, so that the next order cannot be foreseen
        if not self.waits:
            raise BenchError("the loader gives no batch")
        self.seconds = time.perf_counter() - started
        self.idleness = (sum(self.waits) + accelerator.now() - free_since) / (
            accelerator.now() - own_start
        )
        self.cpu = cpu_seconds([os.getpid()]) - cpu


def _await_full_queues() -> None:
    """Until the workers have stopped using the CPU."""
    for _ in range(_MOST_LOOKS):
        before = cpu_seconds([os.getpid()])
        time.sleep(_LOOK_SECONDS)
        if cpu_seconds([os.getpid()]) - before < _QUIET_SHARE * _LOOK_SECONDS:
            return


def trial(
    opener: Opener,
    accelerator: Accelerator,
    count: int | None,
    epochs: int,
    limit: float = math.inf,
) -> Figures:
    """The epochs that count follow a first one. With `count`, each must have every key once."""
    others = shared_bytes()
    with contextlib.ExitStack() as stack:
        epoch = opener(stack)
        first = _Stretch(epoch, accelerator, 1, limit / 2)
        rest = _Stretch(epoch, accelerator, epochs, limit)
        for _ in epoch():  # for the memory, while there are workers and their queues are full
            _await_full_queues()
            memory = held_bytes(os.getppid()) - others
            break
    for keys in first.keys + rest.keys if count else ():
        check_exactly_once("a loader", [torch.tensor(keys)], count or 0)
    samples = sum(map(len, rest.keys))
    return {
        "idleness": rest.idleness,
        "samples_per_second": samples / rest.seconds,
        "cpu_seconds_for_a_sample": rest.cpu / samples,
        "memory_bytes": memory,
        "first_batch_seconds": first.waits[0],
        "p99_wait_seconds": float(np.percentile(rest.waits, 99)),
        "first_epoch_idleness": first.idleness,
        "order_checksum": zlib.crc32(repr(first.keys + rest.keys).encode()),
    }


def open_loader(name: str, arguments: tuple[Any, ...], _: object, /, **options: Any) -> Epoch:
    return epoch_of(make_loader(name, *arguments, **options))


def _in_child(run_trial: Trial, seed: int, answer: Any) -> None:
    multiprocessing.set_start_method("fork", force=True)
    logging.getLogger("headrace").setLevel(logging.ERROR)
    os.dup2(2, 1)  # standard output may be taken by the JSON
    torch.manual_seed(seed)
    try:
        answer.send(run_trial())
    except Exception as error:
        answer.send(describe(error))


def alone(run_trial: Trial, seed: int) -> Figures:
    """In a child of a process that has only imported, and so has no threads."""
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload([__name__, "torchvision"])
    answer, end = server.Pipe(False)
    child = server.Process(target=_in_child, args=(run_trial, seed, end))
    child.start()
    end.close()
    try:
        result = answer.recv()
    except EOFError:
        result = "its process has died"
    except BaseException:
        child.kill()
        raise
    finally:
        child.join()
    if isinstance(result, str):
        raise BenchError(result)
    return dict(result)


def run(title: str, trials: Mapping[str, Trial], context: Context) -> dict[str, Any]:
    """For each loader and figure: the median, the lowest and the highest."""
    results: dict[str, list[Figures]] = {name: [] for name in trials}
    for repeat in range(context.options.repeats):
        for name, run_trial in trials.items():
            context.announce(f"{title}: {name}, {repeat + 1} of {context.options.repeats}")
            try:
                results[name].append(alone(run_trial, context.seed + repeat))
            except BenchError as error:
                raise BenchError(f"{title}, {name}: {error}") from None
    summaries: dict[str, Callable[[list[float]], float]] = {
        "median": statistics.median,
        "lowest": min,
        "highest": max,
    }
    return {
        name: {
            figure: {
                kind: summary([run[figure] for run in runs]) for kind, summary in summaries.items()
            }
            for figure in runs[0]
        }
        for name, runs in results.items()
    }

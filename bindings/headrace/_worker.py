"""What runs in a worker process."""

from __future__ import annotations

import contextlib
import errno
import functools
import operator
import os
import pickle
import random
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

from headrace import _core, _stacks
from headrace._failures import wrap_exception
from headrace._inspect import name_sample
from headrace._native.collation import ChannelsLast, to_channels_last
from headrace._native.recognise import recognise, with_native_prefix
from headrace._native.steps import NotNativeError
from headrace._profiler import steps
from headrace._randomness import seed_globals
from headrace._transport import restore_key

# A report is one datagram, so that processes can share the socket without a lock.
LARGEST_REPORT = 65536
SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@dataclass(frozen=True)
class Assignment:
    """Everything that a worker needs."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    servant: type[Servant]
    workers: int
    remote: int  # workers besides those
    base_seed: int
    batched: bool  # False with batch_size=None
    fetch_batches: bool  # through the dataset's own __getitems__
    gather_rows: bool  # of a TensorDataset
    stacked: bool  # C collates the samples
    tolerant: bool  # on_error is not "raise"
    native_prefix: bool = False  # of an image transform, before the rest in Python
    cpus: tuple[int, ...] = ()  # near the GPU
    profiled: bool = False


@dataclass(frozen=True)
class Lines:
    """One worker's ties to the trainer."""

    serial: int
    channel: socket.socket
    reports: socket.socket
    stacks: socket.socket
    dies_with_parent: bool
    parent: int | None = None  # its pid, where that is known


def report(reports: socket.socket, field: str, serial: int, detail: object) -> None:
    """Tells the trainer, if it is still there."""
    with contextlib.suppress(OSError):
        reports.send(pickle.dumps((field, serial, detail)), socket.MSG_NOSIGNAL)


def birth_of(pid: int) -> bytes | None:
    """What tells a running process from a later one with its pid; None if it has ended."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rsplit(b")")[-1].split()
        return None if fields[:1] in ([], [b"Z"]) else fields[19]
    return None


def forget_thread_pools() -> None:
    """If a pool's thread forked this process, Python before 3.12 would try to join it at exit."""
    if pools := sys.modules.get("concurrent.futures.thread"):
        pools._threads_queues.clear()


def shed_signal_handlers() -> None:
    """The trainer's handlers must not run here."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    leave_ctrl_c_to_the_trainer()


def leave_ctrl_c_to_the_trainer() -> None:
    # Not SIG_IGN, which programs that the dataset starts would inherit.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _keep_batches_out_of_dev_shm() -> None:
    """In a worker, torch collates into /dev/shm for its own transport, which is not used here."""

    def unshared(kind: Any, size: int, *, device: Any = "cpu") -> Any:
        return kind(size, device=device)

    torch.UntypedStorage._new_shared = classmethod(unshared)  # type: ignore[assignment]


def _recognised(dataset: object) -> object:
    try:
        return recognise(dataset, True).fingerprint()
    except NotNativeError:
        return None


class Servant:
    """Does the jobs that come through a port."""

    def __init__(self, assignment: Assignment, slot: int) -> None:
        self.assignment = assignment
        self.dataset = assignment.dataset
        self.load: Callable[[Any], Any] = functools.partial(operator.getitem, self.dataset)
        # The spare's slot follows the local workers'. It stands in for worker 0, since user code
        # expects an id below num_workers.
        self.id = slot - 1 if slot > assignment.workers else slot % assignment.workers
        self.where = f"in DataLoader worker process {self.id}"

    def initialise(self) -> bool:
        """Sets the process up as torch would. False if worker_init_fn changed a native recipe."""
        assignment = self.assignment
        with contextlib.suppress(OSError):  # it refuses an empty set
            os.sched_setaffinity(0, assignment.cpus)
        torch.set_num_threads(1)
        _keep_batches_out_of_dev_shm()
        seed = assignment.base_seed + self.id
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(torch_worker._generate_state(assignment.base_seed, self.id))
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=self.id,
            num_workers=assignment.workers + assignment.remote,
            seed=seed,
            dataset=self.dataset,
        )
        kept = True
        if assignment.worker_init_fn is not None:
            before = _recognised(self.dataset)
            assignment.worker_init_fn(self.id)
            kept = _recognised(self.dataset) == before
        if assignment.native_prefix:
            self.load = with_native_prefix(self.dataset)
        return kept

    def do(self, port: _core.Port, collation: tuple[int, bool] | None) -> None:
        if collation is None:
            self._make_samples(port)
        elif self.assignment.gather_rows and not collation[1]:
            self._gather_rows(port)
        else:
            self._make_batch(port, *collation)

    def _wrap(self, where: str) -> object:
        return wrap_exception(where)

    def _failure(self, key: object) -> object:
        return self._wrap(f"{self.where} while loading {name_sample(self.dataset, key)}")

    def _cannot_pickle(self, port: _core.Port, key: object) -> None:
        """It may still pickle once it is collated. If not, the user hears of it then."""
        port.keep()

    def _make_samples(self, port: _core.Port) -> None:
        while task := port.claim():
            key, name, seed, _ = task
            try:
                if name:
                    key = restore_key(key, name)
                seed_globals(seed)
                sample = self.load(key)
            except Exception:
                port.put(self._failure(key), True)
                continue
            try:
                port.put(sample, False)
            except _core.TooLargeError:
                port.put(self._failure(key), True)
            except Exception:
                self._cannot_pickle(port, key)
            del sample
        port.finish(None, False)

    def _gather_rows(self, port: _core.Port) -> None:
        keys = [restore_key(task[0], task[1]) for task in iter(port.claim, None)]
        try:
            if all(type(key) is int for key in keys) and min(keys, default=-1) >= 0:
                rows = torch.tensor(keys)
                batch = [tensor.index_select(0, rows) for tensor in self.dataset.tensors]
                if isinstance(self.assignment.collate_fn, ChannelsLast):
                    batch = to_channels_last(batch)
            else:
                batch = self.assignment.collate_fn([self.dataset[key] for key in keys])
            port.finish(batch, False)
        except Exception:
            self._fail_batch(port, "loading", keys, may_probe=True)

    def _fail_batch(self, port: _core.Port, doing: str, keys: list[Any], may_probe: bool) -> None:
        if may_probe and self.assignment.tolerant:
            port.retry()
        else:
            port.finish(self._wrap(f"{self.where} while {doing} the keys {keys!r}"), True)

    def _make_batch(self, port: _core.Port, collate_seed: int, probe: bool) -> None:
        assignment = self.assignment
        keys: list[Any] = []
        samples = []
        while task := port.claim():
            key, name, seed, made = task
            try:
                if name:
                    key = restore_key(key, name)
                if made:
                    samples.append(port.load())
                elif not assignment.fetch_batches:
                    seed_globals(seed)
                    samples.append(self.load(key))
                elif probe:
                    seed_globals(seed)
                    # Unless samples may be skipped, only a crash is looked for.
                    with contextlib.suppress(*(() if assignment.tolerant else (Exception,))):
                        self.dataset.__getitems__([key])
            except Exception:
                port.finish(self._failure(key), True)
                return
            keys.append(key)
            port.keep()
        doing = "loading"
        try:
            seed_globals(collate_seed)
            if assignment.fetch_batches:
                samples = self.dataset.__getitems__(keys)
            doing = "collating"
            batch = assignment.collate_fn(samples if assignment.batched else samples[0])
            doing = "pickling"
            port.finish(batch, False)
        except Exception:
            self._fail_batch(port, doing, keys, may_probe=doing == "loading" and not probe)


def _initialise_and_serve(worker: Servant, lines: Lines) -> None:
    try:
        # A descriptor of its own, never closed, for the thread that watches it.
        _core.become_worker(os.dup(lines.channel.fileno()), lines.dies_with_parent, True)
        if lines.parent not in (None, os.getppid()):  # it died too early to take this one along
            os._exit(1)
        report(lines.reports, "birth", lines.serial, (os.getpid(), birth_of(os.getpid())))
        _stacks.answer_on(lines.stacks)
    except (OSError, MemoryError) as error:
        raise SystemExit(error) from None
    try:
        unchanged = worker.initialise()
    except Exception as error:
        if isinstance(error, OSError) and error.errno in SHORTAGES:
            raise SystemExit(OSError(error.errno, error.strerror)) from None
        failure: Any = wrap_exception(worker.where)
        failure.exc_msg = failure.exc_msg[-LARGEST_REPORT // 8 :]
        report(lines.reports, "failure", lines.serial, failure)
        return
    report(lines.reports, "kept_recipe", lines.serial, unchanged)
    port = _core.Port(lines.channel.fileno(), worker.assignment.stacked)
    if worker.assignment.profiled:
        steps.report_to(port)
    while True:  # until SystemExit, once the loader is gone
        worker.do(port, port.next_job())


def run_worker(assignment: Assignment, slot: int, lines: Lines) -> None:
    shed_signal_handlers()
    for end in (lines.channel, lines.reports):
        end.settimeout(None)  # whatever socket.setdefaulttimeout says
    try:
        _initialise_and_serve(assignment.servant(assignment, slot), lines)
    except SystemExit as leaving:
        if type(leaving.code) not in (OSError, BlockingIOError, MemoryError):  # type: ignore[comparison-overlap]
            raise
        report(lines.reports, "failure", lines.serial, leaving.code)
    finally:
        # A thread that the dataset started can keep this process from ending. This tells the
        # loader at once, and has the watching thread end it.
        with contextlib.suppress(OSError):
            lines.channel.shutdown(socket.SHUT_RDWR)

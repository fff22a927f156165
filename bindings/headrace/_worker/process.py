"""A worker process's life, from its start to its end."""

import contextlib
import functools
import gc
import os
import signal
import socket

from headrace import _core
from headrace._compat.processes import wrap_exception
from headrace._deferred.start import count_images
from headrace._worker import locator, stacks, steps
from headrace._worker.config import LARGEST_REPORT, SHORTAGES, WorkerConfig, WorkerSockets, report
from headrace._worker.loop import WorkerLoop


def birth_of(pid: int) -> bytes | None:
    """What tells a running process from a later one with its pid; None if it has ended."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rsplit(b")")[-1].split()
        return None if fields[:1] in ([], [b"Z"]) else fields[19]
    return None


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


def _come_to_life(sockets: WorkerSockets) -> None:
    try:
        # A descriptor of its own, never closed, for the thread that watches it.
        _core.become_worker(os.dup(sockets.channel.fileno()), sockets.dies_with_parent)
        if sockets.parent not in (None, os.getppid()):  # it died too early to take this one along
            os._exit(1)
        report(sockets.reports, "birth", sockets.serial, (os.getpid(), birth_of(os.getpid())))
        stacks.answer_on(sockets.stacks)
    except (OSError, MemoryError) as error:
        raise SystemExit(error) from None


def _initialise_and_serve(worker: WorkerLoop, sockets: WorkerSockets) -> None:
    worker.warn = functools.partial(report, sockets.reports, "warning", sockets.serial)
    try:
        unchanged = worker.initialise()
    except Exception as error:
        if isinstance(error, OSError) and error.errno in SHORTAGES:
            raise SystemExit(OSError(error.errno, error.strerror)) from None
        failure = wrap_exception(worker.where, LARGEST_REPORT // 8)
        report(sockets.reports, "failure", sockets.serial, failure)
        return
    report(sockets.reports, "kept_recipe", sockets.serial, unchanged)
    port = _core.Port(sockets.channel.fileno(), worker.config.stacked)
    if worker.config.profiled:
        count_images(port.count_image)
        worker.time_steps(functools.partial(steps.timed, port))
    while True:  # until SystemExit, once the loader is gone
        worker.do(port, port.next_assignment())


def run_worker(config: WorkerConfig, slot: int, sockets: WorkerSockets) -> None:
    gc.freeze()  # a collection would read, and so copy, all that the trainer had made
    shed_signal_handlers()
    for end in (sockets.channel, sockets.reports):
        end.settimeout(None)  # whatever socket.setdefaulttimeout says
    try:
        _come_to_life(sockets)
        if slot == locator.SLOT:
            locator.serve(config, sockets.channel)
        else:
            _initialise_and_serve(config.loop(config, slot), sockets)
    except SystemExit as leaving:
        if type(leaving.code) not in (OSError, BlockingIOError, MemoryError):  # type: ignore[comparison-overlap]
            raise
        report(sockets.reports, "failure", sockets.serial, leaving.code)
    finally:
        # A thread that the dataset started can keep this process from ending. This tells the
        # loader at once, and has the watching thread end it.
        with contextlib.suppress(OSError):
            sockets.channel.shutdown(socket.SHUT_RDWR)

"""Starting, watching and stopping worker processes.

Under the fork method, workers come from a template process that is forked when the iterator is
made. A worker that is needed later thus never forks from a trainer that by then has CUDA, threads
and a changed dataset.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import socket
import time
from collections.abc import Iterable
from typing import Any

from torch._utils import ExceptionWrapper

from headrace._worker import LARGEST_REPORT, Assignment, report, run_worker, shed_signal_handlers

# A worker ends itself a second after its loader is gone. This is for one that cannot.
_SECONDS_TO_LEAVE = 1.5
_POLL_SECONDS = 0.25


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    for end in ends:
        end.settimeout(None)  # whatever socket.setdefaulttimeout says
    return ends


def _reap(processes: Iterable[Any], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.exitcode is None:
            process.kill()
            process.join()


def _run_template(assignment: Assignment, control: socket.socket) -> None:
    shed_signal_handlers()
    multiprocessing.current_process().daemon = False  # or it may have no children
    context = multiprocessing.get_context("fork")
    trainer = os.getppid()
    workers: dict[int, Any] = {}
    while os.getppid() == trainer:
        sentinels = [worker.sentinel for worker in workers.values()]
        ready = multiprocessing.connection.wait([control, *sentinels], _POLL_SECONDS)
        for slot, worker in list(workers.items()):
            if worker.sentinel in ready:
                worker.join(_POLL_SECONDS)
            if worker.exitcode is not None:
                report(control, "exited", slot, workers.pop(slot).exitcode)
        if control not in ready:
            continue
        try:
            request, descriptors, _, _ = socket.recv_fds(control, 32, 1)
        except ConnectionResetError:
            break
        if not request:
            break
        slot = int(request)
        try:
            with socket.socket(fileno=descriptors[0]) as channel:
                channel.settimeout(None)
                channel.set_inheritable(False)
                arguments = (assignment, slot, channel, control)
                worker = context.Process(target=run_worker, args=arguments, daemon=True)
                worker.start()
                workers[slot] = worker
        except (OSError, IndexError):
            where = "while starting a DataLoader worker process"
            report(control, "failed", slot, ExceptionWrapper(where=where))
    _reap(workers.values(), _SECONDS_TO_LEAVE)


def describe_exit(code: int | None) -> str:
    if code is None:
        return "was lost"
    if code >= 0:
        return f"exited with status {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = f"signal {-code}"
    return f"was killed by {name}" + (" (out of memory?)" if -code == signal.SIGKILL else "")


class Processes:
    """The worker processes of one iterator."""

    def __init__(self, context: Any) -> None:
        self._context = context or multiprocessing.get_context()
        self._control, self._their_control = _socket_pair()
        self._template: Any = None
        self._children: dict[int, Any] = {}
        self.channels: list[socket.socket] = []  # started, and not yet handed to the runtime
        self.count = 0
        self.ready: dict[int, bool] = {}  # whether worker_init_fn left the recipe alone
        self.failures: dict[int, ExceptionWrapper] = {}
        self.exits: dict[int, int | None] = {}

    def prepare(self, assignment: Assignment) -> None:
        if self._context.get_start_method() == "fork":
            arguments = (assignment, self._their_control)
            template = self._context.Process(target=_run_template, args=arguments, daemon=True)
            template.start()
            self._template = template
            self._their_control.close()

    def start_one(self, assignment: Assignment) -> None:
        ours, theirs = _socket_pair()
        self.channels.append(ours)
        with theirs:
            if self._template is None:
                arguments = (assignment, self.count, theirs, self._their_control)
                child = self._context.Process(target=run_worker, args=arguments, daemon=True)
                child.start()
                self._children[self.count] = child
            else:
                # If the template is dead, the closed channel says so.
                with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                    socket.send_fds(self._control, [b"%d" % self.count], [theirs.fileno()])
        self.count += 1
        self.poll()  # so that reports never fill the socket

    def poll(self, seconds: float = 0) -> None:
        """Takes in what the processes have reported, waiting up to `seconds` for news."""
        if seconds:
            multiprocessing.connection.wait([self._control], seconds)
        for slot, child in self._children.items():
            if child.exitcode is not None:
                self.exits[slot] = child.exitcode
        with contextlib.suppress(BlockingIOError, ConnectionResetError):
            while message := self._control.recv(LARGEST_REPORT, socket.MSG_DONTWAIT):
                event, slot, detail = pickle.loads(message)
                records: dict[str, dict[int, Any]] = {
                    "ready": self.ready,
                    "failed": self.failures,
                    "exited": self.exits,
                }
                records[event][slot] = detail
        if self._template is not None and self._template.exitcode is not None:
            for slot in range(self.count):
                self.exits.setdefault(slot, None)

    def close_sockets(self) -> None:
        """All that a forked child does, so that the workers still notice the trainer's death."""
        for end in (self._control, *self.channels):
            end.close()

    def stop(self) -> None:
        """Waits for the workers, whose channels the runtime has closed, and kills any that stay."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self.close_sockets()
        self._their_control.close()
        _reap(self._children.values(), _SECONDS_TO_LEAVE)
        if self._template is not None:
            _reap([self._template], 2 * _SECONDS_TO_LEAVE)
        self._children, self._template = {}, None

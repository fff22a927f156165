"""Starting, watching and stopping worker processes.

Under the fork method, workers come from a template process that is forked when the iterator is
made. A worker that is needed later thus never forks from a trainer that by then has CUDA, threads
and a changed dataset.
"""

import contextlib
import errno
import functools
import gc
import itertools
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import pickle
import signal
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from headrace._compat.processes import SECONDS_TO_LEAVE, forget, forget_thread_pools
from headrace._compat.warning import warn
from headrace._worker.config import LARGEST_REPORT, WorkerConfig, WorkerSockets, report
from headrace._worker.process import birth_of, run_worker, shed_signal_handlers
from headrace._worker.stacks import Stacks

_POLL_SECONDS = 0.05
_TEMPLATE_POLL_SECONDS = 0.25
_DESCRIPTORS_FOR_WORKER = 3
_DESCRIPTORS_BESIDES = 14
_TRIES_OF_FORK_SERVER = 3

_warn_once = functools.cache(warn)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    for end in ends:
        end.settimeout(None)  # whatever socket.setdefaulttimeout says
    return ends


def reap(processes: Iterable[Any], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.exitcode is None:
            process.kill()
            process.join(SECONDS_TO_LEAVE)


def explain_shortage(error: OSError, workers: int) -> OSError:
    descriptors = _DESCRIPTORS_FOR_WORKER * workers + _DESCRIPTORS_BESIDES
    needs = (
        f"a DataLoader with {workers} workers needs up to {workers + 2} processes, "
        f"{3 * workers + 2} threads and {descriptors} open files; lower num_workers, or raise the "
        "limits (ulimit -u, ulimit -n)"
    )
    text = f"{error.strerror or error}: {needs}"
    return OSError(error.errno, text) if error.errno else OSError(text)


def _start(process: Any) -> None:
    # multiprocessing makes two pipes, and leaks the first if it cannot have the second.
    with contextlib.ExitStack() as pipes:
        for _ in range(2):
            for end in os.pipe():
                pipes.callback(os.close, end)
    process.start()


@contextlib.contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A spawned worker inherits this, for the seconds until it has imported its own handler."""
    multiprocessing.resource_tracker.ensure_running()  # starting it would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _fork_worker(config: WorkerConfig, slot: int, sockets: WorkerSockets) -> Any:
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=run_worker, args=(config, slot, sockets), daemon=True)
    _start(worker)
    report(sockets.reports, "pid", sockets.serial, worker.pid)
    return worker


def _run_template(config: WorkerConfig, control: socket.socket, stacks: socket.socket) -> None:
    gc.freeze()  # the trainer's garbage may hold CUDA's objects, which a child cannot free
    shed_signal_handlers()
    forget_thread_pools()
    multiprocessing.current_process().daemon = False  # or it may have no children
    trainer = os.getppid()
    workers: dict[int, Any] = {}
    while os.getppid() == trainer:
        sentinels = [worker.sentinel for worker in workers.values()]
        ready = multiprocessing.connection.wait([control, *sentinels], _TEMPLATE_POLL_SECONDS)
        for serial, worker in list(workers.items()):
            if worker.sentinel in ready:
                worker.join(_TEMPLATE_POLL_SECONDS)
            if worker.exitcode is not None:
                report(control, "code", serial, worker.exitcode)
                workers.pop(serial).close()
        if control not in ready:
            continue
        try:
            request, descriptors, _, _ = socket.recv_fds(control, 64, 1)
        except ConnectionResetError:
            break
        if not request:
            break
        slot, serial = map(int, request.split())
        try:
            if not descriptors:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            with socket.socket(fileno=descriptors[0]) as channel:
                channel.set_inheritable(False)
                sockets = WorkerSockets(serial, channel, control, stacks, True, os.getpid())
                workers[serial] = _fork_worker(config, slot, sockets)
        except OSError as error:
            report(control, "failure", serial, error)
    reap(workers.values(), SECONDS_TO_LEAVE)


@dataclass
class Worker:
    """What is known of one process. The fields after `serial` are named as they are reported."""

    channel: socket.socket | None  # until the runtime has it
    child: Any  # unless it is the template's
    serial: int
    pid: int | None = None
    birth: tuple[int, bytes | None] | None = None  # in its own words, before it takes any work
    kept_recipe: bool | None = None  # whether worker_init_fn did, once that has returned
    failure: Any = None
    code: int | None = None

    def describe_exit(self) -> str:
        if self.code is None:
            return "was lost"
        if self.code >= 0:
            return f"exited with status {self.code}"
        try:
            name = signal.Signals(-self.code).name
        except ValueError:
            name = f"signal {-self.code}"
        return f"was killed by {name}" + (" (out of memory?)" if name == "SIGKILL" else "")

    def make_sure_of_death(self) -> None:
        """The status of an orphan is only assumed."""
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        pid, birth = self.birth or (0, None)
        while birth is not None and birth_of(pid) == birth and time.monotonic() < deadline:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)

    def was_killed_from_outside(self) -> bool:
        outside = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
        return self.code is None or -self.code in outside


class Processes:
    """The worker processes of one iterator."""

    def __init__(self, context: Any) -> None:
        self._context = context or multiprocessing.get_context()
        self.method = self._context.get_start_method()
        self._serials = itertools.count()
        self._control: tuple[socket.socket, ...] = ()  # our end, and theirs
        self._reading = threading.RLock()
        self._stacks: Stacks | None = None
        self._template: Any = None
        self.workers: dict[int, Worker] = {}  # by slot

    def prepare(self, config: WorkerConfig) -> None:
        self._stacks = self._stacks or Stacks()
        for end in self._control:
            end.close()
        self._control = socket_pair()
        if self.method == "fork":
            arguments = (config, self._control[1], self._stacks.theirs)
            template = self._context.Process(target=_run_template, args=arguments, daemon=True)
            _start(template)
            self._template = template

    def start(self, config: WorkerConfig, slot: int) -> Worker:
        self.poll()  # also so that reports never fill the socket
        if self.method == "fork" and self._template is None:
            self.prepare(config)
        assert self._stacks is not None
        ours, theirs = socket_pair()
        worker = self.workers[slot] = Worker(ours, None, next(self._serials))
        with theirs:
            if self._template is not None:
                request = b"%d %d" % (slot, worker.serial)
                socket.send_fds(self._control[0], [request], [theirs.fileno()])
                return worker
            # The kernel would take the end of the thread that spawned it for its parent's death.
            tied = self.method != "spawn"
            sockets = WorkerSockets(
                worker.serial, theirs, self._control[1], self._stacks.theirs, tied
            )
            worker.child = self._start_child((config, slot, sockets))
            worker.pid = worker.child.pid
        return worker

    def _start_child(self, arguments: tuple[Any, ...], tries: int = _TRIES_OF_FORK_SERVER) -> Any:
        child = self._context.Process(target=run_worker, args=arguments, daemon=True)
        try:
            with _deaf_to_ctrl_c() if self.method == "spawn" else contextlib.nullcontext():
                _start(child)
        except (EOFError, ConnectionError) as error:
            if self.method != "forkserver":
                raise
            if tries == 1:
                raise RuntimeError(
                    "multiprocessing's fork server has died while it was starting a DataLoader "
                    "worker; it may be short of memory, or the script may lack a __main__ guard"
                ) from error
            time.sleep(_POLL_SECONDS)  # multiprocessing starts another once this one has gone
            return self._start_child(arguments, tries - 1)
        return child

    def dismiss(self, slot: int) -> None:
        """A worker that the runtime has never had."""
        worker = self.workers.pop(slot)
        if worker.channel is not None:
            worker.channel.close()
        reap([worker.child], SECONDS_TO_LEAVE)

    def _take_reports(self) -> None:
        with self._reading, contextlib.suppress(BlockingIOError):
            while message := self._control[0].recv(LARGEST_REPORT, socket.MSG_DONTWAIT):
                field, serial, detail = pickle.loads(message)
                if field == "warning":
                    _warn_once(detail)
                    continue
                for worker in list(self.workers.values()):
                    if worker.serial == serial:
                        setattr(worker, field, detail)

    def pids(self) -> list[int]:
        """Of the workers that have come to life. Any thread may ask."""
        if self.workers:
            with contextlib.suppress(OSError):  # they are being stopped
                self._take_reports()
        return [worker.birth[0] for worker in list(self.workers.values()) if worker.birth]

    def poll(self, seconds: float = 0) -> None:
        """Takes in what the processes have reported, waiting up to `seconds` for news."""
        if seconds:
            multiprocessing.connection.wait(self._control[:1], seconds)
        for worker in self.workers.values():
            if worker.child is not None:
                worker.code = worker.child.exitcode
        orphaned = self._template is not None and self._template.exitcode is not None
        self._take_reports()
        if orphaned:  # the kernel has killed its children with it
            self._template.close()
            self._template = None
            for worker in self.workers.values():
                worker.code = -signal.SIGKILL if worker.code is None else worker.code

    def _await_end(self, worker: Worker) -> bool:
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        self.poll()
        while worker.code is None and worker.failure is None and time.monotonic() < deadline:
            self.poll(_POLL_SECONDS)
        return worker.code is not None or worker.failure is not None

    def finish(self, slot: int) -> Worker:
        """Makes sure that a worker whose channel has ended can write no more."""
        worker = self.workers[slot]
        if not self._await_end(worker) and worker.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)
            self._await_end(worker)
        if worker.code is None and worker.failure is None and self._template is not None:
            self._template.kill()  # it has stopped answering
            self._await_end(worker)
        worker.make_sure_of_death()
        if worker.channel is not None:
            worker.channel.close()
        return worker

    def stack(self, slot: int) -> str:
        self.poll()
        worker = self.workers.get(slot)
        alive = worker is not None and worker.code is None
        return self._stacks.ask(worker.pid) if self._stacks and worker and alive else ""

    def _children(self) -> list[Any]:
        children = [self._template, *(worker.child for worker in self.workers.values())]
        return [child for child in children if child is not None]

    def _close_channels(self) -> None:
        for worker in self.workers.values():
            if worker.channel is not None:
                worker.channel.close()

    def disown(self) -> None:
        """All that a forked child does, so that the workers still notice the trainer's death."""
        self._close_channels()
        for end in self._control[:1]:
            end.close()
        forget(self._children())

    def hang_up(self) -> None:
        self._close_channels()
        for end in self._control[:1]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        """Waits for the workers, whose channels the runtime has closed, and kills any that stay."""
        self.hang_up()
        reap(self._children(), SECONDS_TO_LEAVE + 2 * _TEMPLATE_POLL_SECONDS)
        for end in self._control:
            end.close()
        if self._stacks is not None:
            self._stacks.close()
        self.workers, self._template = {}, None

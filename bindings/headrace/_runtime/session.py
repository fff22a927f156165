"""A runtime together with its worker processes, which start and end as one."""

import contextlib
import functools
import logging
import multiprocessing.util
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from headrace import _core
from headrace._base import forks, machine, ranks, seeding
from headrace._base.arguments import length
from headrace._base.decision import Decision
from headrace._base.format import format_seconds
from headrace._base.stalls import StallTimer
from headrace._ops import jpeg_index
from headrace._ops.steps import NotNativeError
from headrace._plan import datasets, samplers
from headrace._plan.decide import without_native
from headrace._plan.decisions import Decisions, Engine, Grain, Native, Order
from headrace._plan.options import MOST_AUTO_WORKERS
from headrace._plan.recognise import NativeDataset
from headrace._plan.settings import Settings
from headrace._runtime import hazards
from headrace._runtime.actors import Actors
from headrace._runtime.device import DeviceOutlet
from headrace._runtime.handle import WorkerHandle
from headrace._runtime.pinning import Pinner
from headrace._runtime.processes import Processes, Worker, explain_shortage
from headrace._worker import locator
from headrace._worker.bound import BoundLoop
from headrace._worker.config import TorchsOrder, WorkerConfig
from headrace._worker.errors import ErrorPolicy, as_exception
from headrace._worker.loop import WorkerLoop

_POLL_SECONDS = 0.05
_LARGEST_NUMBER = 2**62
_MOST_WORKERS_DESCRIBED = 3
_TRIES_TO_START = 10
_MOST_FETCHERS = 10  # of which none has lasted a minute
_LARGEST_WINDOW = 2**40

_log = logging.getLogger("headrace")
_working_methods = {"fork"}  # of starting a process, in this program


class Resources:
    """What must be shut down. A finaliser holds this for as long as the iterator lives, so it must
    refer to nothing of the user's: that might refer to the loader, and so keep the iterator."""

    def __init__(self, context: Any, actors: Actors) -> None:
        self.processes, self.actors = Processes(context), actors
        self.salts = seeding.Salts([])
        self.runtime: _core.Runtime | None = None
        self.closed = False
        self.hazards: dict[str, str] = {}
        self.threads = 0  # that make the samples
        self.large_list: hazards.LargeList | None = None
        self._last_state: _core.RuntimeState | None = None
        forks.register(self)

    def state(self) -> _core.RuntimeState | None:
        if self.runtime is not None:
            self._last_state = self.runtime.describe() or self._last_state
        return self._last_state

    def measure_memory(self) -> int:
        if self.closed or self.runtime is None:
            return 0
        return self.runtime.bytes_in_use() + sum(map(machine.process_bytes, self.processes.pids()))

    def look_for_hazards(self) -> None:
        if not self.closed:
            self.hazards.update(hazards.find(self.processes.pids(), self.threads, self.large_list))

    def _hang_up(self) -> None:
        self.look_for_hazards()
        self.closed = True
        self.state()
        if self.runtime is not None:
            self.runtime.close()
        self.processes.hang_up()

    def close(self) -> None:
        # At exit all loaders' workers are told at once, so that their time to leave overlaps.
        for resources in (
            forks.registered(Resources) if multiprocessing.util.is_exiting() else [self]
        ):
            resources._hang_up()
        self.actors.stop()
        self.processes.stop()
        self.salts.close()

    def disown(self) -> None:
        self.closed = True
        if self.runtime is not None:
            self.runtime.disown()
        self.processes.disown()
        self.actors.disown()


def _torchs_order(settings: Settings, decisions: Decisions) -> TorchsOrder:
    return TorchsOrder(
        (torch.distributed.get_rank(), ranks.world_size()) if ranks.is_distributed() else (0, 1),
        settings.drop_last,
        settings.persistent_workers,
        decisions.deepen.value,
        ErrorPolicy(settings) if settings.options.tolerant else None,
    )


def _share_jpeg_index(settings: Settings) -> jpeg_index.JpegIndex | None:
    if settings.options.native is False:
        return None
    return jpeg_index.share(None if settings.is_stream else length(settings.dataset))


class Session:
    def __init__(
        self,
        settings: Settings,
        decisions: Decisions,
        base_seed: int,
        outlet: DeviceOutlet | Pinner | None = None,
        loop: type[WorkerLoop] = WorkerLoop,
        salts: list[int] | None = None,
        began: float | None = None,
    ) -> None:
        if isinstance(outlet, DeviceOutlet):
            workers = decisions.cores or decisions.workers
            cpus = set(machine.this_machine().cpus_near(outlet.node, workers))
            decisions = replace(decisions, cpus=tuple(sorted(os.sched_getaffinity(0) & cpus)))
        self._settings, self._decisions = settings, decisions
        self._supplier = (
            outlet.ring if isinstance(outlet, DeviceOutlet) else outlet.pool if outlet else None
        )
        self._time_sliced = isinstance(outlet, DeviceOutlet) and outlet.time_sliced
        self._failed, self._fetchers = False, 0
        self.resources = Resources(
            settings.multiprocessing_context, Actors(settings.options.remote)
        )
        self._processes = self.resources.processes
        self._is_bound, torchs = decisions.engine.value is Engine.BOUND, None
        if self._is_bound:
            loop, torchs = BoundLoop, _torchs_order(settings, decisions)
        may_own = not (self._is_bound or settings.has_first_seeds) and bool(
            settings.worker_init_fn or decisions.owned_generators
        )
        with self._explaining_shortage():
            self.resources.salts = seeding.Salts(salts if may_own else [])
        most = max(MOST_AUTO_WORKERS, 4 * decisions.cores)
        self._config = WorkerConfig(
            dataset=settings.dataset,
            collate_fn=settings.collation,
            worker_init_fn=settings.worker_init_fn,
            loop=loop,
            workers=most if decisions.cores else decisions.workers,
            remote=decisions.remote,
            base_seed=base_seed,
            batched=settings.batched,
            grain=decisions.grain.value,
            stacked=not decisions.python_collation,
            tolerant=settings.options.tolerant and not self._is_bound,
            native_prefix=decisions.native.value is Native.PROCESSES,
            cpus=decisions.cpus,
            profiled=settings.profiled,
            seeds_version=seeding.FIRST_VERSION if settings.has_first_seeds else seeding.VERSION,
            salts=self.resources.salts,
            may_own_generators=may_own,
            defers_images=decisions.defers_images.value,
            jpeg_index=_share_jpeg_index(settings),
            torchs=torchs,
            trusted_since=began or time.time(),
            keys_are_batches=loop.takes_batches_as_keys and settings.batched,
        )

    @property
    def _runtime(self) -> _core.Runtime | None:
        return self.resources.runtime

    def start(self, history: _core.History, native: NativeDataset | None) -> _core.Runtime:
        with self._explaining_shortage():
            self._processes.prepare(self._config)
        source = self._open_source(native) if native else None
        self.resources.threads = self._decisions.workers if source else 0
        if self._decisions.remote and self.resources.salts.peek() is None:
            self._await_workers(1)  # Ray's actors cannot look into a socket here
        with self._explaining_shortage():
            runtime = self.resources.runtime = self._create_runtime(history, source)
        if self._decisions.fetches_ahead is not None and self._decisions.fetches_ahead.value:
            self._start_fetcher(runtime)
        self.supervise()
        self.resources.large_list = hazards.largest_list(self._settings.dataset)
        self.resources.actors.await_start()
        return runtime

    def _start_fetcher(self, runtime: _core.Runtime) -> None:
        self._fetchers, self._fetcher_started = self._fetchers + 1, time.monotonic()
        channel = self._start_worker(locator.SLOT).channel
        assert channel is not None
        with self._explaining_shortage():
            ours, theirs = socket.socketpair()
            with ours, theirs:
                with contextlib.suppress(ConnectionError):  # the runtime will find it dead
                    socket.send_fds(channel, [b"."], [theirs.fileno()])
                runtime.attach_fetcher(ours.detach())

    def _replace_fetcher(self, runtime: _core.Runtime) -> None:
        ending = self._finish(locator.SLOT).describe_exit()
        if time.monotonic() > self._fetcher_started + 60:
            self._fetchers = 0
        if self._fetchers == _MOST_FETCHERS:
            self._failed = True
            raise RuntimeError(f"the DataLoader's fetcher has ended {self._fetchers} times")
        _log.warning("The DataLoader's fetcher %s; another takes its place.", ending)
        self._start_fetcher(runtime)

    @contextlib.contextmanager
    def _explaining_shortage(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failed = True
            raise explain_shortage(error, self._decisions.workers) from None

    def _create_runtime(self, history: _core.History, source: _core.Source | None) -> _core.Runtime:
        settings, decisions = self._settings, self._decisions
        order, max_delay = decisions.order.value, decisions.max_delay
        if self._is_bound:
            order, max_delay = (
                (Order.BATCHES, _LARGEST_NUMBER) if decisions.overtakes else (Order.STRICT, 0)
            )
        return _core.Runtime(
            history=history,
            source=source,
            order=_core.Order[order.name],
            workers=self._config.workers,
            remote=decisions.remote,
            cores=decisions.cores,
            max_delay=min(max_delay, _LARGEST_NUMBER),
            memory_budget=min(settings.options.memory_budget or 0, _LARGEST_NUMBER),
            window=min(
                decisions.window // (decisions.workers if decisions.cores else 1), _LARGEST_WINDOW
            ),
            deepen=decisions.deepen.value,
            rank=samplers.data_parallel_rank(settings),
            collate=decisions.python_collation,
            collation=decisions.collation,
            whole_batches=decisions.grain.value is not Grain.SAMPLES,
            # It would have to run worker_init_fn a second time for one of the ids.
            spare=settings.worker_init_fn is None and not self._is_bound,
            tolerant=self._config.tolerant,
            supplier=self._supplier,
            time_sliced=self._time_sliced,
            cpus=decisions.cpus,
            bound=self._is_bound,
            seeding=samplers.seeding(settings),
            native_salt=salts[seeding.TORCH] if (salts := self.resources.salts.peek()) else 0,
        )

    def _open_source(self, native: NativeDataset) -> _core.Source | None:
        try:
            if self._config.worker_init_fn is not None and not self._workers_keep_recipe():
                raise NotNativeError("worker_init_fn changes the dataset")
            self._try_start_method()
            return native.open()
        except NotNativeError as error:
            self._decisions = without_native(self._decisions, self._settings, str(error))
            return None

    def _workers_keep_recipe(self) -> bool:
        """C reads the trainer's copy of the dataset, so the workers' copies must stay the same."""
        self._await_workers(self._decisions.workers)
        return all(worker.kept_recipe for worker in self._processes.workers.values())

    def _try_start_method(self) -> None:
        """A script without a __main__ guard must fail now, not when C first meets an odd file."""
        if self._processes.method not in _working_methods:
            self._await_workers(1)
            self._processes.dismiss(0)

    def _await_workers(self, count: int) -> None:
        """Until the first ones have run worker_init_fn."""
        started = self._processes.workers
        workers = [started.get(slot) or self._start_worker(slot) for slot in range(count)]
        timer = StallTimer(self._settings.timeout)
        for slot, worker in enumerate(workers):
            tries = 1
            while worker.kept_recipe is None:
                self._processes.poll(_POLL_SECONDS)
                if worker.code is not None or worker.failure is not None:
                    self._finish(slot)
                    if tries == _TRIES_TO_START or not worker.was_killed_from_outside():
                        raise RuntimeError(f"{self._describe_loss(slot, worker)} while starting")
                    worker, tries = self._start_worker(slot), tries + 1
                timer.check(functools.partial(self._describe_start, slot))
        _working_methods.add(self._processes.method)

    def _describe_start(self, slot: int) -> str:
        return f"worker_init_fn has not returned{self._processes.stack(slot)}"

    def _pool(self, slot: int) -> Processes | Actors:
        return self._processes if slot <= self._config.workers else self.resources.actors

    def _start_worker(self, slot: int) -> Worker:
        with self._explaining_shortage():
            return self._pool(slot).start(self._config, slot)

    def has_failed(self) -> bool:
        return self._failed or (self._runtime is not None and self._runtime.has_failed())

    def supervise(self) -> None:
        """Reaps the workers that have died, and starts those that the runtime asks for."""
        runtime = self._runtime
        assert runtime is not None
        while not runtime.has_failed():
            needs = runtime.needs()
            if needs.lost_slot is not None:
                self._reap(runtime, needs.lost_slot)
            elif needs.has_lost_fetcher:
                self._replace_fetcher(runtime)
            elif (vacant := needs.vacant_slot) is not None:
                worker = self._pool(vacant).workers.get(vacant)
                if worker is None or worker.channel is None or worker.channel.fileno() < 0:
                    worker = self._start_worker(vacant)
                channel, worker.channel = worker.channel, None
                assert channel is not None
                with self._explaining_shortage():
                    runtime.attach(vacant, channel.detach())
            else:
                return

    def _finish(self, slot: int) -> Worker:
        """Raises the reason if the worker could not start, or could not go on."""
        worker = self._pool(slot).finish(slot)
        if worker.failure is None:
            return worker
        self._failed = True
        if isinstance(worker.failure, OSError):
            raise explain_shortage(worker.failure, self._decisions.workers)
        if isinstance(worker.failure, MemoryError):
            raise worker.failure
        raise as_exception(worker.failure, ())

    def _reap(self, runtime: _core.Runtime, slot: int) -> None:
        worker = self._finish(slot)
        cause = self._describe_loss(slot, worker)
        if self._is_bound:  # its generators, and its place in a stream, are lost with it
            self._failed = True
            raise RuntimeError(f"{cause}; in torch's order no other can take its place")
        runtime.reap(
            slot, cause.encode(errors="backslashreplace"), worker.was_killed_from_outside()
        )
        if not runtime.has_failed():
            _log.warning("%s; another takes its place.", cause)

    def check_processes(self) -> None:
        """Finds a dead worker whose socket lives on in a child of its own."""
        assert self._runtime is not None
        self._processes.poll()
        for slot, worker in self._processes.workers.items():
            if worker.code is not None and slot != locator.SLOT:
                self._runtime.declare_dead(slot)

    def decisions(self) -> Decisions:
        state = self.resources.state()
        return self._decisions.as_running(state) if state else self._decisions

    def keep_window(self, why: str) -> None:
        self._decisions = replace(self._decisions, deepen=Decision(False, why))

    def handles(self) -> list[WorkerHandle]:
        own = sorted(self._processes.workers.items())
        return [
            WorkerHandle(self._processes, one)
            for slot, one in own
            if 0 <= slot < self._config.workers
        ]

    def _describe(self, activity: _core.Activity) -> str:
        if activity.keys is None:
            return "starting"
        if self._settings.is_stream:
            return "reading the stream"
        if activity.collating and not (self._is_bound and len(activity.keys) == 1):
            return f"making the batch of the keys {activity.keys!r:.500}"
        return f"loading {datasets.name_sample(self._config.dataset, activity.keys[0])}"

    def _activities(self) -> list[_core.Activity]:
        return self._runtime.activity() if self._runtime else []

    def _describe_loss(self, slot: int, worker: Worker) -> str:
        own = [one for one in self._activities() if one.slot == slot and one.keys is not None]
        doing = "".join(f" while {self._describe(activity)}" for activity in own)
        return f"DataLoader worker process {slot} {worker.describe_exit()}{doing}"

    def describe_work(self) -> str:
        """What the longest-running workers are doing, and where."""
        texts = []
        for one in sorted(self._activities(), key=lambda one: -one.seconds)[
            :_MOST_WORKERS_DESCRIBED
        ]:
            span = "" if one.keys is None else f" for {format_seconds(one.seconds)}"
            stack = self._pool(one.slot).stack(one.slot)
            texts.append(f"a worker has been {self._describe(one)}{span}{stack}")
        if not texts and self._fetchers:
            return "no worker has work, perhaps because remote storage does not answer"
        return "\n".join(texts) or "no worker has begun its work; one may be stopped"

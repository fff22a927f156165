"""A runtime together with its worker processes, which start and end as one."""

from __future__ import annotations

import contextlib
import functools
import logging
import multiprocessing.util
import os
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from headrace import _core, _inspect, _machine
from headrace._device import Feeder
from headrace._failures import as_exception
from headrace._format import format_seconds
from headrace._native.collation import ChannelsLast
from headrace._native.recognise import NativeJob
from headrace._native.steps import NotNativeError
from headrace._pinning import Pinner
from headrace._plan import RUNTIME_ORDERS, Plan, RuntimeState, as_running, without_native
from headrace._processes import Processes, Worker, explain_shortage
from headrace._profiler import at_exit
from headrace._remote import Actors
from headrace._watch import Watch
from headrace._worker import Assignment, Servant

if TYPE_CHECKING:
    from headrace._loader import DataLoader

_POLL_SECONDS = 0.05
_LARGEST_NUMBER = 2**62
_MOST_WORKERS_DESCRIBED = 3
_TRIES_TO_START = 10
_LARGEST_WINDOW = 2**40
_MOST_AUTO_WORKERS = 64  # or four for each core

_log = logging.getLogger("headrace")


class Resources:
    """What must be shut down. A finaliser holds this for as long as the iterator lives, so it must
    refer to nothing of the user's: that might refer to the loader, and so keep the iterator."""

    def __init__(self, context: Any, actors: Actors) -> None:
        self.processes, self.actors = Processes(context), actors
        self.runtime: _core.Runtime | None = None
        self.closed = False
        self._last_state: RuntimeState | None = None
        _live.add(self)

    def state(self) -> RuntimeState | None:
        if self.runtime is not None:
            self._last_state = self.runtime.describe() or self._last_state
        return self._last_state

    def measure_memory(self) -> int:
        state = None if self.closed else self.state()
        if state is None:
            return 0
        return state[7] + sum(map(_machine.process_bytes, self.processes.pids()))

    def _hang_up(self) -> None:
        self.closed = True
        self.state()
        if self.runtime is not None:
            self.runtime.close()
        self.processes.hang_up()

    def close(self) -> None:
        # At exit all loaders' workers are told at once, so that their time to leave overlaps.
        for resources in list(_live) if multiprocessing.util.is_exiting() else [self]:
            resources._hang_up()
        self.actors.stop()
        self.processes.stop()

    def disown(self) -> None:
        self.closed = True
        if self.runtime is not None:
            self.runtime.disown()
        self.processes.disown()
        self.actors.disown()


_live: weakref.WeakSet[Resources] = weakref.WeakSet()


def _disown_all() -> None:
    for resources in list(_live):
        resources.disown()
    _live.clear()


os.register_at_fork(after_in_child=_disown_all)


class Session:
    def __init__(
        self,
        loader: DataLoader[Any],
        plan: Plan,
        base_seed: int,
        feeder: Feeder | None,
        pinner: Pinner | None,
        servant: type[Servant] = Servant,
    ) -> None:
        self._dataset = loader.dataset
        if feeder is not None:
            cpus = _machine.this_machine().cpus_near(feeder.node, plan._cores or plan.workers)
            plan = replace(plan, _cpus=tuple(sorted(os.sched_getaffinity(0) & set(cpus))))
        self._plan = plan
        self._supplier = feeder.ring if feeder else pinner.stock if pinner else None
        self._time_sliced = feeder is not None and feeder.time_sliced
        self._failed = False
        self.resources = Resources(loader.multiprocessing_context, Actors(loader.remote))
        self._processes = self.resources.processes
        batched = loader.batch_sampler is not None
        self._assignment = Assignment(
            dataset=loader.dataset,
            collate_fn=ChannelsLast(loader.collate_fn)
            if loader.channels_last
            else loader.collate_fn,
            worker_init_fn=loader.worker_init_fn,
            servant=servant,
            remote=plan._remote,
            workers=max(_MOST_AUTO_WORKERS, 4 * plan._cores) if plan._cores else plan.workers,
            base_seed=base_seed,
            batched=batched,
            fetch_batches=batched and _inspect.fetches_batches(loader.dataset),
            gather_rows=_inspect.gathers_rows(loader),
            stacked=not plan._python_collation,
            tolerant=loader.on_error != "raise",
            native_prefix=bool(plan._process_reason),
            cpus=plan._cpus,
            profiled=loader._profiled,
        )

    @property
    def _runtime(self) -> _core.Runtime | None:
        return self.resources.runtime

    def start(self, loader: DataLoader[Any], job: NativeJob | None) -> _core.Runtime:
        with self._explaining_shortage():
            self._processes.prepare(self._assignment)
        source = self._open_source(loader, job) if job else None
        with self._explaining_shortage():
            runtime = self.resources.runtime = self._create_runtime(loader, source)
        at_exit.note(loader._measurements(), self._plan, self._dataset)
        self.tend()
        self.resources.actors.await_start()
        return runtime

    @contextlib.contextmanager
    def _explaining_shortage(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failed = True
            raise explain_shortage(error, self._plan.workers) from None

    def _create_runtime(
        self, loader: DataLoader[Any], source: _core.Source | None
    ) -> _core.Runtime:
        plan = self._plan
        return _core.Runtime(
            history=loader._measurements(),
            source=source,
            order=RUNTIME_ORDERS.index(plan.order),
            workers=self._assignment.workers,
            remote=plan._remote,
            cores=plan._cores,
            max_delay=min(plan.max_delay, _LARGEST_NUMBER),
            memory_budget=min(loader.memory_budget or 0, _LARGEST_NUMBER),
            window=min(plan._window // (plan.workers if plan._cores else 1), _LARGEST_WINDOW),
            deepen=plan._deepen,
            rank=_inspect.data_parallel_rank(loader),
            collate=plan._python_collation,
            collation=plan._collation,
            whole_batches=bool(plan._whole_reason),
            # It would have to run worker_init_fn a second time for one of the ids.
            spare=loader.worker_init_fn is None,
            tolerant=self._assignment.tolerant,
            supplier=self._supplier,
            time_sliced=self._time_sliced,
            cpus=plan._cpus,
        )

    def _open_source(self, loader: DataLoader[Any], job: NativeJob) -> _core.Source | None:
        try:
            if loader.worker_init_fn is not None and not self._workers_keep_recipe(loader.timeout):
                raise NotNativeError("worker_init_fn changes the dataset")
            return job.open()
        except NotNativeError as error:
            self._plan = without_native(self._plan, loader, str(error))
            return None

    def _workers_keep_recipe(self, timeout: float) -> bool:
        """C reads the trainer's copy of the dataset, so the workers' copies must stay the same."""
        workers = [self._start_worker(slot) for slot in range(self._plan.workers)]
        watch = Watch(timeout)
        for slot, worker in enumerate(workers):
            tries = 1
            while worker.kept_recipe is None:
                self._processes.poll(_POLL_SECONDS)
                if worker.code is not None or worker.failure is not None:
                    self._finish(slot)
                    if tries == _TRIES_TO_START or not worker.was_killed_from_outside():
                        raise RuntimeError(f"{self._describe_loss(slot, worker)} while starting")
                    worker, tries = self._start_worker(slot), tries + 1
                watch.check(functools.partial(self._describe_start, slot))
        return all(worker.kept_recipe for worker in self._processes.workers.values())

    def _describe_start(self, slot: int) -> str:
        return f"worker_init_fn has not returned{self._processes.stack(slot)}"

    def _pool(self, slot: int) -> Processes | Actors:
        return self._processes if slot <= self._assignment.workers else self.resources.actors

    def _start_worker(self, slot: int) -> Worker:
        with self._explaining_shortage():
            return self._pool(slot).start(self._assignment, slot)

    def has_failed(self) -> bool:
        return self._failed or (self._runtime is not None and self._runtime.has_failed())

    def tend(self) -> None:
        """Buries the workers that have died, and starts those that the runtime asks for."""
        runtime = self._runtime
        assert runtime is not None
        while not runtime.has_failed():
            _, lost, vacant, _, _ = runtime.needs()
            if lost is not None:
                self._bury(runtime, lost)
            elif vacant is not None:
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
            raise explain_shortage(worker.failure, self._plan.workers)
        if isinstance(worker.failure, MemoryError):
            raise worker.failure
        raise as_exception(worker.failure, ())

    def _bury(self, runtime: _core.Runtime, slot: int) -> None:
        worker = self._finish(slot)
        cause = self._describe_loss(slot, worker)
        runtime.bury(
            slot, cause.encode(errors="backslashreplace"), worker.was_killed_from_outside()
        )
        if not runtime.has_failed():
            _log.warning("%s; another takes its place.", cause)

    def check_processes(self) -> None:
        """Finds a dead worker whose socket lives on in a child of its own."""
        assert self._runtime is not None
        self._processes.poll()
        for slot, worker in self._processes.workers.items():
            if worker.code is not None:
                self._runtime.declare_dead(slot)

    def plan(self) -> Plan:
        state = self.resources.state()
        return as_running(self._plan, state) if state else self._plan

    def _describe_job(self, keys: tuple[Any, ...] | list[Any]) -> str:
        if isinstance(keys, list):
            return f"making the batch of the keys {keys!r:.500}"
        return f"loading {_inspect.name_sample(self._dataset, keys[0])}"

    def _jobs(self) -> list[tuple[int, float, tuple[Any] | list[Any] | None]]:
        return self._runtime.activity() if self._runtime else []

    def _describe_loss(self, slot: int, worker: Worker) -> str:
        jobs = [keys for place, _, keys in self._jobs() if place == slot and keys is not None]
        doing = "".join(f" while {self._describe_job(keys)}" for keys in jobs)
        return f"DataLoader worker process {slot} {worker.describe_exit()}{doing}"

    def describe_work(self) -> str:
        """What the longest-running workers are doing, and where."""
        texts = []
        for slot, seconds, keys in sorted(self._jobs(), key=lambda job: -job[1])[
            :_MOST_WORKERS_DESCRIBED
        ]:
            doing = (
                "starting"
                if keys is None
                else f"{self._describe_job(keys)} for {format_seconds(seconds)}"
            )
            texts.append(f"a worker has been {doing}{self._pool(slot).stack(slot)}")
        return "\n".join(texts) or "no worker has begun its job; one may be stopped"

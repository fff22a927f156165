"""A runtime together with its worker processes, which start and end as one."""

from __future__ import annotations

import os
import time
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

from headrace import _core, _inspect
from headrace._format import format_seconds
from headrace._plan import RUNTIME_ORDERS, Plan, as_running, without_native
from headrace._processes import Processes, describe_exit
from headrace._recognise import ImageJob, NotNativeError
from headrace._watch import Watch
from headrace._worker import Assignment

if TYPE_CHECKING:
    from headrace._loader import DataLoader

_SECONDS_FOR_EXIT_STATUS = 1.0
_POLL_SECONDS = 0.05
_LARGEST_NUMBER = 2**62

_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Session:
    def __init__(self, loader: DataLoader[Any], plan: Plan, base_seed: int) -> None:
        self._dataset = loader.dataset
        self._plan = plan
        self._base_seed = base_seed
        self._runtime: _core.Runtime | None = None
        self.closed = False
        batched = loader.batch_sampler is not None
        assignment = Assignment(
            dataset=loader.dataset,
            collate_fn=loader.collate_fn,
            worker_init_fn=loader.worker_init_fn,
            workers=plan.workers,
            base_seed=base_seed,
            batched=batched,
            fetch_batches=batched and _inspect.fetches_batches(loader.dataset),
            stacked=not plan._python_collation,
        )
        self._processes = Processes(assignment, loader.multiprocessing_context)
        _sessions.add(self)

    def start(self, loader: DataLoader[Any], job: ImageJob | None) -> _core.Runtime:
        self._processes.prepare()
        source = self._open_source(loader, job) if job else None
        plan = self._plan
        self._runtime = _core.Runtime(
            history=loader._measurements(),
            source=source,
            order=RUNTIME_ORDERS.index(plan.order),
            workers=plan.workers,
            max_delay=min(plan.max_delay, _LARGEST_NUMBER),
            memory_budget=min(loader.memory_budget or 0, _LARGEST_NUMBER),
            window=min(plan._window, _LARGEST_NUMBER),
            deepen=plan._deepen,
            seed=self._base_seed,
            rank=_inspect.data_parallel_rank(_inspect.key_sampler(loader)),
            collate=plan._python_collation,
            whole_batches=bool(plan._whole_reason),
        )
        self.have_processes(self._runtime.needs()[1])
        return self._runtime

    def _open_source(self, loader: DataLoader[Any], job: ImageJob) -> _core.ImageSource | None:
        try:
            if loader.worker_init_fn is not None and not self._workers_keep_recipe(loader.timeout):
                raise NotNativeError("worker_init_fn changes the dataset")
            return job.open()
        except NotNativeError as error:
            self._plan = without_native(self._plan, loader, str(error))
            return None

    def _workers_keep_recipe(self, timeout: float) -> bool:
        """C reads the trainer's copy of the dataset, so the workers' copies must stay the same."""
        processes = self._processes
        while processes.count < self._plan.workers:
            processes.start_one()
        watch = Watch(timeout)
        while len(processes.ready) < processes.count:
            processes.poll(_POLL_SECONDS)
            for slot in (*processes.failures, *processes.exits):
                self.raise_loss(slot)
            watch.check(lambda: "worker_init_fn has not returned")
        return all(processes.ready.values())

    def have_processes(self, count: int) -> None:
        assert self._runtime is not None
        processes = self._processes
        while processes.channels or processes.count < count:
            if not processes.channels:
                processes.start_one()
            self._runtime.attach(processes.channels.pop(0).detach())

    def check_processes(self) -> None:
        """Finds a dead worker whose socket lives on in a child of its own."""
        assert self._runtime is not None
        self._processes.poll()
        for slot in self._processes.exits:
            self._runtime.declare_dead(slot)

    def plan(self) -> Plan:
        return as_running(self._plan, self._runtime) if self._runtime else self._plan

    def _describe_job(self, keys: tuple[Any, ...]) -> str:
        return f"loading {_inspect.name_sample(self._dataset, keys[0])}" if keys else "making a batch"

    def describe_work(self) -> str:
        """What the longest-running workers are doing."""
        jobs = sorted(self._runtime.activity() if self._runtime else [], key=lambda job: -job[1])
        texts = [
            f"a worker has been {self._describe_job(keys)} for {format_seconds(seconds)}"
            for _, seconds, keys in jobs[:3]
        ]
        return "; ".join(texts) or "the workers have not finished starting"

    def raise_loss(self, slot: int) -> NoReturn:
        processes = self._processes
        deadline = time.monotonic() + _SECONDS_FOR_EXIT_STATUS
        processes.poll()
        while slot not in {*processes.exits, *processes.failures} and time.monotonic() < deadline:
            processes.poll(_POLL_SECONDS)
        if slot in processes.failures:
            processes.failures[slot].reraise()
        jobs = self._runtime.activity() if self._runtime else []
        doing = "".join(f" while {self._describe_job(job[2])}" for job in jobs if job[0] == slot)
        ending = describe_exit(processes.exits.get(slot))
        raise RuntimeError(f"DataLoader worker process {slot} {ending}{doing}") from None

    def close(self) -> None:
        if self.closed:
            return
        self._plan = self.plan()
        self.closed = True
        if self._runtime is not None:
            self._runtime.close()
        self._processes.stop()

    def _disown(self) -> None:
        self.closed = True
        if self._runtime is not None:
            self._runtime.disown()
        self._processes.close_sockets()


def _disown_all() -> None:
    for session in list(_sessions):
        session._disown()


os.register_at_fork(after_in_child=_disown_all)

"""A runtime together with its worker processes, which start and end as one."""

from __future__ import annotations

import os
import time
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

from headrace import _core, _inspect, _stats
from headrace._format import format_seconds
from headrace._plan import RUNTIME_ORDERS, Plan, RuntimeState, as_running, without_native
from headrace._processes import Processes, describe_exit
from headrace._recognise import ImageJob, NotNativeError
from headrace._watch import Watch
from headrace._worker import Assignment

if TYPE_CHECKING:
    from headrace._loader import DataLoader

_SECONDS_FOR_EXIT_STATUS = 1.0
_POLL_SECONDS = 0.05
_LARGEST_NUMBER = 2**62


class Resources:
    """What must be shut down. A finaliser holds this for as long as the iterator lives, so it must
    refer to nothing of the user's: that might refer to the loader, and so keep the iterator."""

    def __init__(self, context: Any) -> None:
        self.processes = Processes(context)
        self.runtime: _core.Runtime | None = None
        self.closed = False
        self._last_state: RuntimeState | None = None
        _live.add(self)

    def state(self) -> RuntimeState | None:
        if self.runtime is not None:
            self._last_state = self.runtime.describe() or self._last_state
        return self._last_state

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.state()
        if self.runtime is not None:
            self.runtime.close()
        self.processes.stop()

    def disown(self) -> None:
        self.closed = True
        if self.runtime is not None:
            self.runtime.disown()
        self.processes.close_sockets()


_live: weakref.WeakSet[Resources] = weakref.WeakSet()


def _disown_all() -> None:
    for resources in list(_live):
        resources.disown()


os.register_at_fork(after_in_child=_disown_all)


class Session:
    def __init__(self, loader: DataLoader[Any], plan: Plan, base_seed: int) -> None:
        self._dataset = loader.dataset
        self._plan = plan
        self.resources = Resources(loader.multiprocessing_context)
        self._processes = self.resources.processes
        batched = loader.batch_sampler is not None
        self._assignment = Assignment(
            dataset=loader.dataset,
            collate_fn=loader.collate_fn,
            worker_init_fn=loader.worker_init_fn,
            workers=plan.workers,
            base_seed=base_seed,
            batched=batched,
            fetch_batches=batched and _inspect.fetches_batches(loader.dataset),
            gather_rows=_inspect.gathers_rows(loader),
            stacked=not plan._python_collation,
        )

    @property
    def _runtime(self) -> _core.Runtime | None:
        return self.resources.runtime

    def start(self, loader: DataLoader[Any], job: ImageJob | None) -> _core.Runtime:
        self._processes.prepare(self._assignment)
        source = self._open_source(loader, job) if job else None
        plan = self._plan
        runtime = self.resources.runtime = _core.Runtime(
            history=loader._measurements(),
            source=source,
            order=RUNTIME_ORDERS.index(plan.order),
            workers=plan.workers,
            max_delay=min(plan.max_delay, _LARGEST_NUMBER),
            memory_budget=min(loader.memory_budget or 0, _LARGEST_NUMBER),
            window=min(plan._window, _LARGEST_NUMBER),
            deepen=plan._deepen,
            rank=_inspect.data_parallel_rank(loader),
            collate=plan._python_collation,
            whole_batches=bool(plan._whole_reason),
            # It would have to run worker_init_fn a second time for one of the ids.
            spare=loader.worker_init_fn is None,
        )
        _stats.note_for_exit(loader._measurements(), plan, self._dataset)
        self.have_processes(runtime.needs()[1])
        return runtime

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
            processes.start_one(self._assignment)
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
                processes.start_one(self._assignment)
            self._runtime.attach(processes.channels.pop(0).detach())

    def check_processes(self) -> None:
        """Finds a dead worker whose socket lives on in a child of its own."""
        assert self._runtime is not None
        self._processes.poll()
        for slot in self._processes.exits:
            self._runtime.declare_dead(slot)

    def plan(self) -> Plan:
        state = self.resources.state()
        return as_running(self._plan, state) if state else self._plan

    def _describe_job(self, keys: tuple[Any, ...]) -> str:
        return (
            f"loading {_inspect.name_sample(self._dataset, keys[0])}" if keys else "making a batch"
        )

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

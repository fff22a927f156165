"""What runs in torch's own workers, so that they can be resumed, obey on_error, and end with the
trainer."""

import multiprocessing
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from headrace import _core
from headrace._base import generators
from headrace._compat import iterators, processes
from headrace._compat.loader import pin_memory
from headrace._worker import stacks
from headrace._worker.errors import ErrorPolicy, PendingFailure, TolerantFetcher
from headrace._worker.makers import StreamedMaker, has_own_state
from headrace._worker.process import leave_ctrl_c_to_the_trainer
from headrace._worker.shared_batches import Packed, collate_into_anonymous_memory


class Request(NamedTuple):
    """It takes the place of the sampler's index."""

    number: int | None  # None for a stream
    repeated: bool  # delivered before the resume; made again only for its effect on the worker
    original: Any


@dataclass
class Reply:
    """A worker's result, with what the trainer must know to resume after it."""

    worker: int
    number: int | None
    repeated: bool
    batch: Any = None
    state: dict[str, Any] | None = None
    failures: list[PendingFailure | None] | None = None

    def pin_memory(self) -> "Reply":
        self.batch = pin_memory(self.batch)
        return self


@dataclass
class _Fetcher:
    """Stands in for torch's fetcher."""

    fetcher: Any
    worker: int
    tells_state: bool
    repeat: int = 0
    idle: int = 0

    def _make(self, index: Any, reply: Reply) -> None:
        doing = "loading"
        try:
            batch = self.fetcher.fetch(index)
            if isinstance(self.fetcher, TolerantFetcher):
                batch, reply.failures = batch
            doing = "pickling"
            reply.batch = None if reply.repeated else Packed(batch)
        except Exception as error:
            if isinstance(error, StopIteration) and reply.number is None:
                raise
            what = "a batch" if reply.number is None else f"the keys {index!r}"
            reply.batch = processes.wrap_exception(
                f"in DataLoader worker process {self.worker} while {doing} {what}"
            )

    def fetch(self, request: Request) -> Reply:
        if self.idle:
            self.idle -= 1
            return Reply(self.worker, request.number, True)
        reply = Reply(self.worker, request.number, request.repeated or self.repeat > 0)
        self.repeat -= 1
        self._make(request.original, reply)
        if self.tells_state:
            own = self.fetcher.save() if isinstance(self.fetcher, StreamedMaker) else {}
            reply.state = {"globals": generators.save_globals(), **own}
        return reply


@dataclass
class WorkerSetup:
    """A worker_init_fn that runs the user's, and then puts _Fetcher in place."""

    user_function: Callable[[int], None] | None
    persistent: bool
    saved: dict[str, Any]  # the epoch of a loaded state, for the first epoch
    policy: ErrorPolicy | None
    stacks: socket.socket

    def __call__(self, worker: int) -> None:
        trainer: Any = multiprocessing.parent_process()
        _core.become_worker(trainer.sentinel, False, False)
        stacks.answer_on(self.stacks)
        collate_into_anonymous_memory()
        processes.forget_thread_pools()
        leave_ctrl_c_to_the_trainer()
        self._worker = worker
        if self.user_function is not None:
            self.user_function(worker)
        iterators.wrap_fetchers(self._open_fetcher)

    def _open_fetcher(
        self, dataset: Any, collate_fn: Any, batched: bool, open_torchs: Callable[[], Any]
    ) -> _Fetcher:
        epoch, worker, self.saved = self.saved, self._worker, {}
        saved = epoch["workers"][worker] if "workers" in epoch else {}
        goes_on, own_state = bool(saved) and not epoch["finished"], has_own_state(dataset)

        def open_fetcher() -> Any:
            if "globals" in saved:
                generators.import_globals(saved["globals"])
            return open_torchs()

        if isinstance(dataset, torch.utils.data.IterableDataset):
            stream = StreamedMaker.restore(dataset, saved if goes_on else {}, open_fetcher)
            # Workers take turns from 0, and some have had theirs in the current round.
            idle = int(goes_on and own_state and worker < epoch["next_worker"])
            repeat = saved["batches"] if goes_on and not own_state else 0
            return _Fetcher(stream, worker, self.persistent or own_state, repeat, idle)
        fetcher = open_fetcher()
        if self.policy is not None:
            where, seed = f"in DataLoader worker process {worker}", torch.initial_seed()
            fetcher = TolerantFetcher(dataset, collate_fn, batched, self.policy, seed, where)
        return _Fetcher(fetcher, worker, self.persistent)

"""The iterator: it draws keys for the runtime and hands its batches to the user."""

from __future__ import annotations

import logging
import multiprocessing.util
import threading
from typing import TYPE_CHECKING, Any

from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from headrace import _core
from headrace._plan import Plan, make_plan
from headrace._recognise import ImageJob
from headrace._session import Session
from headrace._watch import Watch

if TYPE_CHECKING:
    from headrace._loader import DataLoader

# How often a waiting trainer lets Python handle signals.
_POLL_SECONDS = 0.1

_log = logging.getLogger("headrace")


class Observations:
    """What an iterator tells its loader, without either keeping the other alive."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.last_keys: list[Any] | None = None
        self.announced_move = False


class Iterator(_BaseDataLoaderIter):
    """Draws the base seed and the sampler's iterators exactly when torch's iterator does."""

    def __init__(self, loader: DataLoader[Any], plan: Plan, job: ImageJob | None) -> None:
        super().__init__(loader)
        self._observations = loader._observations
        self._announce = loader.order == "auto"
        self._lock = threading.RLock()
        self._start(loader, plan, job)
        self._reset(loader, first_iter=True)

    def _start(self, loader: DataLoader[Any], plan: Plan, job: ImageJob | None) -> None:
        self._session = self._observations.session = Session(loader, plan, int(self._base_seed))
        # This kind of finaliser also runs before multiprocessing ends its children at exit, and
        # does not run in a forked child.
        self._shut_down = multiprocessing.util.Finalize(
            self, self._session.resources.close, exitpriority=10
        )
        try:
            self._runtime = self._session.start(loader, job)
        except BaseException:
            self._shut_down()
            raise

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        with self._lock:
            if self._session.resources.closed:
                # The last epoch lost a worker. A new runtime counts its epochs from the start,
                # so it needs another seed.
                self._base_seed += self._num_workers
                self._start(loader, *make_plan(loader))
            super()._reset(loader, first_iter)
            self._runtime.begin_epoch()
            self._ended = False
            self._fatal: str | None = None
            self._sampler_error: Exception | None = None
            self._taken: tuple[Any, bool, list[Any]] | None = None
            self._drawn = 0
            self._supply()
            if not self._drawn:
                self._raise_sampler_error()

    def _supply(self) -> None:
        """Gives the runtime the keys and the processes that it asks for."""
        batches, processes, moved = self._runtime.needs()
        try:
            for _ in range(batches):
                keys = next(self._sampler_iter)
                self._runtime.submit(keys if self._auto_collation else (keys,))
                self._drawn += 1
        except Exception as error:
            # The sampler is read ahead, so its error waits until the batches before it are out.
            self._sampler_error = None if isinstance(error, StopIteration) else error
            self._runtime.end_of_keys()
        self._session.have_processes(processes)
        if moved and self._announce and not self._observations.announced_move:
            self._observations.announced_move = True
            _log.warning(
                "Headrace delivered ready samples ahead of a slow one. Each sample still comes "
                "once an epoch; pass in_order=True to keep the sampler's order."
            )

    def _raise_sampler_error(self) -> None:
        error, self._sampler_error = self._sampler_error, None
        if error is not None:
            raise error

    def _take(self) -> tuple[Any, bool, list[Any]] | None:
        """The next batch, or None at the end."""
        watch = Watch(self._timeout)
        poll = min(self._timeout or _POLL_SECONDS, _POLL_SECONDS)
        try:
            while (taken := self._runtime.take(poll)) is None:
                self._supply()
                self._session.check_processes()
                watch.check(self._session.describe_work)
        except _core.WorkerLostError as lost:
            try:
                self._session.raise_loss(lost.args[1])
            except Exception as error:
                self._fatal = f"this epoch cannot go on: {error}"
                self._shut_down()
                raise
        return taken or None

    def _next_data(self) -> Any:
        with self._lock:
            if self._fatal is not None:
                raise RuntimeError(self._fatal)
            # Kept on the iterator, so that a Ctrl-C in the sampler does not lose the batch.
            if self._taken is None and not self._ended:
                self._taken = self._take()
            if self._taken is None:
                self._ended = True
                if not self._persistent_workers:
                    self._shut_down()
                self._raise_sampler_error()
                raise StopIteration
            self._supply()
            (batch, failed, keys), self._taken = self._taken, None
            self._observations.last_keys = keys
        if failed:
            batch.reraise()
        return pin_memory(batch) if self._pin_memory else batch

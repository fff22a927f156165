"""What the iterators on the runtime share: they supply it, and hand its batches to the user."""

import contextlib
import multiprocessing.util
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from headrace._base import forks, signals
from headrace._base.stalls import StallTimer
from headrace._compat.iterators import DELIVERED, WorkersBase, is_profiling
from headrace._core import Cause, Delivery, Needs, Status
from headrace._epoch.cursor import Held
from headrace._epoch.resumable import IN_FORKED_CHILD, Resumable
from headrace._epoch.state import LoaderState
from headrace._plan.decide import decide
from headrace._plan.decisions import Decisions
from headrace._plan.recognise import NativeDataset
from headrace._plan.settings import Settings
from headrace._runtime.cost_file import CostFile
from headrace._runtime.pinning import Pinner
from headrace._runtime.session import Session

# How often a waiting trainer lets Python handle signals.
_POLL_SECONDS = 0.1

_Result = TypeVar("_Result")


class RuntimeIterator(Resumable, WorkersBase):
    """Draws the base seed and the sampler's iterators exactly when torch's iterator does."""

    def __init__(
        self,
        settings: Settings,
        state: LoaderState,
        decisions: Decisions,
        native: NativeDataset | None,
    ) -> None:
        super().__init__(settings, state)
        self._lock = threading.RLock()
        self._start(decisions, native)
        try:
            self.begin_first_epoch(self._stock)
        except BaseException:
            self._shut_down()
            raise

    def _can_adopt(self, settings: Settings, changed: set[str]) -> bool:
        """Whether those options can change while the workers stay."""
        raise NotImplementedError

    def _prepare(self, decisions: Decisions) -> None:
        """For new workers."""
        raise NotImplementedError

    def _open_cost_file(self) -> CostFile | None:
        return None

    def _end_epoch(self) -> None:
        """Before the same workers begin another."""

    def _open_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        raise NotImplementedError

    def _answer(self, needs: Needs) -> None:
        raise NotImplementedError

    def _submit_next(self) -> None:
        """It raises StopIteration at the end."""
        raise NotImplementedError

    def _batch_in(self, taken: Delivery) -> Any:
        return taken.batch

    def _deliver(self, taken: Delivery) -> bool:
        """False if the user is not to see it, as when all its samples are skipped."""
        raise NotImplementedError

    def disown(self) -> None:
        self._lock = threading.RLock()  # a thread that is not in this process may hold it
        self._fatal = IN_FORKED_CHILD

    def adopt(self, now: Settings) -> bool:
        """Takes on the loader's present options. As under torch, persistent workers keep their
        other settings. False if it takes new workers, and then these have stopped."""
        before = self._settings
        changed = before.options.differences(now.options)
        changed |= set() if now.in_order is before.in_order else {"in_order"}
        settings = before.replace(options=now.options, in_order=now.in_order) if changed else before
        if not changed or self._can_adopt(settings, changed):
            self._settings = settings
            return True
        self._fatal = "the loader's options have changed, so iter() has made another iterator"
        self.stop_workers()
        return False

    def worker_handles(self) -> list[Any]:
        return self._session.handles()

    def stop_workers(self) -> None:
        with self._lock:
            if not self._ended:
                self._fatal = self._fatal or "the workers were shut down before this epoch's end"
            self._shut_down()

    def _start(self, decisions: Decisions, native: NativeDataset | None) -> None:
        forks.register(self)
        settings = self._settings
        self._history = self._state.history(settings)
        started = time.monotonic()
        self._pinner = Pinner() if self.pins else None
        self._state.began = began = self._state.began or time.time()
        outlet = self._outlet or self._pinner
        self._session = Session(
            settings, decisions, self.base_seed, outlet, salts=self._salts, began=began
        )
        self._state.session, self._session.resources.hazards = self._session, self._state.hazards
        self._prepare(decisions)
        if (cost_file := self._open_cost_file()) is not None:
            multiprocessing.util.Finalize(self, cost_file.save_now_and_then)
        # This kind of finaliser also runs before multiprocessing ends its children at exit, and
        # does not run in a forked child.
        self._shut_down = multiprocessing.util.Finalize(
            self, self._session.resources.close, exitpriority=10
        )
        try:
            self.runtime = self._session.start(self._history, native)
        except BaseException:
            self._shut_down()
            raise
        self._history.charge(Cause.EPOCH_START, started)

    def begin_epoch(self, torchs_part: Callable[[], None], is_first: bool) -> None:
        # A new iterator that is interrupted is dropped, but a persistent one is used again.
        with contextlib.nullcontext() if is_first else signals.deferred(), self._lock:
            if self._session.has_failed() or (self._outlet and self._outlet.has_failed()):
                self._shut_down()
            if self._session.resources.closed:  # it has failed, or this is a forked child
                self._open_outlet(self._settings)
                self._start(*decide(self._settings))
            elif not is_first:
                self._end_epoch()
            self._cost_file = self._open_cost_file()
            if self._cost_file is not None and not is_first:  # Lightning never sees an epoch end
                self._cost_file.save_now_and_then()
            started = time.monotonic()
            self._ended = self._keys_have_ended = False
            self._sampler_error: Exception | None = None
            self._taken: Delivery | None = None
            self._quickly_taken: list[Delivery] = []  # one at most, that comes after that
            self._submitted = 0
            self._quick_turns = 0  # batches that may yet be handed over with nothing else done
            self._open_epoch(torchs_part, is_first)
            self._cursor.salts = self._session.resources.salts.peek
            self._guarded(self._supply)
            if is_first:  # only now that it knows the batch size can a profile deepen the window
                self._guarded(self._supply)
            self._history.charge(Cause.EPOCH_START, started)
            if not self._submitted:
                self._raise_sampler_error()

    def _try_to_submit(self) -> bool:
        try:
            self._submit_next()
        except Exception as error:
            if signals.has_raised():
                raise
            # The sampler is read ahead, so its error waits until the batches before it are out.
            if not isinstance(error, StopIteration):
                self._sampler_error = error
            self._keys_have_ended = True
            self.runtime.end_of_keys()
            return False
        self._submitted += 1
        return True

    def _supply(self) -> None:
        """Gives the runtime the keys, the processes and the verdicts that it asks for."""
        needs = self.runtime.needs()
        try:
            self._answer(needs)
        except BaseException as error:
            if isinstance(error, Exception) and not signals.has_raised():
                raise
            # It ends the generators that it passes through, which would look like the epoch's end.
            self._fatal = (
                "this epoch was interrupted while its sampler was being read; to go on, call "
                "loader.load_state_dict(loader.state_dict()) and iterate again"
            )
            raise
        if needs.lost_slot is not None or needs.vacant_slot is not None or needs.has_lost_fetcher:
            self._session.supervise()

    def _raise_sampler_error(self) -> None:
        error, self._sampler_error = self._sampler_error, None
        if error is not None:
            raise error

    def _guarded(self, action: Callable[[], _Result]) -> _Result:
        """After a failure that is not a sample's, the workers go; the next epoch gets new ones."""
        try:
            return action()
        except Exception as error:
            if self._session.has_failed():
                self._fatal = f"this epoch cannot go on: {error}"
                self._shut_down()
            raise

    def _poll(self, seconds: float) -> Delivery:
        if self._outlet is None:
            return self.runtime.take(seconds)
        with self._outlet.current():  # this thread may collate into the ring
            return self.runtime.take(seconds)

    def _wait(self) -> Delivery | None:
        timeout = self._settings.timeout
        timer = StallTimer(timeout)
        poll = min(timeout or _POLL_SECONDS, _POLL_SECONDS)
        while (taken := self._poll(poll)).status == Status.AGAIN:
            signals.run_deferred()
            self._supply()
            self._session.check_processes()
            timer.check(self._session.describe_work)
        return None if taken.status == Status.END else taken

    def _take(self) -> Delivery | None:
        """The next batch, or None at the end."""
        # Kept on the iterator, so that a Ctrl-C does not lose the batch.
        while self._taken is None and self._quickly_taken:
            with contextlib.suppress(IndexError):  # another thread has had it
                early = self._quickly_taken.pop()
                self._taken = early if early.status == Status.OK else None
        if self._taken is None and not self._ended:
            self._taken = self._wait()
        if self._taken is not None:
            started = time.monotonic()
            self._supply()
            self._history.charge(Cause.SAMPLER, started)
        return self._taken

    def _next_outcome(self) -> Held:
        before = self._cursor.batches
        try:
            return Held(super().__next__(), None, True)
        except StopIteration:
            raise
        except Exception as error:
            return Held(None, error, self._cursor.batches > before)

    def _take_quickly(self) -> None:
        with self._lock:
            if not (self._quickly_taken or self._taken or self._fatal or self._ended):
                try:
                    # So that it is kept before a signal's handler can run.
                    self._quickly_taken.extend(map(self.runtime.take, (0,)))
                except Exception:
                    if not self._session.has_failed():  # or else _take meets it again
                        raise

    def __next__(self) -> Any:
        """Python runs a signal's handler, or another thread, only at a call or a loop. So there is
        none from where a batch is counted to where it is returned. On the long way, handlers are
        put off but while it waits, and the batch stays on the cursor until they have run."""
        if self._quick_turns > 0 and not is_profiling():
            self._take_quickly()
            cursor, state, early = self._cursor, self._state, self._quickly_taken
            is_usual = cursor is state.cursor and not state.is_newly_loaded
            if early and is_usual and not (self._taken or cursor.held or self._fatal):
                status, batch, failed, keys, positions, _, _ = early[0]
                in_turn = positions.__class__ is range and positions.start == cursor.frontier
                if in_turn and keys and not (status or failed):
                    del early[0]
                    self._quick_turns -= 1
                    self.__dict__[DELIVERED] += 1
                    cursor.batches += 1
                    cursor.last, cursor.frontier = positions, positions.stop  # type: ignore[attr-defined]
                    state.last_keys = keys
                    return batch
        cursor, defers = self._cursor, False
        if threading.current_thread() is threading.main_thread():
            try:
                defers = signals.defer()
                cursor.held = cursor.held or self._next_outcome()
            finally:
                if defers:
                    signals.resume()
        elif cursor.held is None:
            return super().__next__()
        held, cursor.held = cursor.held, None
        if held is None:  # a handler, or another thread, has taken it
            return next(self)
        if held.error is None:
            return held.batch
        try:
            raise held.error
        finally:
            del held  # or its traceback would keep the iterator

    def _advance(self) -> Any:
        return self.next_unlabelled()

    def next_batch(self) -> Any:
        with self._lock:
            if self._fatal is not None:
                raise RuntimeError(self._fatal)
            while (taken := self._guarded(self._take)) is not None:
                # First, so that the batch stays for the next call if memory is short.
                outlet = None if taken.failed else self._outlet or self._pinner
                batch = self._batch_in(taken)
                if outlet:
                    started = time.monotonic()
                    batch = outlet.deliver(batch, taken.unfinished)
                    self._history.charge(Cause.COPYING, started)
                if self._deliver(taken):
                    break
            else:
                self._ended = self._cursor.finished = True
                if not self._settings.persistent_workers:
                    started = time.monotonic()
                    if not self._state.working_set:  # it takes milliseconds for each worker
                        self._state.measure_working_set()
                    self._shut_down()
                    self._history.charge(Cause.EPOCH_START, started)
                if self._cost_file is not None:
                    self._cost_file.save_now_and_then()
                self._raise_sampler_error()
                raise StopIteration
        return batch

"""What every iterator does to keep its place, and to start from a loaded state."""

import contextlib
import multiprocessing.util
import threading
from collections.abc import Callable
from typing import Any

from headrace._base import generators
from headrace._base.arguments import length
from headrace._compat import hugging_face, lightning
from headrace._compat.iterators import BaseIterator
from headrace._compat.warning import warn
from headrace._epoch import sampler_state
from headrace._epoch.cursor import Cursor
from headrace._epoch.failures import FailureLog
from headrace._epoch.state import LoaderState
from headrace._plan import samplers
from headrace._plan.settings import Settings
from headrace._runtime import device

IN_FORKED_CHILD = "this iterator is the parent process's; call iter() on the loader again"


def warn_of_skipping(settings: Settings, state: LoaderState) -> None:
    skips = settings.options.on_error == "skip"
    if skips and samplers.has_other_ranks(settings) and not state.has_warned_of_skipping:
        state.has_warned_of_skipping = True
        warn(
            'with on_error="skip", a batch whose samples all fail is left out; that rank then '
            'makes fewer steps, and the job may hang. on_error="replace" keeps the counts equal'
        )


class Resumable(BaseIterator):
    """A resumed run takes from the caller's generators just what the unbroken run would have."""

    def __init__(self, settings: Settings, state: LoaderState, **for_torch: Any) -> None:
        self._settings, self._state = settings, state
        loaded = state.loaded
        saved = loaded and loaded["epoch"]
        self._resuming = loaded if saved and not saved["finished"] else None
        if self._resuming:
            hugging_face.check_resumable(settings.dataset)
        # Persistent workers keep their base seed, and count their epochs.
        persists = settings.persistent_workers and settings.num_workers
        self._carried = saved if self._resuming or persists else None
        # A state from another rank has that rank's.
        is_own = loaded is not None and loaded["rank"] == samplers.own_rank(settings)
        self._salts = self._carried.get("salts") or None if self._carried and is_own else None
        self._epoch = 0
        self._fatal: str | None = None  # why the epoch cannot go on
        if self._carried and not settings.num_workers:
            for_torch["index_sampler"] = ()  # the epoch has one iterator of it, which _begin makes
        self._stock = settings.replace(collate_fn=settings.collation, **for_torch).stock_loader()
        super().__init__(self._stock)

    def set_up(self, torchs_part: Callable[[], None]) -> None:
        if not self._carried:
            torchs_part()
        else:
            with sampler_state.generators_preserved(self._settings):
                torchs_part()
            self.read_from(self._settings.index_sampler)
            self.base_seed = self._carried["base_seed"]
            self._epoch = self._carried["number"] - (not self._carried["finished"])
        self._would_pin = self.pins
        self._open_outlet(self._settings)

    def _open_outlet(self, settings: Settings) -> None:
        gpu, state = settings.options.gpu, self._state
        self._outlet = state.outlet = device.open_outlet(gpu, state.outlet) if gpu else None
        self.pins = self._would_pin and gpu is None

    def __next__(self) -> Any:
        state, cursor = self._state, self._cursor
        if self._fatal is not None:
            raise RuntimeError(self._fatal)
        state.cursor = cursor
        if state.is_newly_loaded:
            state.is_newly_loaded = False
            warn("the loaded state applies to the loader's next iterator, not to this one")
        if self._is_read_ahead:
            cursor.before_last = cursor.save(False)
        try:
            with state.waiting():
                return self._advance()
        except Exception:
            # The workers were stopped at exit, under a daemon thread. This ends it quietly.
            in_main = threading.current_thread() is threading.main_thread()
            if multiprocessing.util.is_exiting() and not in_main:
                raise SystemExit from None
            raise

    def _advance(self) -> Any:
        if self._outlet is None:
            return super().__next__()
        # It stays for the next call if the GPU is short of memory.
        self._unsent: list[Any] = self._unsent or [super().__next__()]
        batch, self._unsent = self._outlet.deliver(self._unsent[0]), []
        return batch

    def _begin(
        self, cursor: Cursor, start: generators.Snapshot | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """The sampler's iterator is to be made, and the cursor's draws opened, in this context."""
        settings, resuming, self._resuming = self._settings, self._resuming, None
        self._epoch += 1
        self._unsent, self._fatal = [], None
        self._is_read_ahead = any(length(one) is None for one in lightning.prefetched_loaders())
        self._failures = FailureLog(settings) if settings.options.tolerant else None
        self._state.errors = self._failures.failures if self._failures else []
        self._state.cursor = self._cursor = cursor
        cursor.failures = self._failures
        warn_of_skipping(settings, self._state)
        cursor.base_seed, cursor.epoch = self.base_seed, self._epoch
        if resuming is None:
            cursor.start = start or sampler_state.save_start(settings)
            return contextlib.nullcontext()
        cursor.restore(resuming)
        return sampler_state.back_at(settings, cursor.start)

"""What a loader keeps from one iterator to the next."""

import contextlib
import multiprocessing.util
import os
from typing import Any

from headrace import _core
from headrace._base import origin
from headrace._base.arguments import expand, length
from headrace._epoch.cursor import Cursor
from headrace._epoch.failures import Failure
from headrace._epoch.order_log import Reader
from headrace._plan.datasets import identify
from headrace._plan.decide import decide
from headrace._plan.decisions import Decisions
from headrace._plan.settings import Settings
from headrace._runtime import gpu_clock
from headrace._runtime.cost_file import CostFile
from headrace._runtime.device import DeviceOutlet
from headrace._runtime.session import Session

ATTRIBUTE = "_headrace_state"

_NO_GPU = contextlib.nullcontext()


class LoaderState:
    """The loader and its iterators share it, so that neither keeps the other alive."""

    def __init__(self, loaded: dict[str, Any] | None = None) -> None:
        self.loaded = loaded  # a state_dict, for the next iterator
        self.is_newly_loaded = False
        self.at_load: tuple[Any, ...] | None = None  # the global generators
        self.cursor: Cursor | None = None  # of the iterator that was used last
        self.session: Session | None = None
        self.as_job: Decisions | None = None  # while a daemon feeds it
        self.origin: tuple[str, ...] = ()  # the user's lines that made the loader, innermost first
        self.hazards: dict[str, str] = {}
        self.farewell: Any = None  # of the reports at exit
        self.outlet: DeviceOutlet | None = None
        self.gpu_clock = gpu_clock.GpuClock()
        self.log: Reader | None = None
        self.last_keys: list[Any] | None = None
        self.errors: list[Failure] = []
        self.keeps_state = False  # the dataset does, from one sample of a batch to the next
        self.has_warned_of_skipping = False
        self.began = 0.0  # the date of its first iter()
        self.working_set = 0  # the most that has been measured
        self._history: tuple[int, _core.History] | None = None
        self._cost_file: CostFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh."""
        return LoaderState, (self.loaded,)

    @property
    def has_history(self) -> bool:
        return self._history is not None

    def history(self, settings: Settings) -> _core.History:
        # A forked child starts its own, since the parent's may have been locked at the fork.
        if self._history is None or self._history[0] != os.getpid():
            keys = 0 if settings.is_stream or not settings.num_workers else length(settings.dataset)
            history = _core.History(keys or 0, settings.profiled)
            self._history, self._cost_file = (os.getpid(), history), None
        return self._history[1]

    def cost_file(self, settings: Settings) -> CostFile | None:
        history = self.history(settings)
        if settings.options.profile is None:
            return None
        path = expand(settings.options.profile)
        if self._cost_file is None or self._cost_file.given != path:
            size = getattr(settings.batch_sampler, "batch_size", not settings.batched) or 0
            self._cost_file = CostFile(path, identify(settings.dataset), int(size), history)
            multiprocessing.util.Finalize(self, self._cost_file.save, exitpriority=15)
        return self._cost_file

    def decisions(self, settings: Settings) -> Decisions:
        if self.session is not None:
            return self.session.decisions()
        return self.as_job or decide(settings)[0]

    def name(self, dataset: object) -> str:
        return origin.name(type(dataset).__name__, length(dataset), self.origin)

    def device(self, settings: Settings) -> object:
        """For a plan; None for the CPU."""
        return settings.options.gpu and (self.outlet or settings.options.gpu)

    def waiting(self) -> contextlib.AbstractContextManager[None]:
        """For the time in which the trainer is in the loader."""
        if not gpu_clock.is_in_use():
            return _NO_GPU
        return self.gpu_clock.waiting(self.outlet.device if self.outlet else None)

    def measure_working_set(self) -> int:
        pinned = self.outlet.host_bytes() if self.outlet else 0
        own = self.session.resources.measure_memory() if self.session else 0
        self.working_set = max(self.working_set, pinned + own)
        return self.working_set


def state_of(loader: object) -> LoaderState:
    attributes = vars(loader)
    if ATTRIBUTE not in attributes:
        # A pickle from the first release has the loaded state as an attribute.
        attributes.setdefault(ATTRIBUTE, LoaderState(attributes.pop("_loaded_state", None)))
    state: LoaderState = attributes[ATTRIBUTE]
    return state

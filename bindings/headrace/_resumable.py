"""What every iterator does to keep its progress, and to start from a loaded state."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing.util
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from headrace import _device, _inspect, _lightning, _randomness
from headrace._failures import Failure, Ledger
from headrace._native.collation import ChannelsLast
from headrace._progress import Draw, Progress, draws

if TYPE_CHECKING:
    from headrace._loader import DataLoader
    from headrace._order_log import Reader
    from headrace._session import Session

IN_FORKED_CHILD = "this iterator is the parent process's; call iter() on the loader again"


class Observations:
    """What the latest iterator tells its loader, without either keeping the other alive."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.progress: Progress | None = None
        self.log: Reader | None = None
        self.order = "strict"
        self.last_keys: list[Any] | None = None
        self.announced_move = False
        self.errors: list[Failure] = []
        self.state_is_waiting = False  # for the next iterator
        self.feeder: _device.Feeder | None = None
        self.working_set = 0  # the most that has been measured

    def measure_working_set(self) -> int:
        pinned = self.feeder.ring.describe()[4] if self.feeder else 0
        own = self.session.resources.measure_memory() if self.session else 0
        self.working_set = max(self.working_set, pinned + own)
        return self.working_set


def served_by(loader: Any) -> Any:
    """After patch(), a Headrace loader works behind each subclass of torch's."""
    return vars(loader).get("_headrace_companion", loader)


class Resumable(_BaseDataLoaderIter):
    """A resumed run takes from the caller's generators just what the unbroken run would have."""

    _unsent: list[Any]

    def __init__(self, loader: DataLoader[Any]) -> None:
        state, loader._loaded_state = loader._loaded_state, None
        saved = state and state["epoch"]
        self._observations = loader._observations
        self._epoch = 0
        self._state = state if saved and not saved["finished"] else None
        self._observations.state_is_waiting = False
        if not (saved and (self._state or loader.persistent_workers)):
            self._set_up(loader)
            return
        samplers = _randomness.save_samplers(loader)
        with _randomness.globals_preserved():
            self._set_up(loader)
        _randomness.load_samplers(loader, samplers, epochs=False)
        self._base_seed = saved["base_seed"]
        self._epoch = saved["number"] - (not saved["finished"])

    def _set_up(self, loader: DataLoader[Any]) -> None:
        super().__init__(loader)
        if loader.channels_last:
            self._collate_fn = ChannelsLast(loader.collate_fn)
        self._open_feeder(loader)

    def _open_feeder(self, loader: DataLoader[Any]) -> None:
        device, observations = _device.parse(loader.device), self._observations
        observations.feeder = _device.open_feeder(device, observations.feeder) if device else None
        self._feeder = observations.feeder
        self._pin_memory &= self._feeder is None

    def __next__(self) -> Any:
        observations, progress = self._observations, self._progress
        observations.progress = progress
        if observations.state_is_waiting:
            observations.state_is_waiting = False
            message = "the loaded state applies to the loader's next iterator, not to this one"
            warnings.warn(message, stacklevel=2)
        if self._is_read_ahead:
            progress.before_last = progress.export(False)
        try:
            return self._advance()
        except Exception:
            # The workers were stopped at exit, under a daemon thread. This ends it quietly.
            in_main = threading.current_thread() is threading.main_thread()
            if multiprocessing.util.is_exiting() and not in_main:
                raise SystemExit from None
            raise

    def _advance(self) -> Any:
        if self._feeder is None:
            return super().__next__()
        # It stays for the next call if the GPU is short of memory.
        self._unsent = self._unsent or [super().__next__()]
        batch, self._unsent = self._feeder.deliver(self._unsent[0]), []
        return batch

    def _begin_epoch(
        self, loader: DataLoader[Any], start: _randomness.Snapshot | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """The sampler's iterator is to be made, and _draw_again called, in the context returned."""
        self._epoch += 1
        self._unsent = []
        start = (
            self._state["epoch"]["start"]
            if self._state
            else start or _randomness.save_start(loader)
        )
        self._is_read_ahead = _lightning.reads_ahead()
        self._ledger = None if loader.on_error == "raise" else Ledger(loader)
        self._observations.errors = self._ledger.failures if self._ledger else []
        self._progress = Progress(int(self._base_seed), self._epoch, start)
        self._observations.progress = self._progress
        if not self._state:
            return contextlib.nullcontext()
        self._progress.restore(self._state["epoch"])
        return _randomness.back_at(loader, start)

    def _draws(self, begin: Callable[[Sequence[Any]], None] | None = None) -> Iterator[Draw]:
        return draws(self._sampler_iter, self._auto_collation, self._progress, begin)

    def _draw_again(
        self, loader: DataLoader[Any], source: Iterator[Draw], visit: Callable[[Draw], None]
    ) -> Iterator[Draw]:
        """On resuming, visits the sampler's batches up to the frontier. Returns the rest."""
        state, self._state = self._state, None
        if state is None:
            return source
        progress = self._progress
        if "first" in state["epoch"]:  # saved without workers, where the sampler is asked later
            _randomness.import_globals(state["epoch"]["first"]["globals"])
            _randomness.load_samplers(loader, state["epoch"]["first"]["samplers"])
            first = state["epoch"]["first"]
            progress.details = lambda _: {"first": first}
        # At least one, because samplers take their seed when first asked.
        ahead = list(itertools.islice(source, 1))
        if progress.frontier:
            for draw in itertools.chain(ahead, source):
                visit(draw)
                if progress.drawn_keys >= progress.frontier:
                    break
            ahead = []
        if state["rank"] == _inspect.own_rank(loader) and not progress.repeats(state["epoch"]):
            problem = (
                "the sampler does not draw the keys that it drew before the state was saved; give "
                "it state_dict and load_state_dict, or have it draw all its randomness at the start"
            )
            # Lightning restores any loader that has a state, whether or not the user wants it.
            if not state.get("lightning"):
                raise ValueError(f"the epoch cannot be resumed: {problem}")
            warnings.warn(f"some samples of this epoch may be repeated: {problem}", stacklevel=2)
        return itertools.chain(ahead, source)

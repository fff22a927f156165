"""headrace.DataLoader."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, cast

import torch
from torch.utils import data

from headrace._base import origin
from headrace._base.generators import save_globals
from headrace._base.ranks import is_distributed
from headrace._compat import lightning
from headrace._compat.loader import LOADER, LoaderBase, forget_iterator, kept_iterator
from headrace._compat.warning import warn
from headrace._epoch import checkpoint
from headrace._epoch import lightning as under_lightning
from headrace._epoch.bound_iterator import BoundIterator
from headrace._epoch.failures import Failure
from headrace._epoch.job_iterator import JobIterator
from headrace._epoch.resumable import Resumable, warn_of_skipping
from headrace._epoch.runtime_iterator import RuntimeIterator
from headrace._epoch.start import open_iterator
from headrace._epoch.state import ATTRIBUTE, LoaderState, state_of
from headrace._plan import attributes, overrides
from headrace._plan.decide import choose_engine, decide, require_engine
from headrace._plan.options import OPTIONS, InOrder, Options, worker_count
from headrace._plan.settings import Settings, check_together
from headrace._report import at_exit, files, text
from headrace._report.findings import Findings, images_of
from headrace._report.measured import Measured
from headrace._report.plan import Plan, explain
from headrace._report.stats import Stats

_Sample = TypeVar("_Sample", covariant=True)  # noqa: PLC0105
_Value = TypeVar("_Value")


class _Reading(Generic[_Value]):
    """A property whose name an instance may take for an attribute of its own."""

    def __init__(self, read: Callable[[Any], _Value]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, loader: object, kind: type | None = None) -> _Value:
        return cast(_Value, self) if loader is None else self._read(loader)


class DataLoader(LoaderBase[_Sample]):
    """torch's DataLoader, in which a slow sample does not hold up the batches behind it.

    It takes all of torch's arguments; with num_workers="auto" it sizes its pools. It adds these:

    Args:
        order: "samples" lets a ready sample take the place of a late one. "batches" delivers the
            sampler's batches as they finish. "strict" keeps the sampler's order. "torch" gives
            torch's very batches. "auto", the default, moves samples only where they are shuffled.
        native: By default, "auto", a recognised dataset runs in C, and so does Pillow's work in any
            other. With True, one that is not recognised is an error. False turns both off.
        channels_last: With True, batches of images come in torch.channels_last memory format.
        on_error: What becomes of a sample that fails: "raise", the default; "skip"; or "replace",
            which loads another key in its place. The latter two list it in `errors`.
        max_errors: How many may fail in an epoch before a failure raises all the same: 100.
        max_delay: The most batches by which a sample may arrive after its place: 64.
        memory_budget: Bytes for prepared data that has not yet been received. By default it suits
            the machine, and is 2 GiB at most.
        profile: A file that keeps the measured costs between runs.
        device: "cuda" or "cuda:N", for batches that arrive on that GPU.
        work_ahead: With False, persistent workers do not start the next epoch before this one ends.
        record: A file to which the keys of each delivered batch are appended.
        replay: Such a file, whose batches are delivered again.
        remote: `headrace.ray.Workers`, which make samples beside the local workers.
        connect: A daemon's URL. If that serves this very dataset, the loader becomes its job.
    """

    def __init__(
        self,
        dataset: data.Dataset[_Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: data.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: data.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int | Literal["auto"] = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool | InOrder = InOrder.DEFAULT,
        **options: Any,
    ) -> None:
        if unknown := options.keys() - OPTIONS:
            raise TypeError(
                f"DataLoader.__init__() got an unexpected keyword argument {min(unknown)!r}"
            )
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=worker_count(num_workers),
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,  # type: ignore[arg-type]
        )
        checked = Options(**options | overrides.apply(self))
        check_together(checked, self.in_order, dataset)
        attributes.give(self, checked)
        state_of(self).origin = origin.find()
        if checked.on_error == "skip" and is_distributed():
            warn_of_skipping(Settings.of(self), state_of(self))

    def __setattr__(self, name: str, value: Any) -> None:
        if type(self) is not DataLoader or attributes.FOR_TORCHS in vars(self):
            attributes.before_assigning(self, name, value)
        super().__setattr__(name, value)

    if TYPE_CHECKING:

        def __getattr__(self, option: str) -> Any: ...

    def __iter__(self) -> Any:
        if isinstance(self.num_workers, str):
            self.num_workers = worker_count(self.num_workers)
        kept = kept_iterator(self)
        if isinstance(kept, RuntimeIterator | JobIterator) and not kept.adopt(Settings.of(self)):
            forget_iterator(vars(self))
        elif LOADER.problem:  # torch may then not ask for an iterator, and the user must be told
            decide(Settings.of(self))
        with state_of(self).waiting():
            return super().__iter__()

    def _headrace_iterator(self) -> Resumable | JobIterator | None:
        return iterate(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts afresh."""
        fresh = LoaderState(state_of(self).loaded)
        copied = {**vars(self), ATTRIBUTE: fresh}
        forget_iterator(copied)
        return copied

    @_Reading
    def last_keys(self) -> list[Any] | None:
        """The sampler's keys for the batch just delivered; None for an IterableDataset."""
        return state_of(self).last_keys

    @_Reading
    def errors(self) -> list[Failure]:
        """The samples that were skipped or replaced in the latest epoch."""
        return state_of(self).errors

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, on this rank. It is cheap enough for every step."""
        state = state_of(self)
        settings = state.cursor.settings if state.cursor else Settings.of(self)
        if lightning.is_unknown_caller():
            return checkpoint.save(settings, None)
        if (trainer := lightning.saving_trainer()) is not None:
            return under_lightning.save(settings, state, trainer)
        require_engine(settings, "state_dict()")
        return dict(state.loaded or checkpoint.save(settings, state.cursor))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next iterator goes on where that state was taken."""
        settings, state = Settings.of(self), state_of(self)
        if lightning.is_unknown_caller():
            return
        try:
            require_engine(settings, "load_state_dict()")
            state.loaded = checkpoint.accept(settings, state_dict, self._takes_any_ranks_state())
        except (ValueError, RuntimeError) as error:
            # Lightning restores any loader that has a state, whether or not the user wants it.
            if not lightning.is_loading():
                raise
            warn(f"the loader starts its epoch afresh, because {error}")
            return
        forget_iterator(vars(self))
        state.is_newly_loaded, state.at_load = True, save_globals()
        under_lightning.prepare_next_epoch(settings, state.loaded)

    def _takes_any_ranks_state(self) -> bool:
        return lightning.is_loading()

    def plan(self) -> Plan:
        """What the loader decided for its latest epoch, or will for its first, and why."""
        settings, state = Settings.of(self), state_of(self)
        images = images_of(state.history(settings).journal()) if state.has_history else None
        return explain(state.decisions(settings), state.device(settings), images)

    def stats(self) -> Stats:
        """Where the time went, over all epochs so far."""
        if state_of(self).has_history:
            return findings_of(self).stats
        return Stats(working_set_bytes=state_of(self).measure_working_set())

    def report(
        self,
        *,
        html: files.Destination | None = None,
        json: files.Destination | None = None,
        csv: files.Destination | None = None,
        trace: files.Destination | None = None,
    ) -> str:
        """Why the trainer has waited, and what to change. It also writes any files that are named:
        a page, the same as data, each sample's cost, and a trace for Perfetto."""
        findings = findings_of(self)
        files.save(findings, {"html": html, "json": json, "csv": csv, "trace": trace})
        return text.write(findings)


def _show_options(function: Any) -> None:
    """Lightning rebuilds a loader from its constructor's signature, and help() shows that too."""
    signature = inspect.signature(function)
    *torchs, _ = signature.parameters.values()
    options = inspect.signature(Options).parameters.values()
    function.__signature__ = signature.replace(parameters=[*torchs, *options])


_show_options(DataLoader.__init__)


def loader_with(settings: Settings, kind: type[DataLoader[Any]] = DataLoader) -> Any:
    """The one way to copy a loader is this, of `Settings.of(loader).replace(...)`."""
    loader = object.__new__(kind)
    vars(loader).update(settings.attributes())
    return loader


def iterate(loader: data.DataLoader[Any]) -> Resumable | JobIterator | None:
    """Headrace's iterator for any kind of loader; None where torch's own must serve."""
    settings, state = Settings.of(loader), state_of(loader)
    is_reported = settings.profiled and at_exit.is_wanted() and data.get_worker_info() is None
    iterator = open_iterator(settings, state)
    if isinstance(iterator, BoundIterator):
        loader.check_worker_number_rationality()
    if is_reported and iterator is None:
        name, why = state.name(settings.dataset), choose_engine(settings).why
        at_exit.note_left_alone(state.origin, f"the loader of {name} alone: {why}")
    elif is_reported:
        at_exit.note(settings, state)
    return iterator


def findings_of(loader: DataLoader[Any]) -> Findings:
    settings, state = Settings.of(loader), state_of(loader)
    if state.session is not None:
        state.session.resources.look_for_hazards()
    return Findings(
        history := state.history(settings),
        Measured.of(history, state.gpu_clock.seconds()),
        state.decisions(settings),
        settings.dataset,
        state.measure_working_set(),
        state.device(settings),
        name=state.name(settings.dataset),
        notes=state.hazards,
    )

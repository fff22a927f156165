"""torch's own iterator for num_workers=0, with what it takes to resume it and to obey on_error."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _DatasetKind, _SingleProcessDataLoaderIter

from headrace import _randomness
from headrace._failures import TolerantFetcher
from headrace._progress import Draw, regroup
from headrace._resumable import Resumable

if TYPE_CHECKING:
    from headrace._loader import DataLoader


class InlineIterator(_SingleProcessDataLoaderIter, Resumable):
    """Samples draw on the caller's own generators here, so a state holds and restores those.

    A sampler may draw at iter() or when it is first asked, so they are noted at both moments.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        at_iter = _randomness.save_start(loader)
        super().__init__(loader)
        saved = self._state and self._state["epoch"]
        self._first: list[_randomness.Snapshot] = []
        self._loader: DataLoader[Any] | None = loader
        self._pinned_state = False
        with self._begin_epoch(loader, at_iter):
            if saved:
                self._start_again(loader, saved)
            if self._dataset_kind == _DatasetKind.Map:
                self._follow_keys(loader)
            elif saved:
                self._resume_stream(saved)
        if saved and "globals" in saved:
            _randomness.import_globals(saved["globals"])
        dataset, fetcher, first = self._dataset, self._dataset_fetcher, self._first
        own_state: Any = dataset if _randomness.has_own_state(dataset) else None

        def details(_: bool) -> dict[str, Any]:
            found = {"globals": _randomness.export_globals(_randomness.save_globals())}
            if not saved or "first" in saved:
                now = {"globals": found["globals"], "samplers": after_iter}
                found["first"] = first[0] if first else now
            if own_state is not None:
                found.update(dataset=copy.deepcopy(own_state.state_dict()), ended=fetcher.ended)
            return found

        after_iter = _randomness.save_samplers(loader)
        self._progress.details = details

    def _start_again(self, loader: DataLoader[Any], saved: dict[str, Any]) -> None:
        """Repeats what torch's constructor did, now that the generators are as they were then."""
        self._sampler_iter = iter(self._index_sampler)
        if "first" not in saved:  # it was saved with workers, which draw at once
            return
        torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        if self._dataset_kind == _DatasetKind.Iterable and "dataset" not in saved:
            self._dataset_fetcher.dataset_iter = iter(self._dataset)
        _randomness.import_globals(saved["first"]["globals"])
        _randomness.load_samplers(loader, saved["first"]["samplers"])
        if saved["batches"]:
            self._first.append(saved["first"])

    def _follow_keys(self, loader: DataLoader[Any]) -> None:
        progress, observations, batched = self._progress, self._observations, self._auto_collation
        redrawn: list[Draw] = []

        def keep(draw: Draw) -> None:
            if redrawn or any(map(progress.is_due, draw.positions)):
                redrawn.append(draw)

        if self._state and "first" in self._state["epoch"] and not progress.batches:
            self._state = None  # nothing has been drawn, and it is drawn when it is asked for
        rest = self._draw_again(loader, self._draws(), keep)
        keys = {
            p: key for draw in redrawn for p, key in zip(draw.positions, draw.keys, strict=True)
        }

        def indices() -> Iterator[Any]:
            for remnant in regroup(redrawn, progress):
                progress.note_delivered(remnant.positions)
                observations.last_keys = [keys[position] for position in remnant.positions]
                yield list(observations.last_keys) if batched else observations.last_keys[0]
            for draw in rest:
                progress.note_delivered(draw.positions)
                observations.last_keys = list(draw.keys)
                yield draw.original

        self._sampler_iter = indices()

    def _resume_stream(self, saved: dict[str, Any]) -> None:
        self._state = None
        if "dataset" in saved:
            self._dataset.load_state_dict(copy.deepcopy(saved["dataset"]))  # type: ignore[attr-defined]
            self._dataset_fetcher.dataset_iter = iter(() if saved["ended"] else self._dataset)
            self._dataset_fetcher.ended = saved["ended"]
            self._pinned_state = True
            return
        for _ in range(saved["batches"]):
            try:
                self._fetch()
            except StopIteration:
                raise ValueError("the dataset ends before the batch to resume from") from None

    def _fetch(self) -> Any:
        if self._ledger is None:
            return super()._next_data()  # type: ignore[no-untyped-call]
        fetcher = TolerantFetcher(
            self._dataset_fetcher, self._ledger.policy, int(self._base_seed), "in DataLoader"
        )
        while True:
            batch, incidents = fetcher.fetch(next(self._sampler_iter))
            keys = self._observations.last_keys or []
            held = self._observations.last_keys = self._ledger.enter(keys, incidents)
            if held or not keys:
                return pin_memory(batch) if self._pin_memory else batch

    def _next_data(self) -> Any:
        loader, self._loader = self._loader, None
        if loader is not None and not self._first:
            self._first.append(_randomness.save_start(loader))
        try:
            batch = self._fetch()
        except StopIteration:
            self._progress.finished = True
            raise
        finally:
            if self._pinned_state:
                _randomness.unpin_state(self._dataset)
        self._progress.batches += self._dataset_kind == _DatasetKind.Iterable
        return batch

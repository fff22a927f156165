"""A stream's batches, as torch makes them, and its own state, as torchdata saves and loads it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from headrace._base.arguments import is_stateful
from headrace._compat import hugging_face


def shuffle_pipe(dataset: Any, shared_seed: int | None) -> None:
    if shared_seed is not None:
        generator = torch.Generator().manual_seed(shared_seed)
        torch.utils.data.graph_settings.apply_random_seed(dataset, generator)


class StreamedMaker:
    def __init__(
        self, dataset: Any, collate_fn: Callable[[Any], Any], batched: bool, drop_last: bool
    ) -> None:
        self.dataset, self._collate_fn = dataset, collate_fn
        self._batched, self._drop_last = batched, drop_last
        self.items: Iterator[Any] = iter(())
        self.ended = False
        self._is_restored = self.may_be_spent = False

    def begin(self) -> None:
        self.items, self.ended = iter(()), True  # if __iter__ raises
        self.items, self.ended = iter(self.dataset), False

    def fetch(self, size: int) -> list[Any]:
        """The samples of the next batch; none at the end."""
        samples: list[Any] = []
        try:
            # Not islice, which would call __iter__ again on a stream that is its own iterator.
            for _ in range(0 if self.ended else size):
                samples.append(next(self.items))
        except StopIteration:
            pass
        finally:
            if self._is_restored:
                self._is_restored = False
                hugging_face.unpin_state(self.dataset)
        if self.may_be_spent:
            self.may_be_spent = False
            if not samples:  # it has gone on from the end of the last epoch
                self.begin()
                return self.fetch(size)
        self.ended = len(samples) < size
        return [] if self.ended and self._drop_last else samples

    def collate(self, samples: list[Any]) -> Any:
        return self._collate_fn(samples if self._batched else samples[0])

    def save(self) -> dict[str, Any]:
        """Nothing if it has no state that can be had. The parts are the stream's own objects."""
        saved = {}
        with contextlib.suppress(Exception):
            if is_stateful(self.dataset) and not hugging_face.leaves_out_buffer(self.dataset):
                saved["dataset"] = self.dataset.state_dict()
            if self.items is not self.dataset and is_stateful(self.items):
                saved["iterator"] = self.items.state_dict()  # type: ignore[attr-defined]
            return saved and {**saved, "ended": self.ended}
        return {}

    def restore(self, saved: dict[str, Any], is_next_epoch: bool = False) -> None:
        """In the place of `begin`: for the rest of the saved epoch, or for the one after it."""
        if is_next_epoch and hugging_face.is_stream(self.dataset):
            saved = {}  # nothing of its state outlasts an epoch
        if "dataset" in saved:
            self.dataset.load_state_dict(saved["dataset"])
            self._is_restored, self.may_be_spent = True, is_next_epoch
        self.begin()
        if is_next_epoch:
            return
        # Its __iter__ may have rewound it.
        own = saved.get("dataset" if self.items is self.dataset else "iterator")
        if own is not None:
            self.items.load_state_dict(own)  # type: ignore[attr-defined]
        self.ended = saved.get("ended", False)

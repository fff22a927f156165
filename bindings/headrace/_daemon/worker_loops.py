"""A daemon's workers. What they make goes to other programs, which unpickle nothing."""

import dataclasses
import functools
import sys
import traceback
from typing import Any

import torch

from headrace import _core
from headrace._base.plain import plain
from headrace._worker.config import WorkerConfig
from headrace._worker.loop import WorkerLoop
from headrace._worker.makers import IndexedMaker


def _is_labelled_image(sample: Any) -> bool:
    """The protocol has only one image that crosses as bytes: a tuple's first field."""
    match sample if type(sample) is tuple else None:
        case [torch.Tensor(ndim=3), *labels]:
            return all(type(label) in (int, float, str) for label in labels)
    return False


class SampleLoop(WorkerLoop):
    """Makes single samples, and collates them for the jobs that cannot."""

    def _open_maker(self) -> IndexedMaker:
        users = super()._open_maker()
        maker = IndexedMaker(users.dataset, functools.partial(self._collate_plainly, users), True)
        maker.load = functools.partial(self._load_item, users)
        return maker

    def _load_item(self, users: IndexedMaker, key: Any) -> Any:
        sample = users.fetch([key])[0]
        _core.send_images_as_bytes(self.config.defers_images and _is_labelled_image(sample))
        return sample

    def _collate_plainly(self, users: IndexedMaker, samples: Any) -> Any:
        _core.send_images_as_bytes(False)
        return plain(users.collate(samples))

    def _wrap(self, where: str, collating: bool = False) -> str:
        error = sys.exc_info()[1]
        text = f"{type(error).__name__} {where}: {error}\n\n{traceback.format_exc()}"
        return text.encode(errors="backslashreplace").decode()

    def _must_collate_here(self) -> bool:
        """Its samples go to several jobs, so it cannot keep them."""
        return False

    def _cannot_pickle(self, port: _core.Port, key: object) -> None:
        port.put(self._failure(key), True)


class BatchLoop(SampleLoop):
    """To the daemon, each of its batches is one sample."""

    takes_batches_as_keys = True

    def __init__(self, config: WorkerConfig, slot: int) -> None:
        super().__init__(dataclasses.replace(config, stacked=False), slot)

    def _load_item(self, users: IndexedMaker, key: Any) -> Any:
        _core.send_images_as_bytes(False)
        return plain(users.make(key if users.batched else [key]))

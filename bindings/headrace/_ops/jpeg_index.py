"""The memory of datasets/jpeg_index.h, which a process shares with its workers."""

import functools
from typing import NamedTuple

from headrace import _core
from headrace._ops.routine import Store

_FILES_OF_A_STREAM = 1 << 20


@functools.cache
def _store() -> Store:
    return Store(_core.default_index_size())


class JpegIndex(NamedTuple):
    store: Store
    files: int

    def open(self) -> None:
        _core.open_jpeg_index(self.store.descriptor, self.store.size, self.files)


def share(files: int | None) -> JpegIndex | None:
    """Opens it here, for a dataset of that length. Without one, decoding is only slower."""
    try:
        index = JpegIndex(_store(), files or _FILES_OF_A_STREAM)
    except OSError:
        return None
    index.open()
    return index

"""A list of labelled files in two objects, however long it is.

A list of Python strings would be copied into every worker, page by page, as their reference counts
change. Nothing here is written to after it is made.
"""

from __future__ import annotations

import os
import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._core import WHOLE_FILE, LabelKind
from headrace._formats.place import Place

_IN_HEAP = ("path", "member", "detail")
_ENTRY = np.dtype(_core.ENTRY_LAYOUT)


@dataclass(frozen=True, eq=False)
class Catalog:
    entries: NDArray[Any]
    heap: bytes
    label_kind: int

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.entries, self.heap, int(self.label_kind))

    def __len__(self) -> int:
        return len(self.entries)

    def _string(self, start: int) -> bytes:
        return self.heap[start : self.heap.index(0, start)]

    def get(self, key: int) -> tuple[Place, Any]:
        """Where the sample is; and its label, or without one its detail."""
        entry = _core.Entry._make(self.entries[key].item())
        path, member = self._string(entry.path), self._string(entry.member)
        name = os.fsdecode(path + b":" * bool(member) + member)
        place = Place(name, path, entry.offset, entry.size)
        if self.label_kind == LabelKind.INTEGER:
            return place, entry.label
        if self.label_kind == LabelKind.REAL:
            return place, self.numbers()[key].item()
        label = self.heap[entry.detail : entry.detail + entry.detail_size]
        return place, label.decode() if self.label_kind == LabelKind.TEXT else label

    def numbers(self) -> NDArray[Any]:
        return self.entries["label"].view("f8" if self.label_kind == LabelKind.REAL else "i8")

    def take(self, indices: Any) -> Catalog:
        chosen = np.asarray(indices, dtype=None if len(indices) else np.int64)
        if chosen.dtype.kind not in "iu" or chosen.ndim != 1:
            raise TypeError("a Subset's indices are not whole numbers")
        return replace(self, entries=self.entries[chosen])

    def open(self, routine: _core.Routine) -> _core.Source:
        return _core.Source(routine, self.entries.tobytes(), self.heap, self.label_kind)


def concatenate(parts: Sequence[Catalog]) -> Catalog:
    if len({part.label_kind for part in parts}) > 1:
        raise TypeError("the parts have different kinds of label")
    starts: dict[int, int] = {}  # of each heap; Subsets of one dataset share theirs
    heap = bytearray()
    pieces = []
    for part in parts:
        if id(part.heap) not in starts:
            starts[id(part.heap)] = len(heap)
            heap += part.heap
        pieces.append(part.entries.copy())
        for name in _IN_HEAP:
            pieces[-1][name] += starts[id(part.heap)]
    return Catalog(np.concatenate(pieces), bytes(heap), parts[0].label_kind)


def of_paths(paths: Sequence[Any], labels: Any = 0) -> Catalog:
    """With whole numbers for labels."""
    try:
        heap = "\0".join(["", *paths, ""]).encode(sys.getfilesystemencoding(), "surrogateescape")
    except TypeError:
        heap = b"\0".join([b"", *map(os.fsencode, paths), b""])
    starts = np.flatnonzero(np.frombuffer(heap, np.uint8) == 0)[:-1] + 1
    if len(starts) != len(paths):
        raise ValueError("a path holds a zero byte")
    entries = np.zeros(len(paths), _ENTRY)
    entries["path"], entries["size"], entries["label"] = starts, WHOLE_FILE, labels
    return Catalog(entries, heap, LabelKind.INTEGER)


def of_members(archives: Sequence[str], members: Sequence[tuple[int, bytes, int, int]]) -> Catalog:
    """Each member is its archive's number, its name, its offset and its size."""
    numbers, names, offsets, sizes = zip(*members, strict=True)
    both = of_paths([*map(os.fsencode, archives), *names])
    entries = both.entries[len(archives) :].copy()
    entries["member"] = entries["path"]
    entries["path"] = both.entries["path"][list(numbers)]
    entries["offset"], entries["size"] = offsets, sizes
    return replace(both, entries=entries)


def with_numbers(catalog: Catalog, labels: array[Any]) -> Catalog:
    entries = catalog.entries.copy()
    entries["label"] = np.frombuffer(labels, "i8")
    return Catalog(
        entries, catalog.heap, LabelKind.REAL if labels.typecode == "d" else LabelKind.INTEGER
    )


def with_details(catalog: Catalog, details: Sequence[bytes], label_kind: int) -> Catalog:
    entries = catalog.entries.copy()
    entries["detail_size"] = sizes = np.fromiter(map(len, details), "u8", len(details))
    entries["detail"] = len(catalog.heap) + np.cumsum(sizes) - sizes
    return Catalog(entries, b"".join([catalog.heap, *details]), label_kind)

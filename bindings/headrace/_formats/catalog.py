"""A list of labelled files in two objects, however long it is.

A list of Python strings would be copied into every worker, page by page, as their reference counts
change. Nothing here is written to once a dataset has it.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._core import WHOLE_FILE, Entry, LabelKind
from headrace._formats.place import Place
from headrace._remote import urls

_IN_HEAP = ("folder", "path", "member", "detail")
_ENTRY = np.dtype(_core.ENTRY_LAYOUT)


def _layout(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, _ENTRY[name]) for name in Entry._fields if name in names])


_PATH_AND_LABEL = _layout("path", "label")


@dataclass(frozen=True, eq=False)
class Catalog:
    """Its entries have only those of an Entry's fields that differ between samples. The heap starts
    with an empty string."""

    entries: NDArray[Any]
    heap: bytes
    label_kind: int
    folder: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (self.entries, self.heap, int(self.label_kind), self.folder)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.entries.dtype.names or ()

    def _common(self) -> Entry:
        return Entry(folder=self.folder, size=WHOLE_FILE)

    def _string(self, start: int) -> bytes:
        return self.heap[start : self.heap.index(0, start)]

    def get(self, key: int) -> tuple[Place, Any]:
        """Where the sample is; and its label, or without one its detail."""
        own = zip(self.fields, self.entries[key].item(), strict=True)
        entry = self._common()._replace(**dict(own))
        path, member = self._string(entry.path), self._string(entry.member)
        if not (path.startswith(b"/") or urls.is_url(os.fsdecode(path[:8]))):
            path = self._string(entry.folder) + path
        name = urls.shown(os.fsdecode(path)) + os.fsdecode(b":" * bool(member) + member)
        place = Place(name, path, entry.offset, entry.size, entry.stamp)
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

    def entries_with(self, *fields: str) -> NDArray[Any]:
        """A copy of the entries that has just those fields."""
        entries = np.empty(len(self), _layout(*fields))
        for name in fields:
            is_own = name in self.fields
            entries[name] = self.entries[name] if is_own else getattr(self._common(), name)
        return entries

    def open(self, routine: _core.Routine) -> _core.Source:
        own = sum(1 << Entry._fields.index(name) for name in self.fields)
        values = np.ascontiguousarray(self.entries).view(np.uint8)
        return _core.Source(routine, self._common(), own, values, self.heap, self.label_kind)


def concatenate(parts: Sequence[Catalog]) -> Catalog:
    if len({part.label_kind for part in parts}) > 1:
        raise TypeError("the parts have different kinds of label")
    fields = {name for part in parts for name in part.fields}
    fields |= {"folder" for part in parts if part.folder}
    starts: dict[int, int] = {}  # of each heap; Subsets of one dataset share theirs
    heap = io.BytesIO()
    pieces = []
    for part in parts:
        if id(part.heap) not in starts:
            starts[id(part.heap)] = heap.tell()
            heap.write(part.heap)
        pieces.append(part.entries_with(*fields))
        for name in fields.intersection(_IN_HEAP):
            pieces[-1][name] += starts[id(part.heap)]
    return Catalog(np.concatenate(pieces), heap.getvalue(), parts[0].label_kind)


class Builder:
    """Takes paths some at a time. Relative ones start from `folder`."""

    def __init__(self, folder: str = "") -> None:
        self._heap, self._entries = io.BytesIO(), bytearray()
        self._heap.write(b"\0" + os.fsencode(os.path.join(folder, "")) + b"\0")
        self._folder = 1 if folder else 0

    def add(self, paths: Sequence[Any]) -> None:
        try:
            text = "\0".join([*paths, ""]).encode(sys.getfilesystemencoding(), "surrogateescape")
        except TypeError:
            text = b"\0".join([*map(os.fsencode, paths), b""])
        ends = np.flatnonzero(np.frombuffer(b"\0" + text, np.uint8) == 0)[:-1]
        if len(ends) != len(paths):
            raise ValueError("a path holds a zero byte")
        entries = np.zeros(len(paths), _PATH_AND_LABEL)
        entries["path"] = ends + self._heap.tell()
        self._heap.write(text)
        self._entries += entries.tobytes()

    def finish(self) -> Catalog:
        """Its labels are zero, and may be written to."""
        entries = np.frombuffer(self._entries, _PATH_AND_LABEL)
        return Catalog(entries, self._heap.getvalue(), LabelKind.INTEGER, self._folder)


def of_paths(paths: Sequence[Any], labels: Any = 0, folder: str = "") -> Catalog:
    """With whole numbers for labels."""
    builder = Builder(folder)
    builder.add(paths)
    catalog = builder.finish()
    catalog.entries["label"] = labels
    return catalog


def of_members(
    archives: Sequence[tuple[str, int]], members: Sequence[tuple[int, bytes, int, int]]
) -> Catalog:
    """Each archive is its path and its stamp, and each member its archive's number, its name, its
    offset and its size."""
    paths, stamps = zip(*archives, strict=True)
    numbers, names, offsets, sizes = map(list, zip(*members, strict=True))
    both = of_paths([*map(os.fsencode, paths), *names])
    entries = np.zeros(len(members), _layout("path", "member", "offset", "size", "stamp", "label"))
    entries["member"] = both.entries["path"][len(archives) :]
    entries["path"] = both.entries["path"][numbers]
    entries["offset"], entries["size"] = offsets, sizes
    entries["stamp"] = np.array(stamps, _ENTRY["stamp"])[numbers]
    return replace(both, entries=entries)


def with_numbers(catalog: Catalog, chunks: Iterable[NDArray[Any]], label_kind: int) -> Catalog:
    """It writes to the catalog that it is given, which would be costly to copy."""
    labelled, done = replace(catalog, label_kind=label_kind), 0
    numbers = labelled.numbers()
    for chunk in chunks:
        numbers[done : done + len(chunk)] = chunk
        done += len(chunk)
    return labelled


def with_details(catalog: Catalog, chunks: Iterable[Sequence[bytes]], label_kind: int) -> Catalog:
    entries = catalog.entries_with(*{*catalog.fields, "detail", "detail_size"} - {"label"})
    heap, done = io.BytesIO(), 0
    heap.write(catalog.heap)
    for details in chunks:
        part = entries[done : done + len(details)]
        part["detail_size"] = sizes = np.fromiter(map(len, details), "u8", len(details))
        part["detail"] = heap.tell() + np.cumsum(sizes) - sizes
        heap.write(b"".join(details))
        done += len(details)
    return Catalog(entries, heap.getvalue(), label_kind, catalog.folder)

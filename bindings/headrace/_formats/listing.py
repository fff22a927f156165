"""The rows of a list of paths and labels, as its reader finds them."""

from __future__ import annotations

import bisect
import os
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace._compat.warning import warn
from headrace._formats import catalog
from headrace._formats.folders import Root, check_root
from headrace._formats.labels import CLASS_NAMES, TEXT_NAMES, Labels, Texts
from headrace._remote import urls
from headrace._remote.requests import Access

PATH_NAMES = (
    *("path", "file_path", "filepath", "image_path", "img_path", "audio_path", "audio_filepath"),
    *("file", "file_name", "filename", "image", "img", "audio", "wav"),
)
# Fewer lists than this at a time do not wake Python's garbage collector.
ROWS_AT_ONCE = 600

NOT_IN_PATHS = re.compile(r"[\0\r\n\ud800-\udc7f\udd00-\udfff]")


class UnclearLabelsError(ValueError):
    """Any of several columns may hold the labels."""


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\xa0\ufeff#").casefold())


def _are_paths(paths: Sequence[str]) -> bool:
    text = "".join(paths)
    if text.isascii():
        return all(paths) and "\0" not in text and "\r" not in text and "\n" not in text
    return all(paths) and not NOT_IN_PATHS.search(text)


@dataclass
class Listing:
    """`label` is a column's name, None for none, or "auto"."""

    file: str
    root: str
    access: Access
    extensions: tuple[str, ...]
    path: str = "auto"
    label: str | None = "auto"
    from_semicolons: bool = False
    _column: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.name = urls.shown(self.file)
        self.clear()

    def clear(self) -> None:
        self._root, self._paths, self._texts = Root(self.root), catalog.Builder(self.root), Texts()
        self._starts = array("q", [0])  # of each chunk of rows, and of the next
        self._lines: list[Sequence[int]] = []

    def where(self, index: int) -> str:
        chunk = bisect.bisect_right(self._starts, index) - 1
        return f"{self.name}, line {self._lines[chunk][index - self._starts[chunk]]}"

    def fault(self, line: int, problem: str, kind: type[ValueError] = ValueError) -> ValueError:
        return kind(f"{self.name}, line {line}: {problem}")

    def has_extension(self, cell: object) -> bool:
        return isinstance(cell, str) and urls.shown(cell.strip()).lower().endswith(self.extensions)

    def _path_of(self, cell: str) -> str:
        return os.path.join(self.root, os.path.expanduser(cell.strip().replace("\\", "/")))

    def is_file(self, cell: object) -> bool:
        """By its extension, or because it is on the disk."""
        if self.has_extension(cell) or not isinstance(cell, str) or "\0" in cell:
            return self.has_extension(cell)
        if urls.is_url(cell.strip()):
            return len(cell.split()) == 1
        path = self._path_of(cell)
        return os.path.isfile(path) and (
            urls.is_url(self.file) or not os.path.samefile(path, self.file)
        )

    def may_be_file(self, cell: object) -> bool:
        """It may also be missing from a folder that is there."""
        if self.is_file(cell) or not isinstance(cell, str) or "\0" in cell:
            return self.is_file(cell)
        has_folder = re.search(r"[^/\\][/\\]", cell) is not None
        return has_folder and os.path.isdir(os.path.dirname(self._path_of(cell)))

    def _find(self, line: int, names: list[str], wanted: Sequence[str], option: str) -> int | None:
        given = getattr(self, option)
        if not isinstance(given, str):
            raise TypeError(f"{option} should be a column's name, but got {given!r}")
        for name in wanted if given == "auto" else [plain(given)]:
            if names.count(name) > 1:
                raise self.fault(line, f"there are two columns named {name!r}")
            if name in names:
                return names.index(name)
        if given != "auto":
            raise self.fault(line, f"there is no column {given!r}, only {names!r:.300}")
        return None

    def _find_paths(self, line: int, names: list[str], first: Sequence[Any]) -> int:
        if (named := self._find(line, names, PATH_NAMES, "path")) is not None:
            return named
        for is_path in (self.has_extension, self.is_file, self.may_be_file):
            if len(files := [place for place, cell in enumerate(first) if is_path(cell)]) == 1:
                return files[0]
        raise self.fault(line, f"name the column of paths with path=, among {names!r:.300}")

    def choose_columns(
        self, line: int, header: Sequence[str], first: Sequence[Any]
    ) -> tuple[int, int | None]:
        """The places of the path and of the label. A list without a header has empty names."""
        names = list(map(plain, header))
        if "offset" in names:
            warn(f"{self.name} has offsets, which are ignored: each file is loaded whole")
        path = self._find_paths(line, names, first)
        if self.label is None:
            return path, None
        label = self._find(line, names, (*CLASS_NAMES, *TEXT_NAMES), "label")
        # pandas writes its index as a first column without a name.
        others = [p for p, name in enumerate(names) if p != path and (name or not any(names))]
        if label is None and len(others) > 1:
            problem = (
                f"name the column of labels with label=, among {names!r:.300}, or pass label=None"
                if any(names)
                else f"there are {len(names)} columns; add a header row that names them"
            )
            raise self.fault(line, problem, UnclearLabelsError)
        label = next(iter(others), None) if label is None else label
        self._column = None if label is None else names[label]
        return path, label

    def add(self, lines: Sequence[int], paths: Sequence[str], labels: Sequence[str]) -> None:
        """The labels count only if there is a column of them."""
        paths = list(map(str.strip, paths))
        if not _are_paths(paths):
            line, path = next(
                row for row in zip(lines, paths, strict=True) if not _are_paths(row[1:])
            )
            raise self.fault(
                line, f"{urls.shown(path)!r:.200} is no path" if path else "the path is empty"
            )
        if not paths:
            return
        self._paths.add(self._root.as_on_disk(paths))
        if self._column is not None:
            self._texts.extend(labels)
        self._starts.append(self._starts[-1] + len(paths))
        self._lines.append(lines if isinstance(lines, range) else array("q", lines))

    def finish(self) -> tuple[catalog.Catalog, Labels]:
        if not self._lines:
            raise ValueError(f"{self.name} lists no files")
        files = self._paths.finish()
        check_root(files, self.where(0), self.root, self.access)
        texts = None if self._column is None else self._texts
        return files, Labels(texts, self.where, self._column or "", self.from_semicolons)

"""Reads a list of paths and labels: CSV as spreadsheets save it, or JSON Lines."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace._compat.warning import warn
from headrace._formats.labels import CLASS_NAMES, TEXT_NAMES, Labels

LARGEST_TEXT = 4 << 30

_PATH_NAMES = (
    *("path", "file_path", "filepath", "image_path", "img_path", "audio_path", "audio_filepath"),
    *("file", "file_name", "filename", "image", "img", "audio", "wav"),
)
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_BETWEEN_RECORDS = re.compile(r"[\s,\x1a\ufeff]*")

_Row = tuple[int, list[str]]  # with its line's number


class UnclearLabelsError(ValueError):
    """Any of several columns may hold the labels."""


class _QuotationError(ValueError):
    pass


def decode_text(content: bytes, name: str, encoding: str | None = None) -> str:
    if encoding is not None:
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise ValueError(f"{name} is not in the encoding {encoding}: {error}") from None
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_text(path: str, encoding: str | None = None) -> str:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > LARGEST_TEXT:
            raise ValueError(f"{path} is larger than the limit of {LARGEST_TEXT >> 30} GiB")
        content = file.read()
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path} is a workbook or is compressed; save it as plain text")
    return decode_text(content, path, encoding)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\xa0\ufeff#").casefold())


@dataclass
class Listing:
    """The rows as they are written. `label` is a column's name, None for none, or "auto"."""

    name: str
    extensions: tuple[str, ...]
    path: str = "auto"
    label: str | None = "auto"
    paths: list[str] = field(default_factory=list)
    _texts: list[str] = field(default_factory=list)
    _lines: array[int] = field(default_factory=lambda: array("q"))
    _column: str | None = None
    _delimiter: str = ""

    def where(self, index: int) -> str:
        return f"{self.name}, line {self._lines[index]}"

    def labels(self) -> Labels:
        texts = None if self._column is None else self._texts
        return Labels(texts, self.where, self._column or "", self._delimiter == ";")

    def _fault(self, line: int, problem: str, kind: type[ValueError] = ValueError) -> ValueError:
        return kind(f"{self.name}, line {line}: {problem}")

    def _is_file(self, cell: object) -> bool:
        return isinstance(cell, str) and cell.strip().lower().endswith(self.extensions)

    def _add(self, line: int, path: str, label: str) -> None:
        path = path.strip()
        if not path or re.search(r"[\0\r\n\ud800-\udc7f\udd00-\udfff]", path):
            raise self._fault(line, f"{path!r:.200} is no path" if path else "the path is empty")
        self.paths.append(path)
        self._texts.append(label)
        self._lines.append(line)

    def _find(self, line: int, names: list[str], wanted: Sequence[str], option: str) -> int | None:
        given = getattr(self, option)
        if not isinstance(given, str):
            raise TypeError(f"{option} should be a column's name, but got {given!r}")
        for name in wanted if given == "auto" else [_plain(given)]:
            if names.count(name) > 1:
                raise self._fault(line, f"there are two columns named {name!r}")
            if name in names:
                return names.index(name)
        if given != "auto":
            raise self._fault(line, f"there is no column {given!r}, only {names!r:.300}")
        return None

    def _choose_columns(
        self, line: int, header: Sequence[str], first: Sequence[Any]
    ) -> tuple[int, int | None]:
        """The places of the path and of the label. A list without a header has empty names."""
        names = list(map(_plain, header))
        if "offset" in names:
            message = f"{self.name} has offsets, which are ignored: each file is loaded whole"
            warn(message)
        path = self._find(line, names, _PATH_NAMES, "path")
        files = [place for place, cell in enumerate(first) if self._is_file(cell)]
        if path is None and len(files) != 1:
            raise self._fault(line, f"name the column of paths with path=, among {names!r:.300}")
        path = files[0] if path is None else path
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
            raise self._fault(line, problem, UnclearLabelsError)
        label = next(iter(others), None) if label is None else label
        self._column = None if label is None else names[label]
        return path, label

    def _records(self, text: str) -> Iterator[tuple[int, Any]]:
        """The values of JSON Lines, or of one array."""
        decoder = json.JSONDecoder(parse_float=str, parse_int=str)
        is_array = text.lstrip().startswith("[") and text.rstrip().endswith("]")
        if is_array:
            text = text.replace("[", " ", 1).rstrip()[:-1]
        line, counted, end = 1, 0, 0
        while (gap := _BETWEEN_RECORDS.match(text, end)) and (start := gap.end()) < len(text):
            line, counted = line + text.count("\n", counted, start), start
            try:
                record, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                raise self._fault(
                    line, f"this is not JSON: {getattr(error, 'msg', error)}"
                ) from None
            yield line, record

    def _read_json(self, text: str) -> None:
        keys: list[str] = []
        for line, record in self._records(text):
            if not isinstance(record, dict):
                raise self._fault(line, "a record should be an object, with a path and a label")
            if not keys:
                places = self._choose_columns(line, list(record), list(record.values()))
                keys = [list(record)[place] for place in places if place is not None]
            if (
                len(keys) == 1
                and self.label
                and set(map(_plain, record)) & {*CLASS_NAMES, *TEXT_NAMES}
            ):
                raise self._fault(line, "this record has a label, and the first one has none")
            for key in keys:
                if not isinstance(record.get(key), str):
                    found = f"is {json.dumps(record[key]):.60}" if key in record else "is missing"
                    raise self._fault(line, f"{key!r} {found}; it should be a text or a number")
            self._add(line, record[keys[0]], record[keys[-1]])

    def _rows(self, text: str, delimiter: str, **options: Any) -> Iterator[_Row]:
        """Without empty rows, and without the empty cells at a row's end."""
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)
        line = 1
        try:
            for cells in reader:
                while cells and not cells[-1].strip(" \t\xa0\x1a"):
                    cells.pop()
                if cells:
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            problem = f"a quotation mark is out of place ({error})"
            raise self._fault(line, problem, _QuotationError) from None

    def _find_start(self, rows: list[_Row]) -> tuple[_Row | None, int] | None:
        """The header, if there is one, and the place of the first row of data."""
        wanted = _PATH_NAMES if self.path == "auto" else [_plain(self.path)]
        header = None
        for place, row in enumerate(rows):
            cells = row[1]
            if any(map(self._is_file, cells)):
                return header, place
            if any(_plain(cell) in wanted for cell in cells):
                return row, place + 1
            # Any other row may be a header with unusual names, a title or a comment.
            header = None if cells[0].startswith("#") else row
        return None

    def _choose_delimiter(self, text: str) -> tuple[_Row | None, int]:
        best = 0, "", None, 0
        for delimiter in _DELIMITERS + " ":
            rows = list(itertools.islice(self._rows(text, delimiter), _MOST_TITLE_ROWS))
            header, start = self._find_start(rows) or (None, len(rows))
            width = len((header or rows[start])[1]) if start < len(rows) else 0
            if width > best[0] and (delimiter != " " or not best[0]):
                best = width, delimiter, header, start  # type: ignore[assignment]
        if not best[0]:
            raise ValueError(
                f"{self.name} lists no files: expected rows under a header such as 'path,label', "
                f"or paths that end in one of {', '.join(self.extensions)}"
            )
        self._delimiter = best[1]
        return best[2], best[3]

    def _read_rows(self, rows: Iterator[_Row], header: _Row | None, start: int) -> None:
        for line, cells in itertools.islice(rows, start):
            if any(re.search(r"\S[/\\]\S+\.\w{2,4}$|^\S+\.[A-Za-z]\w{1,3}$", c) for c in cells):
                raise self._fault(line, "this row names a file of another kind, or add a header")
        first = next(rows, None)
        if first is None:
            return
        line, names = header or (first[0], [""] * len(first[1]))
        path, label = self._choose_columns(line, names, first[1])
        for line, cells in itertools.chain([first], rows):
            is_comment = cells[0].startswith("#") and not any(map(self._is_file, cells))
            if is_comment or (header and [cells[0].lstrip("\ufeff"), *cells[1:]] == names):
                continue
            if len(cells) > len(names):
                problem = f"there are {len(cells)} cells for {len(names)} columns"
                raise self._fault(line, f"{problem}; a cell with {self._delimiter!r} needs quotes")
            cells += [""] * (len(names) - len(cells))
            self._add(line, cells[path], "" if label is None else cells[label])

    def _read_table(self, text: str) -> None:
        text = re.sub(r'\A"?sep=.?"?[,;]*', "", text)  # Excel's hint
        try:
            header, start = self._choose_delimiter(text[: 1 << 16])
            self._read_rows(self._rows(text, self._delimiter, strict=True), header, start)
        except _QuotationError:
            if self._delimiter != "\t":
                raise
            # Corpora with tabs often leave the quotation marks in their sentences as they are.
            del self.paths[:], self._texts[:], self._lines[:]
            self._read_rows(self._rows(text, "\t", quoting=csv.QUOTE_NONE), header, start)

    def read(self, text: str) -> Listing:
        is_json = re.match(r'\s*((\[\s*)?\{\s*["}]|\[\s*["[])', text)
        (self._read_json if is_json else self._read_table)(text)
        if not self.paths:
            raise ValueError(f"{self.name} lists no files")
        return self

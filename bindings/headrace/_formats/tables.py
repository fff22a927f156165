"""Reads a list that is CSV, as spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, islice, product, repeat
from operator import contains, itemgetter
from typing import Any, NamedTuple, TextIO

from headrace._compat.warning import warn
from headrace._formats.listing import PATH_NAMES, ROWS_AT_ONCE, Listing, plain

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_MOST_TOTALS = 10  # rows at the end that only their place tells from samples
_HINT = re.compile(r'\A\ufeff?("?sep=.?"?[,;]*)?')  # Excel's
_LINE_END = re.compile(r"\r\n?|\n")
_OTHER_FILE = re.compile(r"\S[/\\]\S+\.\w{2,4}$|^\S+\.[A-Za-z]\w{1,3}$")
_TOTALS = re.compile(r"\b((sub)?totals?|sum|summe|gesamt|average|mean|count)\b", re.IGNORECASE)

_Row = tuple[int, list[str]]  # with its line's number
_Chunk = tuple[Sequence[int], list[list[str]]]


class _QuotationError(ValueError):
    pass


def _numbered(rows: list[list[str]], first: int) -> list[int]:
    """The line on which each row starts, and then the line after them."""
    spans = (1 + sum(len(_LINE_END.findall(cell)) for cell in cells) for cells in rows)
    return list(accumulate(spans, initial=first))


def _check_quotations(
    listing: Listing, numbers: Sequence[int], rows: list[list[str]], delimiter: str
) -> None:
    """Two stray marks would make one cell of the rows between them."""
    for line, cells in zip(numbers, rows, strict=True):
        inner = (text for cell in cells for text in _LINE_END.split(cell)[1:] if delimiter in text)
        if any(listing.has_extension(part) for text in inner for part in text.split(delimiter)):
            problem = "a quotation mark is out of place, and takes in the rows after it"
            raise listing.fault(line, problem, _QuotationError)


def _chunks(
    listing: Listing, lines: Iterable[str], delimiter: str, **options: Any
) -> Iterator[_Chunk]:
    """Without empty lines."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)
    while True:
        first = reader.line_num + 1
        rows: list[list[str]] = []
        try:
            rows += islice(reader, ROWS_AT_ONCE)
        except csv.Error as error:
            problem = f"a quotation mark is out of place ({error})"
            raise listing.fault(_numbered(rows, first)[-1], problem, _QuotationError) from None
        if not rows:
            return
        numbers: Sequence[int] = range(first, reader.line_num + 1)
        if len(numbers) != len(rows):
            numbers = _numbered(rows, first)[:-1]
            if options.get("strict"):
                _check_quotations(listing, numbers, rows, delimiter)
        if not all(rows):
            numbers, rows = list(compress(numbers, rows)), list(filter(None, rows))
        yield numbers, rows


def _tidy(chunks: Iterable[_Chunk]) -> Iterator[_Row]:
    """Without empty rows, and without the empty cells at a row's end."""
    for numbers, rows in chunks:
        for line, cells in zip(numbers, rows, strict=True):
            while cells and not cells[-1].strip(" \t\xa0\x1a"):
                cells.pop()
            if cells:
                yield line, cells


class _Start(NamedTuple):
    certainty: int  # 0 if no row names a file
    header: _Row | None
    place: int  # of the first row of data


def _find_start(listing: Listing, rows: list[_Row]) -> _Start:
    wanted = PATH_NAMES if listing.path == "auto" else [plain(listing.path)]
    signs = {3: listing.has_extension, 2: listing.is_file, 1: listing.may_be_file}
    for (certainty, is_path), (place, (_, cells)) in product(signs.items(), enumerate(rows)):
        column = next((column for column, cell in enumerate(cells) if is_path(cell)), None)
        if column is None and certainty == 3 and any(plain(cell) in wanted for cell in cells):
            return _Start(certainty, rows[place], place + 1)
        if column is None or (certainty < 3 and cells[0].startswith("#")):
            continue
        # The rows above may name files less clearly. Any other may be a header with unusual names,
        # a title or a comment.
        for first in range(place, 0, -1):
            above = rows[first - 1][1]
            if above[0].startswith("#"):
                return _Start(certainty, None, first)
            if len(above) != len(cells) or not listing.may_be_file(above[column]):
                return _Start(certainty, rows[first - 1], first)
        return _Start(certainty, None, 0)
    return _Start(0, None, len(rows))


def _choose_delimiter(listing: Listing, text: str) -> tuple[str, _Row | None, list[_Row]]:
    """With the header, and the rows up to the first of data."""
    best, best_rank = None, (0, 0)
    for delimiter in _DELIMITERS + " ":
        chunks = _chunks(listing, io.StringIO(text, newline=""), delimiter)
        rows = list(islice(_tidy(chunks), _MOST_TITLE_ROWS))
        certainty, header, start = _find_start(listing, rows)
        if start == len(rows):
            continue
        # Names may hold spaces, so these part cells only where nothing else does as well.
        width = len((header or rows[start])[1])
        rank = certainty, width if delimiter != " " else 0
        if rank > best_rank:
            best, best_rank = (delimiter, header, rows[: start + 1]), rank
    if best is None:
        raise ValueError(
            f"{listing.name} lists no files: expected rows under a header such as 'path,label', "
            f"or paths that end in one of {', '.join(listing.extensions)}"
        )
    return best


def _check_titles(listing: Listing, titles: list[_Row], header: _Row | None) -> None:
    for line, cells in titles:
        if any(map(_OTHER_FILE.search, cells)):
            raise listing.fault(line, "this row names a file of another kind, or add a header")
    names = list(filter(None, header[1])) if header else []
    is_from_pandas = names == [str(place) for place in range(len(names))]
    is_known = any(plain(name) in (*PATH_NAMES, plain(listing.path)) for name in names)
    if header and not is_from_pandas and not is_known and any(map(str.isdecimal, names)):
        warn(
            f"{listing.name}, line {header[0]}: {names!r:.200} is taken for the header, since it "
            "names no file that is there; add a header if it is a sample"
        )


def _is_bare(path: str) -> bool:
    return not any(mark in path for mark in "./\\")


class _Table:
    """Sorts the rows under the header into samples and the rest."""

    def __init__(self, listing: Listing, delimiter: str, header: _Row | None, first: _Row) -> None:
        self._listing, self._delimiter, self._has_header = listing, delimiter, bool(header)
        line, self._names = header or (first[0], [""] * len(first[1]))
        self._path, label = listing.choose_columns(line, self._names, first[1])
        self._label = self._path if label is None else label
        self._has_bare_names = _is_bare([*first[1], *self._names][self._path])
        self._doubtful: list[_Row] = []  # these are totals, if no sample follows them
        self._totals: list[_Row] = []

    def _add_at_once(self, numbers: Sequence[int], rows: list[list[str]]) -> bool:
        """If every row is surely a sample."""
        widths = set(map(len, rows))
        width = widths.pop() if len(widths) == 1 else 0
        if self._doubtful or width < len(self._names):
            return False
        if any(any(map(itemgetter(place), rows)) for place in range(len(self._names), width)):
            return False
        paths = list(map(itemgetter(self._path), rows))
        text = "\0".join(["", *paths, ""])
        starts = "\0".join(["", *map(itemgetter(0), rows)]) if self._path else text
        if "\0#" in starts or "\ufeff" in starts or "\x1a" in text:
            return False
        if self._has_header and f"\0{self._names[self._path]}\0" in text:
            return False
        if not any(all(map(contains, paths, repeat(mark))) for mark in "./\\") and not (
            self._has_bare_names and all(map(str.strip, paths)) and not _TOTALS.search(text)
        ):
            return False
        self._listing.add(numbers, paths, list(map(itemgetter(self._label), rows)))
        return True

    def _samples(self, rows: Iterable[_Row]) -> Iterator[_Row]:
        names, listing = self._names, self._listing
        for line, cells in rows:
            is_comment = cells[0].startswith("#") and not any(map(listing.has_extension, cells))
            if is_comment or (
                self._has_header and [cells[0].lstrip("\ufeff"), *cells[1:]] == names
            ):
                continue
            if len(cells) > len(names):
                problem = f"there are {len(cells)} cells for {len(names)} columns"
                raise listing.fault(
                    line, f"{problem}; a cell with {self._delimiter!r} needs quotes"
                )
            cells.extend([""] * (len(names) - len(cells)))
            path = cells[self._path].strip()
            if _is_bare(path) and not any(map(listing.has_extension, cells)):
                has_word = any(map(_TOTALS.search, [path] if self._has_bare_names else cells))
                is_few = len(self._doubtful) < _MOST_TOTALS
                self._has_bare_names |= not is_few
                may_be_totals = has_word or (path and not self._has_bare_names)
                if may_be_totals and not listing.is_file(path):
                    (self._totals if has_word else self._doubtful).append((line, cells))
                    continue
            yield from self._doubtful
            self._doubtful.clear()
            yield line, cells

    def add(self, numbers: Sequence[int], rows: list[list[str]]) -> None:
        if not self._add_at_once(numbers, rows):
            samples = list(self._samples(_tidy([(numbers, rows)])))
            self._listing.add(
                [line for line, _ in samples],
                [cells[self._path] for _, cells in samples],
                [cells[self._label] for _, cells in samples],
            )

    def finish(self) -> None:
        if left_out := sorted(self._totals + self._doubtful):
            (line, cells), others = left_out[0], len(left_out) - 1
            warn(
                f"{self._listing.name}, line {line}: {cells!r:.200} names no file, and is left out "
                "as a row of totals" + f"; so are {others} more" * bool(others)
            )


def read(listing: Listing, file: TextIO) -> None:
    delimiter, header, top = _choose_delimiter(listing, _HINT.sub("", file.read(1 << 16)))
    listing.from_semicolons = delimiter == ";"
    _check_titles(listing, top[:-1], header)

    def read_rows(**options: Any) -> None:
        file.seek(0)
        lines = chain([_HINT.sub("", file.readline())], file)
        chunks = _chunks(listing, lines, delimiter, **options)
        table = None
        for numbers, rows in chunks:
            if table is None:
                skipped = sum(line < top[-1][0] for line in numbers)
                numbers, rows = numbers[skipped:], rows[skipped:]
                table = _Table(listing, delimiter, header, top[-1]) if rows else None
            if table:
                table.add(numbers, rows)
        if table:
            table.finish()

    try:
        read_rows(strict=True)
    except _QuotationError:
        if delimiter != "\t":
            raise
        # Corpora with tabs often leave the quotation marks in their sentences as they are.
        listing.clear()
        read_rows(quoting=csv.QUOTE_NONE)

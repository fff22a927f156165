"""Reads a list that is JSON Lines, or one JSON array."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, TextIO

from headrace._formats.labels import CLASS_NAMES, TEXT_NAMES
from headrace._formats.listing import Listing, plain

_LETTERS_AT_ONCE = 1 << 14
_BETWEEN_RECORDS = re.compile(r"[\s,\x1a\ufeff]*")
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)

_Chunk = tuple[Sequence[int], list[Any]]  # the lines' numbers, and the values


class _Reader:
    """Holds only a piece of the file at a time."""

    def __init__(self, listing: Listing, file: TextIO) -> None:
        self._listing, self._file = listing, file
        self._text, self._line = "", 1  # what is left of the piece, and where that starts

    def _skip(self, end: int) -> None:
        gap = _BETWEEN_RECORDS.match(self._text, end)
        end = gap.end() if gap else end
        self._line += self._text.count("\n", 0, end)
        self._text = self._text[end:]

    def _read_more(self) -> bool:
        more = self._file.read(max(_LETTERS_AT_ONCE, len(self._text)))
        self._text += more.replace("\r\n", "\n")
        self._skip(0)
        return bool(more)

    def _whole_lines(self) -> _Chunk | None:
        """In one call of the decoder, if each line is one record."""
        lines = self._text[: self._text.rfind("\n") + 1]
        count = lines.count("\n")
        try:
            records = _DECODER.decode("[" + lines[:-1].replace("}\n{", "},{") + "]")
        except (ValueError, RecursionError):
            return None
        if not count or len(records) != count or lines.count("}\n{") != count - 1:
            return None
        numbers = range(self._line, self._line + count)
        self._skip(len(lines))
        return numbers, records

    def _one_by_one(self) -> tuple[_Chunk, Exception | None]:
        """Up to the first that is cut off or is not JSON, and then what is wrong with that."""
        text, line, start = self._text, self._line, 0
        numbers, records, problem = [], [], None
        while start < len(text):
            try:
                record, end = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                problem = error
                break
            numbers.append(line)
            records.append(record)
            end = gap.end() if (gap := _BETWEEN_RECORDS.match(text, end)) else end
            line, start = line + text.count("\n", start, end), end
        self._skip(start)
        return (numbers, records), problem

    def chunks(self) -> Iterator[_Chunk]:
        has_more = self._read_more()
        is_array = self._text.startswith("[")
        self._skip(int(is_array))
        problem = None
        while has_more:
            has_more = self._read_more()
            if chunk := self._whole_lines():
                yield chunk
            if not (chunk and has_more):
                chunk, problem = self._one_by_one()
                yield chunk
        if is_array and self._text.startswith("]"):
            self._skip(1)
        elif is_array and not self._text:
            raise self._listing.fault(self._line, "this is not JSON: the array does not end")
        if self._text:
            cause = getattr(problem, "msg", problem)
            raise self._listing.fault(self._line, f"this is not JSON: {cause}")


def _has_label(keys: Any) -> bool:
    return not {*CLASS_NAMES, *TEXT_NAMES}.isdisjoint(map(plain, keys))


def _check(listing: Listing, line: int, record: Any, keys: list[str]) -> None:
    if not isinstance(record, dict):
        raise listing.fault(line, "a record should be an object, with a path and a label")
    if len(keys) == 1 and listing.label and _has_label(record):
        raise listing.fault(line, "this record has a label, and the first one has none")
    for key in keys:
        if not isinstance(record.get(key), str):
            found = f"is {json.dumps(record[key]):.60}" if key in record else "is missing"
            raise listing.fault(line, f"{key!r} {found}; it should be a text or a number")


def _columns(listing: Listing, records: list[Any], keys: list[str]) -> list[list[str]] | None:
    """None if any record is at fault."""
    try:
        columns = [list(map(itemgetter(key), records)) for key in keys]
    except (KeyError, TypeError):
        return None
    if len(keys) == 1 and listing.label and _has_label(set(chain.from_iterable(records))):
        return None
    return columns if all(set(map(type, column)) <= {str} for column in columns) else None


def read(listing: Listing, file: TextIO) -> None:
    keys: list[str] = []
    for lines, records in _Reader(listing, file).chunks():
        if not records:
            continue
        if not keys:
            _check(listing, lines[0], first := records[0], [])
            places = listing.choose_columns(lines[0], list(first), list(first.values()))
            keys = [list(first)[place] for place in places if place is not None]
        if columns := _columns(listing, records, keys):
            listing.add(lines, columns[0], columns[-1])
        else:
            for line, record in zip(lines, records, strict=True):
                _check(listing, line, record, keys)

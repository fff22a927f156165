"""Turns the text of labels into numbers, classes or transcripts, and never guesses in silence."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from headrace._compat.warning import warn
from headrace._core import LabelKind
from headrace._formats import catalog
from headrace._formats.catalog import Catalog

LabelType = Literal["auto", "int", "float", "class", "text"]

# What the column, or the extension in a shard, is usually called.
CLASS_NAMES = ("label", "class", "target", "category", "cls", "class_id", "class_name", "y")
TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "caption", "txt")

_TYPES = ("auto", "int", "float", "class", "text")
_BETWEEN, _STAND_IN = "\0", "\udfff\udfff\udbff"  # no text has such surrogates
_EXACT_FLOATS = 2**53
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+", re.ASCII)
_NUMBER_LIKE = re.compile(r"[+-]?\d[\d.,' \xa0\u202f]*%?")


class Texts:
    """Many short texts. Each takes one byte more than its letters, where a str takes fifty."""

    def __init__(self) -> None:
        self.packed: list[bytes] = []

    def extend(self, texts: Sequence[str]) -> None:
        joined = _BETWEEN.join(texts)
        if joined.count(_BETWEEN) >= len(texts):
            joined = _BETWEEN.join(text.replace(_BETWEEN, _STAND_IN) for text in texts)
        if texts:
            self.packed.append(joined.encode(errors="surrogatepass"))

    def chunks(self) -> Iterator[list[str]]:
        for packed in self.packed:
            joined = packed.decode(errors="surrogatepass")
            texts = joined.split(_BETWEEN)
            if _STAND_IN in joined:
                texts = [text.replace(_STAND_IN, _BETWEEN) for text in texts]
            yield texts

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.chunks())


@dataclass(frozen=True)
class Labels:
    texts: Texts | None  # None where there are no labels
    where: Callable[[int], str]  # names the origin of one
    column: str = ""
    from_semicolons: bool = False  # a spreadsheet parts cells so where commas are decimal marks


def _numeral(text: str, decimal_comma: bool) -> str | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    if decimal_comma:
        if _GROUPED.fullmatch(text):  # 1.234 may be either of two numbers there
            return None
        text = text.replace(",", ".")
    return text if _NUMBER.fullmatch(text) else None


class _Converter:
    """It works on the distinct texts, which are usually few."""

    def __init__(self, labels: Labels, texts: Texts) -> None:
        self._labels, self._texts = labels, texts
        self.clean = {text: unicodedata.normalize("NFC", text.strip()) for text in set(texts)}
        dotted = [text for text in self.clean.values() if "." in text]
        comma = labels.from_semicolons and (
            any("," in text for text in self.clean) or all(map(_GROUPED.fullmatch, dotted))
        )
        self.numerals = {text: _numeral(clean, comma) for text, clean in self.clean.items()}

    def _first(self, wanted: set[str]) -> tuple[str, str]:
        index, text = next(row for row in enumerate(self._texts) if row[1] in wanted)
        return self._labels.where(index), text

    def _look_up(self, values: Mapping[str, float], kind: str) -> Iterator[NDArray[Any]]:
        for texts in self._texts.chunks():
            yield np.fromiter(map(values.__getitem__, texts), kind, len(texts))

    def refuse(self, is_bad: Callable[[str], object], problem: str) -> None:
        if bad := set(filter(is_bad, self.clean)):
            where, text = self._first(bad)
            raise ValueError(f"{where}: the label {text!r:.100} {problem}")

    def is_fraction(self, text: str) -> bool:
        number = Decimal(self.numerals[text] or 0)
        return number != number.to_integral_value()

    def guess_type(self) -> str:
        if not any(self.numerals[text] or _NUMBER_LIKE.fullmatch(text) for text in self.clean):
            return "class"
        self.refuse(
            lambda text: not self.numerals[text],
            "is no plain number, though labels here look like numbers; correct it, or pass "
            "label_type='class' if they are names",
        )
        return "float" if any(map(self.is_fraction, self.clean)) else "int"

    def numbers(self, whole: bool) -> Iterator[NDArray[Any]]:
        self.refuse(lambda text: not self.numerals[text], "is no plain number")
        values = {text: Decimal(numeral or 0) for text, numeral in self.numerals.items()}
        if not whole:
            self.refuse(lambda text: math.isinf(values[text]), "is too large")
            return self._look_up({text: float(value) for text, value in values.items()}, "f8")
        self.refuse(self.is_fraction, "is not a whole number")
        self.refuse(lambda text: abs(values[text]) >= 2**63, "is too large")
        return self._look_up({text: int(value) for text, value in values.items()}, "i8")

    def warn_of_twins(self) -> None:
        seen: dict[str, str] = {}
        for text, name in sorted(self.clean.items()):
            plain = " ".join(unicodedata.normalize("NFKC", name).casefold().strip(".\0").split())
            if (twin := seen.setdefault(plain, name)) != name:
                warn(
                    f"{self._first({text})[0]}: {name!r:.100} and "
                    f"{twin!r:.100} count as two classes; correct one, or pass classes="
                )
                return

    def class_numbers(self, classes: Sequence[str]) -> Iterator[NDArray[Any]]:
        numbers = {unicodedata.normalize("NFC", name): n for n, name in enumerate(classes)}
        self.refuse(lambda text: self.clean[text] not in numbers, "is not one of the classes")
        return self._look_up({text: numbers[name] for text, name in self.clean.items()}, "i8")


def _with_plain_numbers(
    files: Catalog, texts: Texts, from_semicolons: bool, label_type: str
) -> Catalog | None:
    """Numbers may all differ, so the usual ones are read without a table of them. None leaves the
    labels to the converter, which knows the other forms and names any fault."""
    allowed = b"0123456789+-eE\0" + (b"," if from_semicolons else b".")
    if any(packed.translate(None, allowed) for packed in texts.packed):
        return None
    chunks = (np.array(packed.replace(b",", b".").split(b"\0"), "f8") for packed in texts.packed)
    try:
        files = catalog.with_numbers(files, chunks, LabelKind.REAL)
    except ValueError:
        return None
    reals = files.numbers()
    parts = np.array_split(reals, len(texts.packed) // 100 + 1)
    if not -_EXACT_FLOATS < reals.min() <= reals.max() < _EXACT_FLOATS:
        return None
    is_whole = all((part == np.trunc(part)).all() for part in parts)
    if label_type == "float" or not is_whole:
        return None if label_type == "int" else files
    if any(b"e" in packed.lower() for packed in texts.packed):  # 1e-999 is no whole number
        return None
    return catalog.with_numbers(files, (part.astype("i8") for part in parts), LabelKind.INTEGER)


def _as_details(texts: list[str]) -> list[bytes]:
    at_once = _BETWEEN.join(map(str.strip, texts)).encode(errors="replace").split(b"\0")
    is_whole = len(at_once) == len(texts)
    return at_once if is_whole else [text.strip().encode(errors="replace") for text in texts]


def check_options(label_type: str, classes: Sequence[str] | None) -> None:
    if label_type not in _TYPES:
        raise ValueError(f"label_type should be one of {_TYPES}, but got {label_type!r}")
    if classes is None:
        return
    if label_type not in ("auto", "class"):
        raise ValueError(f"classes does not go with label_type={label_type!r}")
    if isinstance(classes, str | Mapping | Set) or not all(isinstance(c, str) for c in classes):
        raise ValueError("classes should be a list of names, in the order of their numbers")
    if len(set(classes)) != len(classes):
        raise ValueError("classes holds a name twice")


def attach(
    files: Catalog, labels: Labels, label_type: str, classes: Sequence[str] | None
) -> tuple[Catalog, list[str]]:
    """The catalog with its labels, and the names of the classes if it has such. The catalog that
    is given is used up."""
    if labels.texts is None:
        files.numbers().fill(-1)
        return files, []
    if classes is not None:
        label_type = "class"
    if label_type == "text" or (label_type == "auto" and labels.column in TEXT_NAMES):
        chunks = map(_as_details, labels.texts.chunks())
        return catalog.with_details(files, chunks, LabelKind.TEXT), []
    if label_type != "class" and (
        plain := _with_plain_numbers(files, labels.texts, labels.from_semicolons, label_type)
    ):
        return plain, []
    converter = _Converter(labels, labels.texts)
    converter.refuse(lambda text: not text.strip(), "is empty")
    label_type = converter.guess_type() if label_type == "auto" else label_type
    if label_type != "class":
        kind = LabelKind.INTEGER if label_type == "int" else LabelKind.REAL
        return catalog.with_numbers(files, converter.numbers(label_type == "int"), kind), []
    names = sorted(set(converter.clean.values())) if classes is None else list(classes)
    if classes is None:
        converter.warn_of_twins()
    return catalog.with_numbers(files, converter.class_numbers(names), LabelKind.INTEGER), names

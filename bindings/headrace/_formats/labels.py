"""Turns the text of labels into numbers, classes or transcripts, and never guesses in silence."""

from __future__ import annotations

import math
import re
import unicodedata
from array import array
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from headrace._compat.warning import warn
from headrace._core import LabelKind
from headrace._formats import catalog
from headrace._formats.catalog import Catalog

LabelType = Literal["auto", "int", "float", "class", "text"]

# What the column, or the extension in a shard, is usually called.
CLASS_NAMES = ("label", "class", "target", "category", "cls", "class_id", "class_name", "y")
TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "caption", "txt")

_TYPES = ("auto", "int", "float", "class", "text")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+", re.ASCII)
_NUMBER_LIKE = re.compile(r"[+-]?\d[\d.,' \xa0\u202f]*%?")


@dataclass(frozen=True)
class Labels:
    texts: Sequence[str] | None  # None where there are no labels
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

    def __init__(self, labels: Labels, texts: Sequence[str]) -> None:
        self._labels, self._texts = labels, texts
        self.clean = {text: unicodedata.normalize("NFC", text.strip()) for text in set(texts)}
        dotted = [text for text in self.clean.values() if "." in text]
        comma = labels.from_semicolons and (
            any("," in text for text in self.clean) or all(map(_GROUPED.fullmatch, dotted))
        )
        self.numerals = {text: _numeral(clean, comma) for text, clean in self.clean.items()}

    def refuse(self, is_bad: Callable[[str], object], problem: str) -> None:
        if bad := set(filter(is_bad, self.clean)):
            index = next(index for index, text in enumerate(self._texts) if text in bad)
            text = self._texts[index]
            raise ValueError(f"{self._labels.where(index)}: the label {text!r:.100} {problem}")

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

    def numbers(self, whole: bool) -> array[int] | array[float]:
        self.refuse(lambda text: not self.numerals[text], "is no plain number")
        values = {text: Decimal(numeral or 0) for text, numeral in self.numerals.items()}
        if not whole:
            self.refuse(lambda text: math.isinf(values[text]), "is too large")
            return array("d", (float(values[text]) for text in self._texts))
        self.refuse(self.is_fraction, "is not a whole number")
        self.refuse(lambda text: abs(values[text]) >= 2**63, "is too large")
        return array("q", (int(values[text]) for text in self._texts))

    def warn_of_twins(self) -> None:
        seen: dict[str, str] = {}
        for text, name in sorted(self.clean.items()):
            plain = " ".join(unicodedata.normalize("NFKC", name).casefold().strip(".\0").split())
            if (twin := seen.setdefault(plain, name)) != name:
                warn(
                    f"{self._labels.where(self._texts.index(text))}: {name!r:.100} and "
                    f"{twin!r:.100} count as two classes; correct one, or pass classes="
                )
                return

    def class_numbers(self, classes: Sequence[str]) -> array[int]:
        numbers = {unicodedata.normalize("NFC", name): n for n, name in enumerate(classes)}
        self.refuse(lambda text: self.clean[text] not in numbers, "is not one of the classes")
        return array("q", (numbers[self.clean[text]] for text in self._texts))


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
    """The catalog with its labels, and the names of the classes if it has such."""
    if labels.texts is None:
        return catalog.with_numbers(files, array("q", [-1]) * len(files)), []
    if classes is not None:
        label_type = "class"
    if label_type == "text" or (label_type == "auto" and labels.column in TEXT_NAMES):
        texts = [text.strip().encode(errors="replace") for text in labels.texts]
        return catalog.with_details(files, texts, LabelKind.TEXT), []
    converter = _Converter(labels, labels.texts)
    converter.refuse(lambda text: not text.strip(), "is empty")
    label_type = converter.guess_type() if label_type == "auto" else label_type
    if label_type != "class":
        return catalog.with_numbers(files, converter.numbers(label_type == "int")), []
    names = sorted(set(converter.clean.values())) if classes is None else list(classes)
    if classes is None:
        converter.warn_of_twins()
    return catalog.with_numbers(files, converter.class_numbers(names)), names

"""Turns the bytes of users' text files into text."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, TextIO

from headrace._compat.warning import warn
from headrace._remote import client, urls
from headrace._remote.requests import Access

LARGEST_TEXT = 4 << 30

# The first that fits is taken. The library's own ranking takes some short UTF-8 for Windows-1252.
_CERTAIN = ("utf_8", "utf_16", "utf_32")
_PREFERRED = (*_CERTAIN, "cp1252")
_OTHERS = ("cp932", "gb18030", "cp949", "cp950", "cp1250", "cp1251", "mac_roman")
_BLOCK = 4096
_MOST_EVIDENCE = 1 << 20
_NOT_TEXT = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


def encoding_of(content: bytes) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(
        content,
        cp_isolation=[*_PREFERRED, *_OTHERS],
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    fitting = [name for match in matches for name in match.could_be_from_charset]
    return next((name for name in (*_PREFERRED, *fitting) if name in fitting), "utf_8")


def warn_if_guessed(name: str, encoding: str, advice: str) -> None:
    if encoding not in _CERTAIN:
        warn(
            f"{name} is not UTF-8, and is read in the encoding {encoding}, which is a guess; "
            f"if its letters come out wrong, {advice}"
        )


def _evidence(file: BinaryIO) -> bytes:
    """A large file is not held whole. Plain ASCII says nothing of the encoding."""
    found = bytearray()
    for block in iter(partial(file.read, _BLOCK), b""):
        if not block.isascii() or not found[-1:].isascii():
            found += block
        if len(found) >= _MOST_EVIDENCE and block[-2:].isascii():  # so that no letter is cut
            break
    return bytes(found)


def _open(path: str, access: Access) -> BinaryIO:
    if not urls.is_url(path):
        return open(path, "rb")
    return io.BytesIO(client.fetch(access.request(path, most=LARGEST_TEXT)))


@contextmanager
def open_text(source: str, access: Access, encoding: str | None, advice: str) -> Iterator[TextIO]:
    """It can seek, and its line ends and any byte order mark are as in the file."""
    path = urls.shown(source)
    with _open(source, access) as opened:
        file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read(LARGEST_TEXT + 1))
        if file.seek(0, os.SEEK_END) > LARGEST_TEXT:
            raise ValueError(f"{path} is larger than the limit of {LARGEST_TEXT >> 30} GiB")
        file.seek(0)
        if file.read(4).startswith(_NOT_TEXT):
            raise ValueError(f"{path} is a workbook or is compressed; save it as plain text")
        if encoding is None:
            file.seek(0)
            encoding = encoding_of(_evidence(file))
            warn_if_guessed(path, encoding, advice)
        file.seek(0)
        with io.TextIOWrapper(file, encoding, newline="") as text:
            try:
                yield text
            except UnicodeError as error:
                cause = str(error)
                if isinstance(error, UnicodeDecodeError):
                    cause = f"see byte {file.tell() - len(error.object) + error.start}"
                raise ValueError(f"{path} is not in the encoding {encoding}: {cause}") from None

"""Where a sample's bytes are."""

import os
from typing import NamedTuple

from headrace._core import WHOLE_FILE, stamp_of
from headrace._remote.requests import CHANGED

FilePath = str | os.PathLike[str]


class Place(NamedTuple):
    """A span of a file; or else bytes in memory, in two parts. C reads the fields by name."""

    name: str
    path: bytes | None = None
    offset: int = 0
    size: int = WHOLE_FILE
    stamp: int = 0  # of the file in which the span was found, unless any version will do
    head: bytes = b""
    body_address: int = 0
    body_size: int = 0

    def read(self) -> bytes:
        if self.path is None:
            return self.head
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            content = file.read(-1 if self.size == WHOLE_FILE else self.size)
        if self.stamp and stamp_of(self.path) != self.stamp:
            raise ValueError(f"{os.fsdecode(self.path)} {CHANGED}")
        return content


NOWHERE = Place("")


def place_of(file: object) -> Place:
    if isinstance(file, bytes | bytearray | memoryview):
        return Place("the file in memory", head=bytes(file))
    if not isinstance(file, str | os.PathLike):
        raise TypeError(f"expected a path or a file's bytes, but got {type(file).__name__}")
    return Place(os.fsdecode(file), os.fsencode(file))

"""What is asked of remote storage, and the form in which it comes back."""

from __future__ import annotations

import builtins
import hashlib
import importlib.util
import io
import json
import multiprocessing.context
import os
import pickle
import struct
import time
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from headrace import _core
from headrace._core import WHOLE_FILE, PartKind
from headrace._remote import urls

CHANGED = "has changed since it was indexed; make the dataset again"
NO_VERSION = "unknown"  # starts the version of an object that has neither an ETag nor a date

_USUAL_CACHE_SIZE = 16 << 30
_PART_HEAD = struct.Struct("".join(_core.PART_HEAD_LAYOUT["formats"]))


def require_extra(url: str) -> None:
    if importlib.util.find_spec("obstore") is None:
        raise ImportError(f"to read {urls.shown(url)}, install headrace[remote]", name="obstore")


class Storage(NamedTuple):
    """A user's storage_options."""

    settings: bytes = b""  # those that are for obstore, pickled
    cache: str | None = None
    cache_size: int = 0
    trusted_since: float | None = None  # what was cached before must be checked; None for all

    def __repr__(self) -> str:
        return "<storage options>"

    @classmethod
    def of(cls, options: Mapping[str, Any] | None, trusted_since: float | None = None) -> Storage:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options should be a dict, not {type(options).__name__}")
        settings = dict(sorted((options or {}).items()))
        cache, size = settings.pop("cache", None), settings.pop("cache_size", _USUAL_CACHE_SIZE)
        if not isinstance(size, int | float) or not 1 <= size < 2**62:
            raise ValueError(f"cache_size should be a number of bytes, but got {size!r}")
        file = io.BytesIO()
        if settings:
            pickler = pickle.Pickler(file)
            pickler.fast = True  # so that equal options give equal bytes
            pickler.dump(settings)
        folder = None if cache is None else os.path.abspath(os.path.expanduser(os.fsdecode(cache)))
        return cls(file.getvalue(), folder, int(size), trusted_since)


class Access:
    """A dataset's options, which go only to the stores that its maker has named."""

    def __init__(self, options: Mapping[str, Any] | None = None, *named: object) -> None:
        self._own = Storage.of(options, time.time())
        self._others = self._own._replace(settings=b"")
        self._stores: set[str] = set()
        for path in named:
            self.add(path)

    def __getstate__(self) -> dict[str, Any]:
        """A worker belongs to this run. Any other copy may be opened in a later one."""
        is_for_worker = multiprocessing.context.get_spawning_popen() is not None
        return {**vars(self), "is_for_worker": is_for_worker}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        if not vars(self).pop("is_for_worker"):
            self._own = self._own._replace(trusted_since=time.time())
            self._others = self._own._replace(settings=b"")

    def add(self, path: Any) -> None:
        if urls.is_url(path):
            require_extra(path)
            self._stores.add(urls.store_of(path))

    def add_listed(self, path: str) -> None:
        """A list's first file. A list from the web cannot send the options to another server."""
        if not (self._stores and urls.is_web(path)):
            self.add(path)

    def request(self, url: str, **details: Any) -> Request:
        is_named = urls.store_of(url) in self._stores
        return Request(url, self._own if is_named else self._others, **details)


class Request(NamedTuple):
    url: str
    storage: Storage
    offset: int = 0
    size: int = WHOLE_FILE
    version: str = ""  # that the object must have
    most: int = _core.MAX_FILE_BYTES
    # "head" gives its version and size, and "list" the names below it, both as JSON.
    action: Literal["get", "head", "list"] = "get"

    def __repr__(self) -> str:
        return f"<{self.action} {urls.shown(self.url)}>"

    def name(self) -> bytes:
        """Equal for requests that give the same bytes."""
        asked = f"{self.action} {self.offset} {self.size} {self.version} {self.url}\0"
        content = asked.encode(errors="surrogatepass") + self.storage.settings
        return hashlib.blake2b(content, digest_size=16).digest()


class Part(NamedTuple):
    """As in datasets/fetched.h."""

    kind: int
    content: Any = b""

    @classmethod
    def of_error(cls, kind: type[Exception], text: str) -> Part:
        return cls(PartKind.ERROR, json.dumps([kind.__name__, text]).encode())

    def pieces(self, request: Request | None) -> list[Any]:
        name = request.name() if request else b""
        place = (zlib.crc32(os.fsencode(request.url)), request.offset) if request else (0, 0)
        return [
            _PART_HEAD.pack(self.kind, len(name), len(self.content), *place),
            name,
            self.content,
        ]

    def open(self) -> bytes | None:
        """None if its file has left the cache meanwhile."""
        if self.kind == PartKind.ERROR:
            kind, text = json.loads(self.content)
            raise getattr(builtins, kind)(text)
        if self.kind == PartKind.BYTES:
            return bytes(self.content)
        try:
            with open(self.content[:-1], "rb", buffering=0) as file:
                file.seek(_core.CACHE_HEAD)
                return file.read()
        except OSError:
            return None


def parts_in(fetched: bytes) -> Iterator[tuple[bytes, Part]]:
    end = 0
    while end < len(fetched):
        head = _core.PartHead._make(_PART_HEAD.unpack_from(fetched, end))
        start = end + _PART_HEAD.size + head.name_size
        end = start + head.size
        yield fetched[start - head.name_size : start], Part(head.kind, fetched[start:end])

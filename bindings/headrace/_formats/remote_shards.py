"""The members of a remote tar archive. They are found once, and kept on disk for that version."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from headrace._compat.warning import warn
from headrace._formats import tar
from headrace._remote import client, reading, urls
from headrace._remote.requests import NO_VERSION, Access

_FORMAT = 1
_OPENED_AT_ONCE = 16
_LARGE_READ = 4 << 20  # costs about as much as the wait for its first byte
_SMALL_READ = 64 << 10


@dataclass(frozen=True)
class RemoteArchive:
    version: str
    members: dict[bytes, tuple[int, int]]
    labels: dict[int, bytes]  # by their offsets

    def read(self, size: int, offset: int) -> bytes:
        return self.labels[offset] if size else b""


class _Ranges:
    """Headers that lie near each other are read together, and large members are passed over."""

    def __init__(
        self, url: str, access: Access, version: str, size: int, given_up: threading.Event
    ) -> None:
        self.name, self.version, self.size, self._given_up = (
            urls.shown(url),
            version,
            size,
            given_up,
        )
        request = access.request(url, version=version)
        self._request = request._replace(storage=request.storage._replace(cache=None))
        self._start, self._block, self._last = 0, b"", 0

    def read(self, size: int, offset: int) -> bytes:
        size = max(min(size, self.size - offset), 0)
        if size and not self._start <= offset <= self._start + len(self._block) - size:
            if self._given_up.is_set():
                raise InterruptedError
            is_dense = 0 < offset < self._last + _LARGE_READ // 4
            wanted = min(max(size, _LARGE_READ if is_dense else _SMALL_READ), self.size - offset)
            self._block = client.fetch(self._request._replace(offset=offset, size=wanted))
            self._start = offset
        self._last = offset
        return self._block[offset - self._start : offset - self._start + size]


def _scan(ranges: _Ranges, kept: Sequence[str]) -> RemoteArchive:
    labels = {}

    def note(name: bytes, offset: int, size: int) -> None:
        if size <= tar.LONGEST_LABEL and os.fsdecode(name).lower().endswith(tuple(kept)):
            labels[offset] = ranges.read(size, offset)

    members = tar.members(ranges.read, ranges.size, ranges.name, note)
    # A hard link may have another extension than its file.
    for name, (offset, length) in members.items():
        if offset not in labels:
            note(name, offset, length)
    return RemoteArchive(ranges.version, members, labels)


def dumps(archive: RemoteArchive) -> str:
    members = [[name.decode("latin-1"), *span] for name, span in archive.members.items()]
    labels = [[offset, content.decode("latin-1")] for offset, content in archive.labels.items()]
    return json.dumps(
        {"format": _FORMAT, "version": archive.version, "members": members, "labels": labels}
    )


def loads(text: bytes) -> RemoteArchive | None:
    """None unless it is whole, and of this format."""
    try:
        saved = json.loads(text)
        members = {name.encode("latin-1"): (at, size) for name, at, size in saved["members"]}
        labels = {offset: content.encode("latin-1") for offset, content in saved["labels"]}
        return (
            RemoteArchive(saved["version"], members, labels) if saved["format"] == _FORMAT else None
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


@contextlib.contextmanager
def _locked(folder: str, name: str) -> Iterator[int | None]:
    """Ranks that start together wait for the one that is first."""
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        file = os.open(os.path.join(folder, name), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        warn(f"the shards' indexes cannot be kept in {folder}: {error.strerror}")
        yield None
        return
    try:
        with contextlib.suppress(OSError):  # not every file system has locks
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file
    finally:
        os.close(file)


def _open(
    url: str, access: Access, kept: Sequence[str], given_up: threading.Event
) -> RemoteArchive:
    version, size = reading.describe(url, access)
    scan = functools.partial(_scan, _Ranges(url, access, version, size, given_up), kept)
    if version.startswith(NO_VERSION):
        return scan()
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = access.request(url).storage.cache or os.path.join(usual, "headrace")
    name = hashlib.sha256(ascii([url, version, size, *kept]).encode()).hexdigest()
    with _locked(os.path.join(folder, "indexes"), name) as file:
        if file is not None and (known := loads(os.pread(file, os.fstat(file).st_size, 0))):
            return known
        archive = scan()
        if file is not None:
            with contextlib.suppress(OSError):  # a part of one is not taken for an index
                os.ftruncate(file, os.pwrite(file, dumps(archive).encode(), 0))
        return archive


def open_archives(paths: Sequence[str], access: Access, kept: Sequence[str]) -> list[RemoteArchive]:
    """`kept` are the endings of the members that may be labels."""
    if not paths:
        return []
    given_up = threading.Event()
    # Unlike an executor's, its threads do not hold up the program's end after a Ctrl-C.
    with ThreadPool(min(len(paths), _OPENED_AT_ONCE)) as pool:
        try:
            return list(pool.imap(lambda url: _open(url, access, kept, given_up), paths))
        finally:
            given_up.set()

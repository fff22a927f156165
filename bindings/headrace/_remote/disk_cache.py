"""Objects on local disk, for any number of processes.

An entry is a head, with the object's version and size, and then its bytes. It is renamed into place
once it is whole. Its time says when the store last confirmed that version.

Epochs visit every sample in turn, so dropping the oldest entry would drop each before its next use.
Only entries that this run has not used make room; after that, the cache keeps what it has.
"""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace._core import CACHE_HEAD

_FORMAT = "objects-1"
_FOLDERS = 256
_BLOCK = 4096  # a file takes a whole number of these
_SECONDS_FULL = 60  # before it looks for room again
_CLOCK_TICK = 0.02  # a file's time may lag by this


class Entry(NamedTuple):
    path: str
    version: str
    confirmed: float


def _taken(size: int) -> int:
    return size + -size % _BLOCK


class DiskCache:
    def __init__(self, folder: str, limit: int) -> None:
        self._root, self._folder, self._limit = folder, os.path.join(folder, _FORMAT), limit
        self._next_folder, self._full_until = 0, 0.0

    def path_of(self, name: str) -> str:
        digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        return f"{self._folder}/{digest[:2]}/{digest[2:]}"

    def find(self, path: str) -> Entry | None:
        try:
            file = os.open(path, os.O_RDONLY)
            try:
                status, head = os.fstat(file), os.read(file, CACHE_HEAD)
            finally:
                os.close(file)
            size, _, version = head.rstrip().decode().partition(" ")
            is_whole = int(size) == status.st_size - CACHE_HEAD
        except (OSError, ValueError):
            return None
        return Entry(path, version, status.st_mtime) if is_whole else None

    def confirm(self, path: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(path, (time.time(),) * 2)

    @contextlib.contextmanager
    def _account(self) -> Iterator[list[int | None]]:
        """The bytes that all processes have claimed, under a lock; None if that is not known."""
        os.makedirs(self._root, 0o700, exist_ok=True)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        file = os.open(f"{self._folder}/bytes", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            text = os.read(file, 32).strip()
            total = [int(text) if text.isdigit() else None]
            yield total
            os.pwrite(file, b"%-31d\n" % max(total[0] or 0, 0), 0)
        finally:
            os.close(file)

    def _entries(self, number: int) -> Iterator[tuple[str, os.stat_result]]:
        with (
            contextlib.suppress(FileNotFoundError),
            os.scandir(f"{self._folder}/{number:02x}") as found,
        ):
            for entry in found:
                with contextlib.suppress(FileNotFoundError):
                    yield entry.path, entry.stat()

    def _count(self) -> int:
        return sum(_taken(one.st_size) for n in range(_FOLDERS) for _, one in self._entries(n))

    def _make_room(self, total: int, wanted: int, since: float) -> int:
        """Returns the new total. What a killed process had claimed is given back by the count."""
        for _ in range(_FOLDERS):
            if total + wanted <= self._limit:
                return total
            for path, status in self._entries(self._next_folder):
                if status.st_mtime < since - _CLOCK_TICK:
                    os.unlink(path)
                    total -= _taken(status.st_size)
            self._next_folder = (self._next_folder + 1) % _FOLDERS
        return self._count()

    def _write(self, path: str, head: bytes, content: Any) -> None:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        partial = f"{path}.{os.getpid()}"
        try:
            with open(partial, "wb") as file:
                file.writelines([head, content])
            self.confirm(partial)
            os.replace(partial, path)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            raise

    def keep(self, path: str, version: str, content: Any, since: float) -> None:
        """If there is room. A full disk only leaves the object uncached."""
        head = f"{len(content)} {version}".encode().ljust(CACHE_HEAD)
        wanted = _taken(CACHE_HEAD + len(content))
        if len(head) > CACHE_HEAD or wanted > self._limit or time.monotonic() < self._full_until:
            return
        try:
            # The lock is held while it writes, so that a count never misses a claim.
            with self._account() as account:
                total = self._count() if account[0] is None else account[0]
                with contextlib.suppress(FileNotFoundError):
                    size = os.stat(path).st_size
                    os.unlink(path)
                    total -= _taken(size)
                total = self._make_room(total, wanted, since)
                fits = total + wanted <= self._limit
                account[0] = total + wanted * fits
                if fits:
                    self._write(path, head, content)
        except OSError:
            fits = False
        if not fits:
            self._full_until = time.monotonic() + _SECONDS_FULL

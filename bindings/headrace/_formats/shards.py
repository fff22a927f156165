"""WebDataset's shards: tar archives in which the files of one sample share the name up to its first
dot."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace._base.arguments import expand
from headrace._core import stamp_of
from headrace._formats import catalog, folders, tar
from headrace._formats.labels import CLASS_NAMES, TEXT_NAMES, Labels, Texts
from headrace._formats.place import FilePath
from headrace._formats.remote_shards import open_archives
from headrace._formats.text import encoding_of, warn_if_guessed
from headrace._remote import urls
from headrace._remote.requests import Access

_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")

_Files = dict[str, tuple[bytes, int, int]]  # by extension: the name, the offset and the size
# The options of an Index; and for each archive its digest, the stamp last seen, and whether that
# version of it has the digest.
Summary = tuple[tuple[tuple[str, ...], str, str | None], dict[str, tuple[bytes, int, bool]]]


def _without_braces(pattern: str) -> Iterator[str]:
    found = None if os.path.exists(pattern) else _RANGE.search(pattern)
    if found:
        numbers = range(int(found[1]), int(found[2]) + 1)
        choices: Iterable[str] = (str(number).zfill(len(found[1])) for number in numbers)
    elif not os.path.exists(pattern) and (found := _CHOICES.search(pattern)):
        choices = found[1].split(",")
    else:
        yield pattern
        return
    for choice in choices:
        yield from _without_braces(pattern[: found.start()] + choice + pattern[found.end() :])


def _local_matches(pattern: str) -> list[str]:
    if os.path.isfile(pattern):
        return [os.path.abspath(pattern)]
    wild = os.path.join(glob.escape(pattern), "*.tar") if os.path.isdir(pattern) else pattern
    if not (paths := sorted(glob.glob(wild))):
        raise FileNotFoundError(f"there is no shard {wild}")
    return list(map(os.path.abspath, paths))


def _remote_matches(pattern: str, access: Access) -> list[str]:
    """A URL is a folder unless it has a star, or its last part has an extension."""
    access.add(pattern)
    address = urls.shown(pattern)
    if "*" not in address:
        if "." in address.partition("://")[2].partition("/")[2].rpartition("/")[2]:
            return [pattern]
        pattern = urls.as_folder(pattern) + "*.tar"
    folder = pattern[: pattern.rindex("/", 0, pattern.index("*")) + 1]
    wild = pattern[len(folder) :]
    names = folders.find_objects(folder, ("",), access)
    found = [n for n in names if n.count("/") == wild.count("/") and fnmatch.fnmatchcase(n, wild)]
    if not found:
        raise FileNotFoundError(f"there is no shard {urls.shown(pattern)}")
    return [folder + urls.below(folder, name) for name in sorted(found)]


def find(shards: FilePath | Iterable[FilePath], access: Access) -> list[str]:
    return [
        path
        for given in ([shards] if isinstance(shards, str | os.PathLike) else shards)
        for one in _without_braces(expand(given))
        for path in (_remote_matches(one, access) if urls.is_url(one) else _local_matches(one))
    ]


class Archive(NamedTuple):
    members: dict[bytes, tuple[int, int]]
    read: tar.Read
    stamp: int = 0


@contextlib.contextmanager
def opened(path: str) -> Iterator[Archive]:
    """A local archive, which must not change meanwhile."""
    stamp = stamp_of(os.fsencode(path))
    with open(path, "rb", buffering=0) as file:
        with contextlib.suppress(OSError):  # or the kernel would read the data between headers
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        read = functools.partial(os.pread, file.fileno())
        yield Archive(tar.members(read, os.fstat(file.fileno()).st_size, path), read, stamp)
    if stamp_of(os.fsencode(path)) != stamp:
        raise ValueError(f"{path} changed while it was read; is it still being written?")


def group(members: dict[bytes, tuple[int, int]]) -> dict[bytes, _Files]:
    samples: dict[bytes, _Files] = {}
    for name, span in members.items():
        base = name.rpartition(b"/")[2]
        stem, _, extension = base.partition(b".")
        # Hidden files, as macOS adds them, have no stem. WebDataset keeps __names__ for itself.
        if stem and extension and not re.fullmatch(rb"__.*__", name.partition(b"/")[0]):
            key = name[: len(name) - len(base)] + stem
            samples.setdefault(key, {})[os.fsdecode(extension).lower()] = name, *span
    return samples


@dataclass
class Index:
    """`data` and `label` are extensions, or "auto"; `label` is None for none."""

    extensions: tuple[str, ...]
    data: str
    label: str | None
    digests: dict[str, bytes] = field(default_factory=dict)  # of all that is known of each archive
    versions: dict[str, str] = field(default_factory=dict)  # of the remote ones
    _archives: list[tuple[str, int]] = field(default_factory=list)
    _members: list[tuple[int, bytes, int, int]] = field(default_factory=list)
    _texts: Texts = field(default_factory=Texts)

    def _data_of(self, files: _Files) -> list[str]:
        if self.data != "auto":
            return [extension for extension in files if extension == self.data.lower().lstrip(".")]
        return [extension for extension in files if f".{extension}".endswith(self.extensions)]

    def _read_label(self, read: tar.Read, files: _Files, sample: str) -> bytes:
        extension = (self.label or "").lower().lstrip(".")
        if extension not in files:
            raise ValueError(f"{sample} has no .{extension} file for its label, only {[*files]}")
        _, offset, size = files[extension]
        if size > tar.LONGEST_LABEL:
            raise ValueError(f"{sample} has a label of more than {tar.LONGEST_LABEL} bytes")
        return read(size, offset)

    def _add_sample(self, read: tar.Read, files: _Files, sample: str) -> bytes | None:
        """Returns its label."""
        found = self._data_of(files)
        if len(found) != 1:
            raise ValueError(
                f"{sample} has {len(found)} files to load among {[*files]}; each sample needs one, "
                "whose extension data= can name"
            )
        if not self._members and self.label == "auto":
            known = (name for name in (*CLASS_NAMES, *TEXT_NAMES) if name in files)
            self.label = next(known, "auto")
        if self.label == "auto" and len(files) > 1:
            raise ValueError(f"{sample} has {[*files]}; name the label's with label=, or pass None")
        self._members.append((len(self._archives) - 1, *files[found[0]]))
        return None if self.label in (None, "auto") else self._read_label(read, files, sample)

    def _add_labels(self, labels: dict[str, bytes]) -> None:
        texts, guesses = [], []
        for sample, content in labels.items():
            encoding = "utf_8" if content.isascii() else encoding_of(content)
            try:
                texts.append(content.decode(encoding).removeprefix("\ufeff"))
            except UnicodeError:
                raise ValueError(f"{sample} has a label that is not text") from None
            guesses += [(f"the label of {sample}", encoding)] * (not encoding.startswith("utf"))
        if guesses:
            warn_if_guessed(*guesses[0], "write the shard's labels as UTF-8")
        self._texts.extend(texts)

    def _note(self, path: str, archive: Archive) -> dict[str, bytes]:
        """Returns the labels as they are stored."""
        first, labels = len(self._members), {}
        self._archives.append((path, archive.stamp))
        for key, files in group(archive.members).items():
            sample = f"{urls.shown(path)}:{os.fsdecode(key)}"
            if (label := self._add_sample(archive.read, files, sample)) is not None:
                labels[sample] = label
        if archive.stamp:
            known = [member[1:] for member in self._members[first:]], list(labels.values())
            self.digests[path] = hashlib.sha256(repr(known).encode()).digest()
        return labels

    def scan(self, path: str) -> tuple[int, dict[str, bytes]]:
        """A local archive's stamp, and its labels."""
        with opened(path) as archive:
            return archive.stamp, self._note(path, archive)

    def add(self, paths: Sequence[str], access: Access) -> None:
        names = (*CLASS_NAMES, *TEXT_NAMES) if self.label == "auto" else filter(None, [self.label])
        kept = [f".{name.lower().lstrip('.')}" for name in names]
        remote = iter(open_archives(list(filter(urls.is_url, paths)), access, kept))
        for path in paths:
            if urls.is_url(path):
                self.versions[path] = (archive := next(remote)).version
                self._add_labels(self._note(path, Archive(archive.members, archive.read)))
            else:
                self._add_labels(self.scan(path)[1])

    def result(self) -> tuple[catalog.Catalog, Labels]:
        if not self._members:
            paths = [urls.shown(path) for path, _ in self._archives]
            raise ValueError(f"there are no samples in {paths!r:.300}")
        files = catalog.of_members(self._archives, self._members)
        column = (self.label or "").lower().lstrip(".")
        texts = self._texts if self._texts.packed else None
        return files, Labels(texts, lambda key: files.get(key)[0].name, column)

    def summary(self) -> Summary:
        """In plain types, since it is pickled with a dataset."""
        stamps = dict(self._archives)
        known = {path: (digest, stamps[path], True) for path, digest in self.digests.items()}
        return (self.extensions, self.data, self.label), known

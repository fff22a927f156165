"""WebDataset's shards: tar archives in which the files of one sample share the name up to its first
dot."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from headrace._base.arguments import expand
from headrace._core import stamp_of
from headrace._formats import catalog, tar
from headrace._formats.labels import CLASS_NAMES, TEXT_NAMES, Labels, Texts
from headrace._formats.place import CHANGED, FilePath, Place
from headrace._formats.text import encoding_of, warn_if_guessed

_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LONGEST_LABEL = 1 << 20

_Files = dict[str, tuple[bytes, int, int]]  # by extension: the name, the offset and the size


def _expand(pattern: str) -> Iterator[str]:
    found = None if os.path.exists(pattern) else _RANGE.search(pattern)
    if found:
        for number in range(int(found[1]), int(found[2]) + 1):
            digits = str(number).zfill(len(found[1]))
            yield from _expand(pattern[: found.start()] + digits + pattern[found.end() :])
    elif not os.path.exists(pattern) and (found := _CHOICES.search(pattern)):
        for choice in found[1].split(","):
            yield from _expand(pattern[: found.start()] + choice + pattern[found.end() :])
    elif os.path.isfile(pattern):
        yield pattern
    else:
        wild = os.path.join(glob.escape(pattern), "*.tar") if os.path.isdir(pattern) else pattern
        if not (paths := sorted(glob.glob(wild))):
            raise FileNotFoundError(f"there is no shard {wild}")
        yield from paths


def find(shards: FilePath | Iterable[FilePath]) -> list[str]:
    patterns = [shards] if isinstance(shards, str | os.PathLike) else shards
    return [os.path.abspath(path) for given in patterns for path in _expand(expand(given))]


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[int, int]]:
    """The descriptor and the stamp of an archive, which must not change meanwhile."""
    stamp = stamp_of(os.fsencode(path))
    with open(path, "rb", buffering=0) as file:
        with contextlib.suppress(OSError):  # or the kernel would read the data between headers
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        yield file.fileno(), stamp
    if stamp_of(os.fsencode(path)) != stamp:
        raise ValueError(f"{path} changed while it was read; is it still being written?")


def group(file: int, path: str) -> dict[bytes, _Files]:
    samples: dict[bytes, _Files] = {}
    for name, span in tar.members(file, path).items():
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
    _archives: list[tuple[str, int]] = field(default_factory=list)
    _members: list[tuple[int, bytes, int, int]] = field(default_factory=list)
    _texts: Texts = field(default_factory=Texts)

    def _data_of(self, files: _Files) -> list[str]:
        if self.data != "auto":
            return [extension for extension in files if extension == self.data.lower().lstrip(".")]
        return [extension for extension in files if f".{extension}".endswith(self.extensions)]

    def _read_label(self, file: int, files: _Files, sample: str) -> bytes:
        extension = (self.label or "").lower().lstrip(".")
        if extension not in files:
            raise ValueError(f"{sample} has no .{extension} file for its label, only {[*files]}")
        _, offset, size = files[extension]
        if size > _LONGEST_LABEL:
            raise ValueError(f"{sample} has a label of more than {_LONGEST_LABEL} bytes")
        return os.pread(file, size, offset)

    def _add_sample(self, file: int, files: _Files, sample: str) -> bytes | None:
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
        return None if self.label in (None, "auto") else self._read_label(file, files, sample)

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

    def scan(self, path: str) -> tuple[int, dict[str, bytes]]:
        """Notes the members. Returns the archive's stamp, and its labels as they are stored."""
        first, labels = len(self._members), {}
        with opened(path) as (file, stamp):
            self._archives.append((path, stamp))
            for key, files in group(file, path).items():
                sample = f"{path}:{os.fsdecode(key)}"
                if (label := self._add_sample(file, files, sample)) is not None:
                    labels[sample] = label
        known = [member[1:] for member in self._members[first:]], list(labels.values())
        self.digests[path] = hashlib.sha256(repr(known).encode()).digest()
        return stamp, labels

    def add(self, path: str) -> None:
        self._add_labels(self.scan(path)[1])

    def result(self) -> tuple[catalog.Catalog, Labels]:
        if not self._members:
            raise ValueError(f"there are no samples in {list(self.digests)!r:.300}")
        files = catalog.of_members(self._archives, self._members)
        column = (self.label or "").lower().lstrip(".")
        texts = self._texts if self._texts.packed else None
        return files, Labels(texts, lambda key: files.get(key)[0].name, column)

    def summary(self) -> Summary:
        """In plain types, since it is pickled with a dataset."""
        stamps = dict(self._archives)
        known = {path: (digest, stamps[path], True) for path, digest in self.digests.items()}
        return (self.extensions, self.data, self.label), known


# The options of an Index; and for each archive its digest, the stamp last seen, and whether that
# version of it has the digest.
Summary = tuple[tuple[tuple[str, ...], str, str | None], dict[str, tuple[bytes, int, bool]]]


def _fitting_stamp(summary: Summary, path: str) -> int | None:
    """The archive's stamp, if the index fits it. A copy of it has another stamp, as on another
    machine, and so has one whose permissions were changed: then it is read afresh, and compared."""
    options, known = summary
    digest, stamp, fits = known[path]
    if (now := stamp_of(os.fsencode(path))) != stamp:
        index = Index(*options)
        try:
            now = index.scan(path)[0]
        except ValueError:
            fits = False
        else:
            fits = index.digests[path] == digest
        known[path] = digest, now, fits
    return now if fits else None


def checked(summary: Summary, place: Place) -> Place:
    path = os.fsdecode(place.path or b"")
    if (stamp := _fitting_stamp(summary, path)) is None:
        raise ValueError(f"{path} {CHANGED}")
    return place._replace(stamp=stamp)


def restamped(summary: Summary, files: catalog.Catalog) -> catalog.Catalog:
    """With the present stamp of each archive that it fits. It is the same object if it has them."""
    entries = files.entries
    edges = [0, *(entries["path"][1:] != entries["path"][:-1]).nonzero()[0] + 1, len(files)]
    for start, end in itertools.pairwise(edges):
        place, stamp = files.get(start)[0], None
        with contextlib.suppress(OSError):  # its samples will say so
            stamp = _fitting_stamp(summary, os.fsdecode(place.path or b""))
        if stamp not in (None, place.stamp):
            entries = entries.copy() if entries is files.entries else entries
            entries["stamp"][start:end] = stamp
    return files if entries is files.entries else replace(files, entries=entries)

"""WebDataset's shards: tar archives in which the files of one sample share the name up to its first
dot."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from headrace._formats import catalog, tar
from headrace._formats.labels import CLASS_NAMES, TEXT_NAMES, Labels
from headrace._formats.lists import decode_text
from headrace._formats.place import FilePath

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
    return [os.path.abspath(path) for given in patterns for path in _expand(os.fsdecode(given))]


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
    _paths: list[str] = field(default_factory=list)
    _members: list[tuple[int, bytes, int, int]] = field(default_factory=list)
    _texts: list[str] = field(default_factory=list)

    def _data_of(self, files: _Files) -> list[str]:
        if self.data != "auto":
            return [extension for extension in files if extension == self.data.lower().lstrip(".")]
        return [extension for extension in files if f".{extension}".endswith(self.extensions)]

    def _read_label(self, file: int, files: _Files, sample: str) -> str:
        extension = (self.label or "").lower().lstrip(".")
        if extension not in files:
            raise ValueError(f"{sample} has no .{extension} file for its label, only {[*files]}")
        _, offset, size = files[extension]
        if size > _LONGEST_LABEL:
            raise ValueError(f"{sample} has a label of more than {_LONGEST_LABEL} bytes")
        content = os.pread(file, size, offset)
        return content.decode() if content.isascii() else decode_text(content, sample)

    def _add_sample(self, file: int, files: _Files, sample: str) -> None:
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
        self._members.append((len(self._paths) - 1, *files[found[0]]))
        if self.label not in (None, "auto"):
            self._texts.append(self._read_label(file, files, sample))

    def add(self, path: str) -> None:
        self._paths.append(path)
        with open(path, "rb", buffering=0) as file:
            with contextlib.suppress(OSError):  # or the kernel would read the data between headers
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            for key, files in group(file.fileno(), path).items():
                self._add_sample(file.fileno(), files, f"{path}:{os.fsdecode(key)}")

    def result(self) -> tuple[catalog.Catalog, Labels]:
        if not self._members:
            raise ValueError(f"there are no samples in {self._paths!r:.300}")
        files = catalog.of_members(self._paths, self._members)
        column = (self.label or "").lower().lstrip(".")
        return files, Labels(self._texts or None, lambda key: files.get(key)[0].name, column)

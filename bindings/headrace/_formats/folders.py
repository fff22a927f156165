"""Finds files in folders, and the files that a list names."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

from headrace._formats.catalog import Catalog

_ROWS_TRIED = 100
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_folder(folder: str, extensions: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The paths of its folders, and of its files."""
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not _is_hidden(entry.name)]
    folders = {entry.path for entry in entries if entry.is_dir()}
    files = {entry.path for entry in entries if entry.name.lower().endswith(extensions)}
    return sorted(folders), sorted(files - folders)


def _walk(
    folder: str, extensions: tuple[str, ...], above: frozenset[str]
) -> Iterator[tuple[str, list[str]]]:
    if (real := os.path.realpath(folder)) in above:
        raise ValueError(f"{folder} is a link to a folder that it lies in")
    folders, files = list_folder(folder, extensions)
    yield folder, files
    for inner in folders:
        yield from _walk(inner, extensions, above | {real})


def find_files(folder: str, extensions: tuple[str, ...]) -> list[str]:
    """At any depth, in the order of torchvision's ImageFolder."""
    return [path for _, files in sorted(_walk(folder, extensions, frozenset())) for path in files]


def _as_on_disk(root: str, path: str) -> str:
    """macOS writes an accent apart from its letter, and other systems join them."""
    forms = dict.fromkeys([path, *(unicodedata.normalize(form, path) for form in _FORMS)])
    if len(forms) == 1:
        return path
    return next((form for form in forms if os.path.exists(os.path.join(root, form))), path)


class Root:
    """The folder that a list's paths start from."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._backslashes_part: bool | None = None
        self._inner_folder = functools.lru_cache(4096)(functools.partial(_as_on_disk, folder))

    def _with_accents(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        if name.isascii():  # which saves a look at the disk for each file
            return self._inner_folder(folder) + slash + name
        return _as_on_disk(self._folder, path)

    def as_on_disk(self, paths: list[str]) -> list[str]:
        """Backslashes part folders, unless the first name that has one is really a file's. So too
        for a ~ at the start."""
        text = "\0".join(["", *paths])
        if "\\" in text:
            if self._backslashes_part is None:
                odd = next(path for path in paths if "\\" in path)
                self._backslashes_part = not os.path.exists(os.path.join(self._folder, odd))
            paths = text.replace("\\", "/").split("\0")[1:] if self._backslashes_part else paths
        if "\0~" in text and not os.path.exists(os.path.join(self._folder, "~")):
            paths = [os.path.expanduser(path) if path[:2] == "~/" else path for path in paths]
        if not all(unicodedata.is_normalized(form, text) for form in _FORMS):
            paths = list(map(self._with_accents, paths))
        return paths


def check_root(files: Catalog, where: str, root: str) -> None:
    """A missing file is one sample's error, but if all are missing the root is wrong."""
    tried = [files.get(key)[0].name for key in range(0, len(files), len(files) // _ROWS_TRIED + 1)]
    if not any(map(os.path.exists, tried)):
        on_windows = re.match(r"[A-Za-z]:/", tried[0].removeprefix(root).lstrip("/"))
        advice = "make the paths relative" if on_windows else "is the root right?"
        raise FileNotFoundError(
            f"{where}: {tried[0]} does not exist, nor does any other file tried; {advice}"
        )

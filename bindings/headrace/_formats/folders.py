"""Finds files in folders, and the files that a list names."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

from headrace._base.arguments import expand
from headrace._formats.catalog import Catalog
from headrace._formats.place import FilePath
from headrace._remote import reading, urls
from headrace._remote.requests import Access

_ROWS_TRIED = 100
_URLS_TRIED = 5
_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")


def absolute(path: FilePath) -> str:
    return path if isinstance(path, str) and urls.is_url(path) else os.path.abspath(expand(path))


def root_of(file: str, given: FilePath | None) -> str:
    """What the relative paths in a file start from."""
    beside = urls.folder_of(file) if urls.is_url(file) else os.path.dirname(file)
    root = absolute(beside if given is None else given)
    return urls.as_folder(root) if urls.is_url(root) else root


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


def find_objects(folder: str, extensions: tuple[str, ...], access: Access) -> list[str]:
    """As find_files, but only their names below the folder."""
    names = (
        name for name in reading.names_below(folder, access) if name.lower().endswith(extensions)
    )
    shown = (name for name in names if not any(map(_is_hidden, name.split("/"))))
    return sorted(shown, key=lambda name: (name.partition("/")[0], name.rpartition("/")))


def find_classes(
    root: str, extensions: tuple[str, ...], access: Access
) -> tuple[dict[str, list[str]], list[str]]:
    """The files of each folder in `root`, and the files beside those."""
    if not urls.is_url(root):
        folders, loose = list_folder(root, extensions)
        return {os.path.basename(one): find_files(one, extensions) for one in folders}, loose
    found: dict[str, list[str]] = {}
    root = urls.as_folder(root)
    for name in find_objects(root, extensions, access):
        folder = name.partition("/")[0] if "/" in name else ""
        found.setdefault(folder, []).append(root + urls.below(root, name))
    loose = found.pop("", [])
    return found, loose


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
        if urls.is_web(self._folder):
            return [one if urls.is_url(one) else urls.below(self._folder, one) for one in paths]
        if not all(unicodedata.is_normalized(form, text) for form in _FORMS):
            paths = list(map(self._with_accents, paths))
        return paths


def _exists(path: str, access: Access) -> bool:
    if not urls.is_url(path):
        return os.path.exists(path)
    try:
        reading.describe(path, access)
    except FileNotFoundError:
        return False
    return True


def check_root(files: Catalog, where: str, root: str, access: Access) -> None:
    """A missing file is one sample's error, but if all are missing the root is wrong."""
    first = os.fsdecode(files.get(0)[0].path or b"")
    access.add_listed(first)
    step = len(files) // (_URLS_TRIED if urls.is_url(first) else _ROWS_TRIED) + 1
    tried = (os.fsdecode(files.get(key)[0].path or b"") for key in range(0, len(files), step))
    if not any(_exists(path, access) for path in tried):
        on_windows = re.match(r"[A-Za-z]:/", first.removeprefix(root).lstrip("/"))
        advice = "make the paths relative" if on_windows else "is the root right?"
        raise FileNotFoundError(
            f"{where}: {urls.shown(first)} does not exist, nor does any other file tried; {advice}"
        )

"""Finds files in folders, and the files that a list names."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence

_ROWS_TRIED = 100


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
    forms = dict.fromkeys(
        [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    )
    if len(forms) == 1:
        return path
    return next((form for form in forms if os.path.exists(os.path.join(root, form))), path)


def resolve(written: Sequence[str], root: str) -> list[str]:
    """Backslashes part folders, unless the first name that has one is really a file's."""
    odd = next((path for path in written if "\\" in path), None)
    if odd is not None and not os.path.exists(os.path.join(root, odd)):
        written = [path.replace("\\", "/") for path in written]
    return [
        os.path.join(root, path if path.isascii() else _as_on_disk(root, path)) for path in written
    ]


def check_root(paths: Sequence[str], where: str, root: str) -> None:
    """A missing file is one sample's error, but if all are missing the root is wrong."""
    tried = paths[:: len(paths) // _ROWS_TRIED + 1]
    if not any(map(os.path.exists, tried)):
        on_windows = re.match(r"[A-Za-z]:/", tried[0].removeprefix(root).lstrip("/"))
        advice = "make the paths relative" if on_windows else "is the root right?"
        raise FileNotFoundError(
            f"{where}: {tried[0]} does not exist, nor does any other file tried; {advice}"
        )

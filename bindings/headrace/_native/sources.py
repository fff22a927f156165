"""The datasets of labelled files."""

from __future__ import annotations

import operator
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray
from torch.utils import data

from headrace._native import catalog, labels, lists, shards
from headrace._native.catalog import Catalog
from headrace._native.images import ImagePipeline
from headrace._native.labels import LabelType
from headrace._native.routine import FilePath, Pipeline, Place, Work, run_or_raise
from headrace._native.volumes import VolumePipeline

_ROWS_TRIED = 100


class Catalogued(data.Dataset[Any]):
    """A catalog, and the pipeline that loads its files."""

    _catalog: Catalog

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        self._wrapper = ImagePipeline(None if isinstance(transform, Pipeline) else transform)

    def _pipeline(self) -> Pipeline:
        if isinstance(self.transform, Pipeline):
            return self.transform
        wrapper = self._wrapper  # a shallow copy of the dataset may share it
        if wrapper.transform is not self.transform:
            wrapper = self._wrapper = ImagePipeline(self.transform)
        return wrapper

    def _work(self) -> Work:
        return self._pipeline()._work()

    def _get(self, key: int) -> tuple[Place, Any]:
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"there is no sample {key} among {len(self)}")
        return self._catalog.get(operator.index(key))

    def __len__(self) -> int:
        return len(self._catalog)

    def path(self, key: int) -> str:
        """The sample's file; for a shard, the archive and the member with a colon between them."""
        return self._get(key)[0].name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} samples: {self._work()}>"


class _Labelled(Catalogued):
    classes: list[str]

    @property
    def targets(self) -> NDArray[Any]:
        """All labels, unless they are texts."""
        if self._catalog.label_kind == catalog.TEXT:
            raise AttributeError("the labels are texts")
        numbers = self._catalog.numbers()
        numbers.flags.writeable = False
        return numbers

    def __getitem__(self, key: int) -> tuple[Any, Any]:
        place, label = self._get(key)
        return self._pipeline()._load(place), label


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _list_folder(folder: str, extensions: tuple[str, ...]) -> tuple[list[str], list[str]]:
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
    folders, files = _list_folder(folder, extensions)
    yield folder, files
    for inner in folders:
        yield from _walk(inner, extensions, above | {real})


def find_files(folder: str, extensions: tuple[str, ...]) -> list[str]:
    """At any depth, in the order of torchvision's ImageFolder."""
    return [path for _, files in sorted(_walk(folder, extensions, frozenset())) for path in files]


class Folder(_Labelled):
    """The files below `root`, labelled by the folder in `root` that each lies in, as by
    torchvision's ImageFolder. If `root` has no folders, its files get the label -1.

    Args:
        transform: A pipeline of headrace.ops, which also decides what kinds of file count; or a
            transform for images.
        classes: The folders' names, in the order of their numbers. By default, all, sorted.
    """

    def __init__(
        self, root: FilePath, transform: Any = None, *, classes: Sequence[str] | None = None
    ) -> None:
        super().__init__(transform)
        labels.check_options("class", classes)
        root, extensions = os.path.abspath(os.fsdecode(root)), self._pipeline()._extensions
        folders, loose = _list_folder(root, extensions)
        names = list(map(os.path.basename, folders))
        self.classes = names if classes is None else list(classes)
        numbers = {name: number for number, name in enumerate(self.classes)}
        paths: list[str] = []
        targets: list[int] = []
        for name, folder in zip(names, folders, strict=True):
            found = find_files(folder, extensions)
            if found and name not in numbers:
                raise ValueError(f"{folder} is not one of the classes")
            paths += found
            targets += [numbers.get(name, -1)] * len(found)
        if not paths:
            paths, targets, self.classes = loose, [-1] * len(loose), []
        elif loose:
            message = f"{len(loose)} files are in no class's folder and are left out: {loose[0]}"
            warnings.warn(message, stacklevel=2)
        if not paths:
            raise FileNotFoundError(f"{root} holds no files that end in {', '.join(extensions)}")
        self._catalog = catalog.of_paths(paths, targets)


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


class FileList(_Labelled):
    """The files and labels in a CSV or JSON Lines file.

    Args:
        transform: A pipeline of headrace.ops, or a transform for images.
        root: What relative paths start from. By default, the list's own folder.
        path, label: The names of the two columns. With `label=None`, or with only a column of
            paths, each label is -1.
        label_type: "int", "float", "text", or "class" to number the names in sorted order. "auto"
            takes what the values are, and text for a column named like "transcript".
        classes: The names in the order of their numbers, such as a training set's `classes`.
        encoding: By default UTF-8, UTF-16 with its mark, or Windows-1252.
    """

    def __init__(
        self,
        file: FilePath,
        transform: Any = None,
        *,
        root: FilePath | None = None,
        path: str = "auto",
        label: str | None = "auto",
        label_type: LabelType = "auto",
        classes: Sequence[str] | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(transform)
        labels.check_options(label_type, classes)
        file = os.fsdecode(file)
        listing = lists.Listing(file, self._pipeline()._extensions, path, label)
        listing.read(lists.read_text(file, encoding))
        folder = os.path.abspath(os.path.dirname(file) if root is None else os.fsdecode(root))
        paths = resolve(listing.paths, folder)
        check_root(paths, listing.where(0), folder)
        self._catalog, self.classes = labels.attach(
            catalog.of_paths(paths), listing.labels(), label_type, classes
        )


class Shards(_Labelled):
    """The samples in WebDataset's tar shards, in any order: only their headers are read at first.

    Args:
        files: A path, a folder of shards, a pattern such as "train-{000..146}.tar" or "*.tar", or
            a list of these.
        transform: A pipeline of headrace.ops, or a transform for images.
        data, label: The extensions of a sample's two files. By default, the one that the pipeline
            can load, and "cls" or else "txt". With `label=None` each label is -1.
        label_type, classes: As for FileList.
    """

    def __init__(
        self,
        files: FilePath | Iterable[FilePath],
        transform: Any = None,
        *,
        data: str = "auto",
        label: str | None = "auto",
        label_type: LabelType = "auto",
        classes: Sequence[str] | None = None,
    ) -> None:
        super().__init__(transform)
        labels.check_options(label_type, classes)
        index = shards.Index(self._pipeline()._extensions, data, label)
        for shard in shards.find(files):
            index.add(shard)
        self._catalog, self.classes = labels.attach(*index.result(), label_type, classes)


class Volumes(Catalogued):
    """Patches of volumes and of their masks: each sample is (image, mask).

    Args:
        images, masks: The paths of .npy or NIfTI files, in the same order.
        transform: A VolumePipeline. By default each volume is loaded whole.
    """

    def __init__(
        self,
        images: Iterable[FilePath],
        masks: Iterable[FilePath],
        transform: VolumePipeline | None = None,
    ) -> None:
        if any(isinstance(paths, str | os.PathLike | None) for paths in (images, masks)):
            raise TypeError("images and masks are lists of paths, such as sorted(glob(pattern))")
        super().__init__(VolumePipeline() if transform is None else transform)
        self._pipeline()
        first, second = ([os.path.abspath(path) for path in paths] for paths in (images, masks))
        if len(first) != len(second) or not first:
            raise ValueError(f"there are {len(first)} images and {len(second)} masks")
        details = [os.fsencode(path) + b"\0" for path in second]
        self._catalog = catalog.with_details(catalog.of_paths(first), details, catalog.NO_LABEL)

    def _pipeline(self) -> Pipeline:
        if not isinstance(self.transform, VolumePipeline):
            raise TypeError(f"transform should be a VolumePipeline, not {self.transform!r:.200}")
        return self.transform

    def __getitem__(self, key: int) -> Any:
        return run_or_raise(self._work().routine, *self._get(key))

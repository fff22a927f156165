"""The datasets of labelled files."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray
from torch.utils import data

from headrace._base.arguments import expand
from headrace._compat.warning import warn
from headrace._core import LabelKind
from headrace._formats import catalog, labels, lists, shards
from headrace._formats.catalog import Catalog
from headrace._formats.folders import find_files, list_folder
from headrace._formats.labels import LabelType
from headrace._formats.listing import Listing
from headrace._formats.place import FilePath, Place
from headrace._ops.images import ImagePipeline
from headrace._ops.routine import Pipeline, Work, run_or_raise
from headrace._ops.volumes import VolumePipeline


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

    def _current_catalog(self) -> Catalog:
        """For C, which reads its files without asking this object."""
        return self._catalog

    def _get(self, key: int) -> tuple[Place, Any]:
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"there is no sample {key} among {len(self)}")
        return self._catalog.get(operator.index(key))

    def __len__(self) -> int:
        return len(self._catalog)

    def path(self, key: int) -> str:
        """The sample's file; for a shard, the archive and the member with a colon between them."""
        return Catalogued._get(self, key)[0].name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} samples: {self._work()}>"


class _Labelled(Catalogued):
    classes: list[str]

    @property
    def targets(self) -> NDArray[Any]:
        """All labels, unless they are texts."""
        if self._catalog.label_kind == LabelKind.TEXT:
            raise AttributeError("the labels are texts")
        numbers = self._catalog.numbers()
        numbers.flags.writeable = False
        return numbers

    def __getitem__(self, key: int) -> tuple[Any, Any]:
        place, label = self._get(key)
        return self._pipeline()._load(place), label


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
        root, extensions = os.path.abspath(expand(root)), self._pipeline()._extensions
        folders, loose = list_folder(root, extensions)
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
            warn(message)
        if not paths:
            raise FileNotFoundError(f"{root} holds no files that end in {', '.join(extensions)}")
        self._catalog = catalog.of_paths(paths, targets)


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
        encoding: By default UTF-8, or UTF-16 with its mark. Any other is guessed, with a warning.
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
        file = expand(file)
        folder = os.path.abspath(os.path.dirname(file) if root is None else expand(root))
        found = lists.read(
            Listing(file, folder, self._pipeline()._extensions, path, label), encoding
        )
        self._catalog, self.classes = labels.attach(*found, label_type, classes)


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

    _summary: shards.Summary | None = None  # the first release's pickles have none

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
        self._summary = index.summary()

    def _current_catalog(self) -> Catalog:
        if self._summary:
            self._catalog = shards.restamped(self._summary, self._catalog)
        return self._catalog

    def _get(self, key: int) -> tuple[Place, Any]:
        place, label = super()._get(key)
        return shards.checked(self._summary, place) if self._summary else place, label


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
        first, second = ([os.path.abspath(expand(p)) for p in paths] for paths in (images, masks))
        if len(first) != len(second) or not first:
            raise ValueError(f"there are {len(first)} images and {len(second)} masks")
        details = [os.fsencode(path) + b"\0" for path in second]
        self._catalog = catalog.with_details(catalog.of_paths(first), [details], LabelKind.NONE)

    def _pipeline(self) -> Pipeline:
        if not isinstance(self.transform, VolumePipeline):
            raise TypeError(f"transform should be a VolumePipeline, not {self.transform!r:.200}")
        return self.transform

    def __getitem__(self, key: int) -> Any:
        return run_or_raise(self._work().routine, *self._get(key))

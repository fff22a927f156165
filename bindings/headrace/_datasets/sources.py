"""The datasets of labelled files."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from torch.utils import data

from headrace._base.arguments import expand
from headrace._compat.warning import warn
from headrace._core import LabelKind
from headrace._formats import catalog, changed_shards, labels, lists, shards
from headrace._formats.catalog import Catalog
from headrace._formats.folders import absolute, find_classes, root_of
from headrace._formats.labels import LabelType
from headrace._formats.listing import Listing
from headrace._formats.place import FilePath, Place
from headrace._ops.images import ImagePipeline
from headrace._ops.routine import Pipeline, Work, run_or_raise
from headrace._ops.volumes import VolumePipeline
from headrace._remote import reading, urls
from headrace._remote.requests import Access, Request


class Catalogued(data.Dataset[Any]):
    """A catalog, and the pipeline that loads its files."""

    _catalog: Catalog
    _access: Access | None = None  # if any of its files is remote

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

    def _use(self, access: Access, files: Catalog) -> None:
        """Before the catalog has labels, which may be URLs too."""
        self._access = access if b"://" in files.heap else None

    def _request(self, place: Place) -> Request | None:
        if self._access is None or not urls.is_url(url := os.fsdecode(place.path or b"")):
            return None
        return self._access.request(url, offset=place.offset, size=place.size)

    def _at_hand(self, place: Place) -> Place:
        if (request := self._request(place)) is None:
            return place
        if not (content := reading.fetch(request)):
            raise ValueError(f"{place.name} is empty")
        return Place(place.name, head=content)

    def locate(self, key: int) -> list[Any]:
        """What the sample will read from remote storage. A dataset that wraps this one returns it
        from a `locate` of its own, and the loader then fetches ahead for that too."""
        return [self._request(self._entry(key)[0])]

    def _get(self, key: int) -> tuple[Place, Any]:
        place, label = self._entry(key)
        return self._at_hand(place), label

    def _entry(self, key: int) -> tuple[Place, Any]:
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"there is no sample {key} among {len(self)}")
        return self._catalog.get(operator.index(key))

    def __len__(self) -> int:
        return len(self._catalog)

    def path(self, key: int) -> str:
        """The sample's file; for a shard, the archive and the member with a colon between them."""
        return self._entry(key)[0].name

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
        storage_options: For paths that are URLs: obstore's settings for their store, such as
            "endpoint"; "cache", a folder on local disk; and "cache_size", in bytes.
    """

    def __init__(
        self,
        root: FilePath,
        transform: Any = None,
        *,
        classes: Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(transform)
        labels.check_options("class", classes)
        root, extensions = absolute(root), self._pipeline()._extensions
        access = Access(storage_options, root)
        folders, loose = find_classes(root, extensions, access)
        self.classes = list(folders if classes is None else classes)
        numbers = {name: number for number, name in enumerate(self.classes)}
        paths: list[str] = []
        targets: list[int] = []
        root = urls.shown(root)
        for name, found in folders.items():
            if found and name not in numbers:
                raise ValueError(f"{os.path.join(root, name)} is not one of the classes")
            paths += found
            targets += [numbers.get(name, -1)] * len(found)
        if not paths:
            paths, targets, self.classes = loose, [-1] * len(loose), []
        elif loose:
            first = urls.shown(loose[0])
            warn(f"{len(loose)} files are in no class's folder and are left out: {first}")
        if not paths:
            raise FileNotFoundError(f"{root} holds no files that end in {', '.join(extensions)}")
        self._catalog = catalog.of_paths(paths, targets)
        self._use(access, self._catalog)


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
        storage_options: As for Folder.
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
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(transform)
        labels.check_options(label_type, classes)
        file = expand(file)
        access, extensions = Access(storage_options, file, root), self._pipeline()._extensions
        found = lists.read(
            Listing(file, root_of(file, root), access, extensions, path, label), encoding
        )
        self._use(access, found[0])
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
        storage_options: As for Folder.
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
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(transform)
        labels.check_options(label_type, classes)
        access = Access(storage_options)
        index = shards.Index(self._pipeline()._extensions, data, label)
        index.add(shards.find(files, access), access)
        self._access, self._versions = access if index.versions else None, index.versions
        self._catalog, self.classes = labels.attach(*index.result(), label_type, classes)
        self._summary = index.summary()

    def _current_catalog(self) -> Catalog:
        if self._summary:
            self._catalog = changed_shards.restamped(self._summary, self._catalog)
        return self._catalog

    def _get(self, key: int) -> tuple[Place, Any]:
        place, label = super()._get(key)
        if self._summary and place.stamp:
            place = changed_shards.checked(self._summary, place)
        return place, label

    def _request(self, place: Place) -> Request | None:
        request = super()._request(place)
        return request and request._replace(version=self._versions[request.url])


class Volumes(Catalogued):
    """Patches of volumes and of their masks: each sample is (image, mask).

    Args:
        images, masks: The paths of .npy or NIfTI files, in the same order.
        transform: A VolumePipeline. By default each volume is loaded whole.
        storage_options: As for Folder.
    """

    def __init__(
        self,
        images: Iterable[FilePath],
        masks: Iterable[FilePath],
        transform: VolumePipeline | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if any(isinstance(paths, str | os.PathLike | None) for paths in (images, masks)):
            raise TypeError("images and masks are lists of paths, such as sorted(glob(pattern))")
        super().__init__(VolumePipeline() if transform is None else transform)
        self._pipeline()
        first, second = (list(map(absolute, paths)) for paths in (images, masks))
        if len(first) != len(second) or not first:
            raise ValueError(f"there are {len(first)} images and {len(second)} masks")
        details = [os.fsencode(path) + b"\0" for path in second]
        self._catalog = catalog.with_details(catalog.of_paths(first), [details], LabelKind.NONE)
        self._use(Access(storage_options, *first, *second), self._catalog)

    def _pipeline(self) -> Pipeline:
        if not isinstance(self.transform, VolumePipeline):
            raise TypeError(f"transform should be a VolumePipeline, not {self.transform!r:.200}")
        return self.transform

    def _places(self, key: int) -> tuple[Place, Place]:
        image, mask = self._entry(key)
        return image, Place(urls.shown(os.fsdecode(mask[:-1])), mask[:-1])

    def locate(self, key: int) -> list[Any]:
        return list(map(self._request, self._places(key)))

    def __getitem__(self, key: int) -> Any:
        image, mask = map(self._at_hand, self._places(key))
        return run_or_raise(self._work().routine, image, mask=mask)

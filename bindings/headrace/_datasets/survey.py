"""Finds what `headrace check PATH` has to decode."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from headrace import _core
from headrace._base.arguments import expand
from headrace._datasets.detection import CocoDetection, usual_root
from headrace._formats import catalog, folders, labels, lists, shards
from headrace._formats.catalog import Catalog
from headrace._formats.listing import Listing, UnclearLabelsError
from headrace._formats.place import Place
from headrace._formats.text import open_text
from headrace._ops.images import ImagePipeline
from headrace._ops.routine import DeclinedError, run, run_or_raise
from headrace._ops.speech import SpeechPipeline
from headrace._ops.volumes import VolumePipeline

_KINDS = (ImagePipeline, SpeechPipeline, VolumePipeline)
_EXTENSIONS = tuple(extension for kind in _KINDS for extension in kind._extensions)
_SHARDS = (".tar", ".tar.gz", ".tgz")


@dataclass(frozen=True)
class FileGroup:
    """Files of one kind."""

    files: Catalog
    routine: _core.Routine
    # For a file that the routine has declined: raises what a loader would, or gives a remark.
    retry: Callable[[int], str | None]
    retries_in_parallel: bool = True


def _retry_image(pipeline: ImagePipeline, place: Place) -> str | None:
    try:
        run(pipeline._work().routine, place)
    except DeclinedError as error:
        if error.is_final or not os.path.isfile(place.path or b""):
            raise error.explained(place) from None
        pipeline._open_with_pillow(place)
        if error.status == _core.Status.DAMAGED:
            return f"{place.name} loads, but perhaps with made-up pixels: it {error.cause}"
    return None


def _group(kind: type, files: Catalog) -> FileGroup:
    if kind is ImagePipeline:
        images = ImagePipeline()
        return FileGroup(
            files, images._work().routine, lambda key: _retry_image(images, files.get(key)[0])
        )
    is_speech = kind is SpeechPipeline
    routine = (
        SpeechPipeline(n_mels=None)._work().routine if is_speech else _core.volume_check_routine()
    )

    def retry(key: int) -> None:
        run_or_raise(routine, files.get(key)[0])

    # libsndfile keeps the cause of a failure in a global.
    return FileGroup(files, routine, retry, retries_in_parallel=not is_speech)


def _groups(files: Catalog, names: list[str]) -> Iterator[FileGroup]:
    """A listed file with an unknown extension is taken to be of the commonest kind."""
    keys: dict[type | None, list[int]] = {}
    for key, name in enumerate(map(str.lower, names)):
        kind = next((kind for kind in _KINDS if name.endswith(kind._extensions)), None)
        keys.setdefault(kind, []).append(key)
    if unknown := keys.pop(None, []):
        commonest = max(_KINDS, key=lambda kind: len(keys.get(kind, ())))
        keys[commonest] = sorted(keys.get(commonest, []) + unknown)
    return (_group(kind, files.take(keys[kind])) for kind in _KINDS if kind in keys)


@dataclass
class Survey:
    root: str | None = None
    path_column: str = "auto"
    label_column: str | None = "auto"
    groups: list[FileGroup] = field(default_factory=list)
    faults: list[Exception] = field(default_factory=list)  # of headers, rows and annotations
    remarks: list[str] = field(default_factory=list)

    def _add_files(self, paths: list[str]) -> None:
        self.groups += _groups(catalog.of_paths(paths), paths)

    def _add_shard(self, path: str) -> None:
        with shards.opened(path) as (file, stamp):
            members = [
                (0, *member)
                for files in shards.group(file, path).values()
                for extension, member in files.items()
                if f".{extension}".endswith(_EXTENSIONS)
            ]
        if not members:
            raise ValueError(f"{path} holds no images, sounds or volumes")
        names = [os.fsdecode(member[1]) for member in members]
        self.groups += _groups(catalog.of_members([(path, stamp)], members), names)

    def _add_list(self, path: str) -> None:
        root = os.path.abspath(os.path.dirname(path) if self.root is None else expand(self.root))
        try:
            found = lists.read(
                Listing(path, root, _EXTENSIONS, self.path_column, self.label_column)
            )
        except UnclearLabelsError:
            found = lists.read(Listing(path, root, _EXTENSIONS, self.path_column, None))
        files = found[0]
        self.groups += _groups(files, [files.get(key)[0].name for key in range(len(files))])
        labels.attach(*found, "auto", None)

    def _add_coco(self, path: str, masks: bool) -> None:
        dataset = CocoDetection(self.root or usual_root(path), path, masks=masks)
        self.remarks += dataset._flat_boxes

        def retry(key: int) -> None:
            dataset[key]

        self.groups.append(FileGroup(dataset._catalog, dataset._work().routine, retry))

    def _add_text(self, path: str) -> None:
        with open_text(path, None, "save it as UTF-8") as file:
            text = file.read()
        if not (re.match(r"\ufeff?\s*\{", text) and re.search(r'"images"\s*:\s*\[\s*\{', text)):
            del text
            return self._add_list(path)
        masks = re.search(r'"segmentation"\s*:\s*(\[\s*\[\s*[-\d]|\{)', text) is not None
        del text
        return self._add_coco(path, masks)

    def _attempt(self, add: Callable[[Any], None], what: Any) -> None:
        try:
            add(what)
        except (ValueError, OSError) as error:
            self.faults.append(error)

    def add(self, path: str) -> None:
        paths = [path := expand(path)]
        if os.path.isdir(path):
            paths = folders.find_files(path, _EXTENSIONS + _SHARDS)
            if not paths:
                raise FileNotFoundError(f"{path} holds no images, sounds, volumes or tar shards")
        elif not os.path.isfile(path):
            raise FileNotFoundError(f"{path} is not a file or a folder")
        elif not path.lower().endswith(_EXTENSIONS + _SHARDS):
            return self._attempt(self._add_text, path)
        for shard in (path for path in paths if path.lower().endswith(_SHARDS)):
            self._attempt(self._add_shard, shard)
        return self._add_files([path for path in paths if not path.lower().endswith(_SHARDS)])

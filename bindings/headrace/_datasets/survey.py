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
from headrace._formats.remote_shards import open_archives
from headrace._formats.text import open_text
from headrace._ops.images import ImagePipeline
from headrace._ops.routine import DeclinedError, run, run_or_raise
from headrace._ops.speech import SpeechPipeline
from headrace._ops.volumes import VolumePipeline
from headrace._remote import reading, urls
from headrace._remote.requests import Access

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
    is_remote: bool = False


def _at_hand(files: Catalog, key: int) -> Place:
    place = files.get(key)[0]
    if not urls.is_url(url := os.fsdecode(place.path or b"")):
        return place
    request = Access().request(url, offset=place.offset, size=place.size)
    return Place(place.name, head=reading.fetch(request))


def _retry_image(pipeline: ImagePipeline, place: Place) -> str | None:
    try:
        run(pipeline._work().routine, place)
    except DeclinedError as error:
        if error.is_final or (place.path and not os.path.isfile(place.path)):
            raise error.explained(place) from None
        pipeline._open_with_pillow(place)
        if error.status == _core.Status.DAMAGED:
            return f"{place.name} loads, but perhaps with made-up pixels: it {error.cause}"
    return None


def _group(kind: type, files: Catalog) -> FileGroup:
    is_remote = urls.is_url(files.get(0)[0].name)
    if kind is ImagePipeline:
        images = ImagePipeline()
        return FileGroup(
            files,
            images._work().routine,
            lambda key: _retry_image(images, _at_hand(files, key)),
            is_remote=is_remote,
        )
    is_speech = kind is SpeechPipeline
    routine = (
        SpeechPipeline(n_mels=None)._work().routine if is_speech else _core.volume_check_routine()
    )

    def retry(key: int) -> None:
        run_or_raise(routine, _at_hand(files, key))

    # libsndfile keeps the cause of a failure in a global.
    return FileGroup(files, routine, retry, is_remote or not is_speech, is_remote)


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
        self.groups += _groups(catalog.of_paths(paths), list(map(urls.shown, paths)))

    def _add_shard(self, path: str) -> None:
        if urls.is_url(path):
            spans, stamp = open_archives([path], Access(None, path), ())[0].members, 0
        else:
            with shards.opened(path) as archive:
                spans, stamp = archive.members, archive.stamp
        members = [
            (0, *member)
            for files in shards.group(spans).values()
            for extension, member in files.items()
            if f".{extension}".endswith(_EXTENSIONS)
        ]
        if not members:
            raise ValueError(f"{urls.shown(path)} holds no images, sounds or volumes")
        names = [os.fsdecode(member[1]) for member in members]
        self.groups += _groups(catalog.of_members([(path, stamp)], members), names)

    def _add_list(self, path: str) -> None:
        where = path, folders.root_of(path, self.root), Access(None, path), _EXTENSIONS
        try:
            found = lists.read(Listing(*where, self.path_column, self.label_column))
        except UnclearLabelsError:
            found = lists.read(Listing(*where, self.path_column, None))
        files = found[0]
        self.groups += _groups(files, [files.get(key)[0].name for key in range(len(files))])
        labels.attach(*found, "auto", None)

    def _add_coco(self, path: str, masks: bool) -> None:
        dataset = CocoDetection(self.root or usual_root(path), path, masks=masks)
        self.remarks += dataset._flat_boxes

        def retry(key: int) -> None:
            dataset[key]

        self.groups.append(
            FileGroup(
                dataset._catalog,
                dataset._work().routine,
                retry,
                is_remote=dataset._access is not None,
            )
        )

    def _add_text(self, path: str) -> None:
        with open_text(path, Access(None, path), None, "save it as UTF-8") as file:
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

    def add(self, given: str) -> None:
        path, wanted = expand(given), _EXTENSIONS + _SHARDS
        name, paths = urls.shown(path), [path]
        if urls.is_url(path) and not re.search(r"://.*/[^/]*\.\w+$", name):
            folder = urls.as_folder(path)
            found = folders.find_objects(folder, wanted, Access(None, folder))
            paths = [folder + urls.below(folder, one) for one in found]
        elif os.path.isdir(path):
            paths = folders.find_files(path, wanted)
        elif not (urls.is_url(path) or os.path.isfile(path)):
            raise FileNotFoundError(f"{path} is not a file or a folder")
        elif not name.lower().endswith(wanted):
            return self._attempt(self._add_text, path)
        if not paths:
            raise FileNotFoundError(f"{name} holds no images, sounds, volumes or tar shards")
        is_shard = {path: urls.shown(path).lower().endswith(_SHARDS) for path in paths}
        for shard in filter(is_shard.get, paths):
            self._attempt(self._add_shard, shard)
        return self._add_files([path for path in paths if not is_shard[path]])

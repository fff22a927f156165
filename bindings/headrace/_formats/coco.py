"""Reads COCO's JSON, and packs each image's annotations for workers/routines/detection.c."""

from __future__ import annotations

import contextlib
import json
import math
import re
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace import _core
from headrace._core import ShapeKind
from headrace._formats.listing import NOT_IN_PATHS
from headrace._formats.text import open_text
from headrace._remote import urls
from headrace._remote.requests import Access

_FARTHEST = 100_000
_WHOLE = re.compile(r"\s*[+-]?(\d{1,18}(\.0*)?|[0-8]\d{18})\s*")

Id = int | str


@dataclass(slots=True)
class Scene:
    file: str
    width: int
    height: int
    objects: list[bytes] = field(default_factory=list)
    shapes: list[bytes] = field(default_factory=list)

    def pack(self, key: Id) -> bytes:
        number, name = (0, key.encode(errors="replace")) if isinstance(key, str) else (key, b"")
        head = _core.SceneHead(number, self.width, self.height, len(self.objects), len(name))
        return b"".join([_core.pack(head), name, *self.objects, *self.shapes])


def _field(record: Any, name: str) -> Any:
    if not isinstance(record, dict) or record.get(name) is None:
        raise ValueError(f"it has no {name!r}")
    return record[name]


def _real(value: Any) -> float:
    """Some tools write numbers as strings."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _whole(record: Any, name: str, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    given = value = _field(record, name)
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 30:
        value = int(value)
    elif type(value) is not int:
        value = int(real) if (real := _real(value)).is_integer() else None
    if value is None or not least <= value <= most:
        span = f" from {least} to {most}" if least >= 0 else ""
        raise ValueError(f"its {name!r} is {given!r:.60}, and should be a whole number{span}")
    return int(value)


def _id(record: Any, name: str) -> Id:
    """A number stays one if a tool has put it in quotes."""
    given = _field(record, name)
    if isinstance(given, str) and given and not _WHOLE.fullmatch(given):
        return given
    return given if type(given) is int and abs(given) < 2**63 else _whole(record, name)


def _box(record: Any) -> tuple[float, ...]:
    given = _field(record, "bbox")
    values = list(map(_real, given)) if isinstance(given, list) else []
    if len(values) != 4 or not all(abs(value) <= _FARTHEST for value in values):
        raise ValueError(f"its 'bbox' is {given!r:.100}, and should be x, y, width and height")
    # The corners are added up as float32, as torchvision does.
    left, top, width, height = struct.unpack("<4f", struct.pack("<4f", *values))
    if width < 0 or height < 0:
        raise ValueError(f"its 'bbox' {given!r:.100} has a negative size")
    return left, top, *struct.unpack("<2f", struct.pack("<2f", left + width, top + height))


def _numbers(values: Any, kinds: str) -> Any:
    try:
        numbers = np.array(values if isinstance(values, list) else None)
    except (ValueError, OverflowError):
        return None
    return numbers if numbers.ndim == 1 and (numbers.dtype.kind in kinds or not values) else None


def _polygon(values: Any) -> tuple[int, bytes]:
    corners = _numbers(values, "iuf")
    if corners is None or len(corners) % 2 or not (np.abs(corners * 1.0) <= _FARTHEST).all():
        raise ValueError(f"its polygon {values!r:.100} should be x and y of each corner in turn")
    return ShapeKind.POLYGON, (_core.POLYGON_GRID * corners + 0.5).astype("<i4").tobytes()


def _runs(mask: Any, scene: Scene) -> tuple[int, bytes]:
    size, counts = _field(mask, "size"), _field(mask, "counts")
    if size != [scene.height, scene.width]:
        raise ValueError(f"its mask has the size {size!r:.60}, not [{scene.height}, {scene.width}]")
    if isinstance(counts, str):
        return ShapeKind.PACKED_RUNS, counts.encode(errors="replace")
    runs, pixels = _numbers(counts, "iu"), scene.width * scene.height
    if runs is None or ((runs < 0) | (runs > pixels)).any() or runs.sum() != pixels:
        raise ValueError(f"its run lengths do not add up to {scene.width} x {scene.height} pixels")
    return ShapeKind.RUNS, runs.astype("<u4").tobytes()


def _shapes(record: Any, scene: Scene) -> list[tuple[int, bytes]]:
    given = record.get("segmentation")
    if given and isinstance(given, tuple):  # packed while the file was parsed
        return list(given)
    if not given or not isinstance(given, list | dict):
        raise ValueError("it has no 'segmentation'; masks=False needs none")
    return [_runs(given, scene)] if isinstance(given, dict) else list(map(_polygon, given))


@dataclass
class Annotations:
    file: str
    access: Access
    masks: bool
    crowds: bool
    categories: dict[int, str] = field(default_factory=dict)
    scenes: dict[Id, Scene] = field(default_factory=dict)
    flat_boxes: list[str] = field(default_factory=list)  # a remark on each
    _labels: dict[str, int] = field(default_factory=dict)  # of the categories with a text for an id

    @property
    def name(self) -> str:
        return urls.shown(self.file)

    def _add_category(self, record: Any) -> None:
        key = _id(record, "id")
        if isinstance(key, str):
            key = self._labels.setdefault(key, max(self.categories, default=0) + 1)
        elif key in self._labels.values():
            raise ValueError("its id is a number, and follows ids that are texts")
        self.categories[key] = str(record.get("name") or "")

    def _add_image(self, record: Any) -> None:
        number = _id(record, "id")
        # LVIS names its images only by their address.
        file = record.get("file_name") or "/".join(str(record.get("coco_url", "")).split("/")[-2:])
        if not file or not isinstance(file, str) or NOT_IN_PATHS.search(file):
            raise ValueError("it has no 'file_name' that is a path")
        if number in self.scenes:
            raise ValueError("an earlier image has the same id")
        width, height = (
            _whole(record, side, 1, _core.MAX_IMAGE_SIDE) for side in ("width", "height")
        )
        self.scenes[number] = Scene(file, width, height)

    def _add_annotation(self, record: Any) -> None:
        image, label = _id(record, "image_id"), _id(record, "category_id")
        label = self._labels.get(label, label) if isinstance(label, str) else label
        if image not in self.scenes:
            raise ValueError(f"there is no image {image!r:.60}")
        if isinstance(label, str) or (self.categories and label not in self.categories):
            raise ValueError(f"there is no category {label!r:.60}")
        flag = record.get("iscrowd")
        crowd = flag is True or (bool(flag) and bool(_whole(record, "iscrowd", 0, 1)))
        if crowd and not self.crowds:
            return
        scene = self.scenes[image]
        shapes = _shapes(record, scene) if self.masks else []
        number = given if type(given := record.get("id")) is int and abs(given) < 2**63 else -1
        left, top, right, bottom = box = _box(record)
        if right <= left or bottom <= top:
            self.flat_boxes.append(
                f"{self.name}, annotation {record.get('id')!r:.60} of image {image!r:.60}: its box "
                f"{record['bbox']} has no area, which torchvision's detectors refuse; "
                "v2.SanitizeBoundingBoxes() drops such boxes"
            )
        head = _core.SceneObject(id=number, label=label, box=box, crowd=crowd, shapes=len(shapes))
        scene.objects.append(_core.pack(head))
        scene.shapes += [
            _core.pack(_core.ShapeHead(kind=kind, size=len(data))) + data for kind, data in shapes
        ]

    def _shrink(self, record: dict[str, Any]) -> dict[str, Any]:
        """As Python's floats, the polygons of a whole file would take gigabytes."""
        polygons = record.get("segmentation")
        if polygons and not self.masks:
            del record["segmentation"]
        elif polygons and isinstance(polygons, list):
            with contextlib.suppress(ValueError):  # it is raised again, where the record is known
                record["segmentation"] = tuple(map(_polygon, polygons))
        return record

    def _parse(self) -> Any:
        with open_text(self.file, self.access, None, "save it as UTF-8") as file:
            text = file.read().removeprefix("\ufeff")
        try:
            return json.loads(text, object_hook=self._shrink)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self.name} is not valid JSON: {error}") from None

    def read(self) -> Annotations:
        document = self._parse()
        if not isinstance(document, dict) or not document.get("images"):
            raise ValueError(f"{self.name} has no 'images', as COCO's annotations do")
        for part, kind, add in (
            ("categories", "category", self._add_category),
            ("images", "image", self._add_image),
            ("annotations", "annotation", self._add_annotation),
        ):
            records = document.pop(part, None) or []
            if not isinstance(records, list):
                raise ValueError(f"{self.name}: {part!r} should be a list")
            for place, record in enumerate(records):
                records[place] = None
                try:
                    add(record)
                except ValueError as error:
                    has_id = isinstance(record, dict) and "id" in record
                    which = f"{kind} {record['id']!r:.60}" if has_id else f"{part}[{place}]"
                    raise ValueError(f"{self.name}, {which}: {error}") from None
        return self

"""Stand-ins for the C object that holds a Pillow image's pixels. Only Pillow's own methods see
them, so those check their arguments and copy `info` as always."""

import threading
from typing import Any

import numpy as np
from PIL import Image

from headrace import _core
from headrace._core import Filter, Move, MoveKind, Passes
from headrace._deferred import work
from headrace._deferred.work import Size, Work
from headrace._ops.recipe import passes

FILTERS = {
    Image.Resampling.NEAREST: Filter.NEAREST,
    Image.Resampling.BILINEAR: Filter.BILINEAR,
    Image.Resampling.BICUBIC: Filter.BICUBIC,
    Image.Resampling.LANCZOS: Filter.LANCZOS,
}
_FLIPS = {
    Image.Transpose.FLIP_LEFT_RIGHT: [MoveKind.FLIP],
    Image.Transpose.FLIP_TOP_BOTTOM: [MoveKind.VERTICAL_FLIP],
    Image.Transpose.ROTATE_180: [MoveKind.VERTICAL_FLIP, MoveKind.FLIP],
    Image.Transpose.TRANSPOSE: [MoveKind.TRANSPOSE],
    Image.Transpose.ROTATE_90: [MoveKind.TRANSPOSE, MoveKind.VERTICAL_FLIP],
    Image.Transpose.ROTATE_270: [MoveKind.VERTICAL_FLIP, MoveKind.TRANSPOSE],
    Image.Transpose.TRANSVERSE: [MoveKind.TRANSPOSE, MoveKind.VERTICAL_FLIP, MoveKind.FLIP],
}
_MOST_PIXELS = 1 << 26
_LEAST_SIGMA = 0.01
_PASSES = passes()
_lock = threading.Lock()


def fits(size: Any) -> bool:
    width, height = size
    return (
        type(width) is type(height) is int
        and 0 < width <= _core.MAX_IMAGE_SIDE
        and 0 < height <= _core.MAX_IMAGE_SIDE
        and width * height <= _MOST_PIXELS
    )


def _goes_down_first(before: Size, after: Size) -> bool:
    if after[1] >= before[1] or _PASSES is Passes.ROWS_FIRST:
        return False
    if _PASSES is Passes.PILLOW_12_2:
        return before[1] > 100 * before[0]
    return before[1] - after[1] > 2 * (before[0] - after[0])


class _Access:
    """What `load` returns."""

    def __init__(self, core: "Deferred", readonly: int) -> None:
        self._core, self._readonly, self._real = core, readonly, None

    def _open(self) -> Any:
        self._real = self._real or self._core.make("pixel access").pixel_access(self._readonly)
        return self._real

    def __getitem__(self, place: Any) -> Any:
        return (self._real or self._open())[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        (self._real or self._open())[place] = colour


class Deferred:
    """Anything that it cannot record is asked of the real core, which it then makes."""

    __slots__ = ("mode", "real", "size", "work")
    readonly = 0

    def __init__(self, recorded: Work, mode: str) -> None:
        self.work, self.mode, self.size = recorded, mode, recorded.size
        self.real: Any = None  # once this is there, it may have been drawn on

    @property
    def bands(self) -> int:
        return len(self.mode)

    def tobytes(self) -> bytes:
        pixels = self.work.pixels()
        return pixels if self.mode == "RGB" else pixels[::3]

    def make(self, caller: str) -> Any:
        if self.real is None:
            jpeg = None if self.work.uses else self.work.undecoded()
            if jpeg is not None and jpeg[1] == self.mode:
                work.count(f"{caller} needed all the pixels")
                core = work.decode_with_pillow(*jpeg, self.size).im
            else:
                core = Image.frombytes(self.mode, self.size, self.tobytes()).im
            with _lock:
                self.real = core if self.real is None else self.real
        return self.real

    def __getattr__(self, name: str) -> Any:
        return getattr(self.make(f"{name}()"), name)

    def then(self, move: Move, size: Size | None = None) -> "Deferred":
        return Deferred(self.work.then(move, size or self.size), self.mode)

    def pixel_access(self, readonly: int) -> _Access:
        return _Access(self, readonly)

    def copy(self) -> "Deferred":
        return Deferred(self.work, self.mode)

    def convert(self, mode: Any, *others: Any) -> Any:
        is_usual = all(type(one) in (int, Image.Dither) for one in others)
        if is_usual and (self.mode, mode) == ("L", "RGB"):
            return Deferred(self.work, "RGB")
        if is_usual and (self.mode, mode) == ("RGB", "L"):
            return Deferred(self.work.then(Move(kind=MoveKind.SATURATION), self.size), "L")
        return self.make(f"convert({mode!r})").convert(mode, *others)

    def crop(self, box: tuple[int, int, int, int]) -> Any:
        left, top, right, bottom = box
        size = right - left, bottom - top
        if not fits(size) or max(abs(left), abs(top)) > _core.MAX_IMAGE_SIDE:
            return self.make("crop()").crop(box)
        return self.then(Move(MoveKind.CROP, *size, left, top), size)

    def transpose(self, method: Any) -> Any:
        if type(method) not in (int, Image.Transpose) or method not in _FLIPS:
            return self.make("transpose()").transpose(method)
        for kind in _FLIPS[method]:
            size = self.size[::-1] if kind is MoveKind.TRANSPOSE else self.size
            self = self.then(Move(kind, *size), size)
        return self

    def resize(self, size: Any, resample: Any, box: Any) -> Any:
        move = _resizing(self.size, size, resample, box)
        if move is None:
            return self.make("resize() with that box or filter").resize(size, resample, box)
        return self.then(move, size)

    def gaussian_blur(self, radii: Any, *others: Any) -> Any:
        if others or not can_blur(radii):
            return self.make("GaussianBlur").gaussian_blur(radii, *others)
        return self.then(Move(MoveKind.BOX_BLUR, amount=radii[0]))


def _margins(before: Size, box: Any) -> tuple[float, ...] | None:
    """What the box leaves out on the left, right, top and bottom, in Pillow's single precision."""
    if len(box) != 4 or not all(type(one) in (int, float) and 0 <= one < 1e9 for one in box):
        return None
    margins: list[float] = []
    for side, (start, end) in zip(before, np.array(box, "f").reshape(2, 2).T, strict=True):
        if not start + 1 <= end <= side:
            return None
        margins += float(start), side - float(start) - float(end - start)
    return tuple(margins)


def _resizing(before: Size, size: Any, resample: Any, box: Any) -> Move | None:
    is_known = type(resample) in (int, Image.Resampling) and resample in FILTERS
    if not (is_known and type(box) is tuple and len(size) == 2 and fits(size)):
        return None
    kind, is_whole = FILTERS[resample], box == (0, 0, *before)
    if kind is Filter.NEAREST:
        return Move(MoveKind.NEAREST, *size) if is_whole else None
    if (margins := (0.0,) * 4 if is_whole else _margins(before, box)) is None:
        return None
    down_first = _goes_down_first(before, size)
    return Move(MoveKind.RESIZE, size[0], size[1], 0, 0, kind, down_first, margins=margins)


def can_blur(radii: Any) -> bool:
    is_pair = type(radii) is tuple and len(radii) == 2 and isinstance(radii[0], int | float)
    return is_pair and radii[0] is radii[1] and _LEAST_SIGMA <= radii[0] <= _core.MAX_BOX_SIGMA


class Decoded:
    """For the core of an image that Pillow has decoded, where a copy into C pays."""

    def __init__(self, image: Any, core: Any) -> None:
        self._image, self._core = image, core

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core, name)

    def resize(self, size: Any, resample: Any, box: Any) -> Any:
        move = _resizing(self._core.size, size, resample, box)
        pays = move is not None and move.kind is MoveKind.RESIZE
        return (copy_of(self._image) if pays else self._core).resize(size, resample, box)

    def gaussian_blur(self, radii: Any, *others: Any) -> Any:
        pays = can_blur(radii) and not others
        return (copy_of(self._image) if pays else self._core).gaussian_blur(radii, *others)


def copy_of(image: Any) -> Deferred:
    return Deferred(Work.of_pixels(image.tobytes(), image.size), "RGB")

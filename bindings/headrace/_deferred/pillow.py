"""The hooks in Pillow, for a worker's process alone."""

import functools
import math
import os
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFile, ImageFilter
from PIL.JpegImagePlugin import JpegImageFile

from headrace import _core
from headrace._compat import pillow
from headrace._compat.pillow import core_of
from headrace._core import Move, MoveKind
from headrace._deferred import cores, switch, work
from headrace._deferred.cores import Decoded, Deferred

_LARGEST_FILE = 64 << 20
_LEAST_PIXELS = 64 * 64  # of a decoded image, for a copy into C to pay
_PATIENCE = 1000  # small images, after which a worker that has had no other stops looking
_REAL_CORE = type(Image.new("L", (1, 1)).im)
_HOME = os.path.dirname(Image.__file__)
_MAY_BE_CHANGED = {"PIL.Image.open", "the reading of JPEG"}  # those are over by the first load
_ENHANCERS = {
    ImageEnhance.Brightness: MoveKind.BRIGHTNESS,
    ImageEnhance.Color: MoveKind.SATURATION,
    ImageEnhance.Contrast: MoveKind.CONTRAST,
    ImageEnhance.Sharpness: MoveKind.SHARPNESS,
}
_KEEPING_INFO = (ImageEnhance.Color, ImageEnhance.Sharpness)

_Function = Callable[..., Any]


class _Guards:
    """The hooks that every image passes, and that a deferred one cannot do without. A dataset of
    thumbnails would only pay for them, so they are taken out until an image is deferred."""

    def __init__(self) -> None:
        self.pairs: dict[str, tuple[Any, Any]] = {}  # Pillow's, and the hook
        self._lock, self._small, self._is_needed = threading.Lock(), 0, False

    def _exchange(self, before: int) -> None:
        for name, pair in self.pairs.items():
            if name == "im" or vars(Image.Image)[name] is pair[before]:
                setattr(Image.Image, name, pair[1 - before])

    def note_small(self) -> None:
        self._small += 1
        if self._small == _PATIENCE:
            with self._lock:
                if not self._is_needed:
                    self._exchange(1)

    def require(self) -> None:
        if not self._is_needed:
            with self._lock:
                self._exchange(0)
                self._is_needed = True


_guards = _Guards()


def _obstacle() -> str | None:
    """Nothing is deferred without asking this first."""
    for name in pillow.changed_functions():
        if name not in _MAY_BE_CHANGED or "jpeg" in Image.DECODERS:
            return f"{name} has been replaced"
    _guards.require()
    return None if switch.is_on() else switch.why_off()


def _deferred_core(image: Any) -> Deferred | None:
    core = core_of(image)
    return core if type(core) is Deferred and core.real is None else None


def _may_copy(image: Any, least: int = _LEAST_PIXELS, mode: str = "RGB") -> bool:
    core = core_of(image)
    return (
        type(core) is _REAL_CORE
        and core.mode == mode
        and core.size[0] * core.size[1] >= least
        and cores.fits(image.size)
        and type(image).__module__.startswith("PIL.")
        and not getattr(image, "tile", None)  # as after a load that has failed
    )


def is_rgb(image: Any) -> bool:
    return isinstance(image, Image.Image) and image.mode == "RGB"


def recorded(image: Any, loads: bool = True, least: int = _LEAST_PIXELS) -> Deferred | None:
    """An RGB image as it is now, if C may go on from there. With `loads`, the call that asks would
    load it anyway, so any error is in its right place."""
    if not is_rgb(image) or "transparency" in image.info:
        return None
    if loads and type(image) is JpegImageFile and image.tile and image.fp is not None:
        image.load()
    core = _deferred_core(image)
    if not (core or _may_copy(image, least)) or _obstacle() is not None:
        return None
    return core or cores.copy_of(image)


def is_handy_grey(image: Any) -> bool:
    """Whether it is deferred, or loaded and small enough for a copy to pay."""
    if image.mode != "L" or _deferred_core(image):
        return bool(image.mode == "L")
    return image.width * image.height <= _LEAST_PIXELS and _may_copy(image, 1, "L")


def recorded_grey(image: Any) -> work.Work | None:
    """As `recorded`, for such an image."""
    if _obstacle() is not None:
        return None
    if core := _deferred_core(image):
        return core.work
    return work.Work.of_pixels(np.frombuffer(image.tobytes(), "B").repeat(3).tobytes(), image.size)


def _users_call(frame: FrameType) -> str:
    while frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(_HOME):
        frame = frame.f_back
    code = frame.f_code
    module = os.path.basename(code.co_filename).removesuffix(".py")
    return f"{module}.{code.co_name}()" if code.co_filename.startswith(_HOME) else "Image.im"


def _guard_core(stock: property) -> property:
    """These methods only call the core's. Any other may hand it to C, so it gets a real one."""
    names = ("load", "convert", "copy", "crop", "resize", "transpose", "filter")
    methods = {name: getattr(Image.Image, name) for name in names}
    codes = {
        name: method.__code__ for name, method in methods.items() if pillow.is_unchanged(method)
    }
    careful, filtering = set(codes.values()), codes.get("filter")
    costly = {codes.get("resize"), filtering}
    read: Any = stock.fget

    def records(frame: Any) -> bool:
        if frame.f_code is not filtering:
            return frame.f_code in careful
        is_blur = type(frame.f_locals.get("filter")) is ImageFilter.GaussianBlur
        return is_blur and pillow.is_unchanged(ImageFilter.GaussianBlur.filter)

    def get(image: Any, core: Any, frame: Any) -> Any:
        if type(core) is not Deferred and (image.mode != "RGB" or not _may_copy(image)):
            return read(image)
        if type(core) is Deferred:
            if core.real is None and records(frame):
                return core
            image.im = core = core.make(_users_call(frame))
        if frame.f_code in costly and _may_copy(image) and records(frame) and _obstacle() is None:
            return Decoded(image, core)
        return core

    return property(
        pillow.core_getter(_REAL_CORE, _LEAST_PIXELS, get, _guards.note_small),
        stock.fset,
        doc=stock.__doc__,
    )


def _read_jpeg(image: Any) -> bytes | str:
    """Its bytes, or why it is left to Pillow."""
    plain = [("jpeg", (0, 0, *image.size), 0, (image.mode, ""))]
    if image.mode not in ("RGB", "L"):
        return f"it is {image.mode}"
    if image.tile != plain or image.decoderconfig:
        return "draft() was called"
    if image.info.get("progressive"):
        return "it is a progressive JPEG"
    try:
        image.fp.seek(0, os.SEEK_END)
        size = image.fp.tell()
        image.fp.seek(0)
        data = image.fp.read(size) if size <= _LARGEST_FILE and cores.fits(image.size) else b""
    except Exception:  # Pillow says so in its own words
        return "its file cannot be read at once"
    is_sound = type(data) is bytes and _core.vouch_for_jpeg(data) == image.size
    return data if is_sound else "it is an unusual, huge or damaged JPEG"


def _load_jpeg(image: Any) -> Any:
    if type(image) is JpegImageFile and image.tile and core_of(image) is None and switch.is_wanted:
        found = _obstacle() or _read_jpeg(image)
        if isinstance(found, bytes):
            recorded_work = work.Work.of_jpeg(found, image.mode, image.size)
            pillow.finish_loading(image, Deferred(recorded_work, image.mode))
        else:
            work.count(found)
    return ImageFile.ImageFile.load(image)


def _tobytes(stock: _Function) -> _Function:
    def tobytes(image: Any, *arguments: Any, **keywords: Any) -> Any:
        if arguments or keywords:
            return stock(image, *arguments, **keywords)
        if type(core_of(image)) is not _REAL_CORE:
            if type(image) is JpegImageFile:
                image.load()
            if (core := _deferred_core(image)) is not None and core.size == image.size:
                return core.tobytes()
        return stock(image)

    return tobytes


def _affine(
    size: Any,
    method: Any,
    data: Any = None,
    resample: Any = None,
    fill: Any = 1,
    fillcolor: Any = None,
) -> Move | None:
    kinds = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)
    is_known = type(method) in (int, Image.Transform) and method == Image.Transform.AFFINE
    if not is_known or type(resample) not in (int, Image.Resampling) or resample not in kinds:
        return None
    if type(data) not in (list, tuple) or len(data) != 6 or max(size) > _core.MAX_WARPED_SIDE:
        return None
    colour = (0, 0, 0) if fillcolor is None else fillcolor
    is_colour = type(colour) is tuple and len(colour) == 3
    if not is_colour or not all(type(level) is int and 0 <= level < 256 for level in colour):
        return None
    if not all(isinstance(one, int | float) and abs(one) < 1e9 for one in data):
        return None
    return Move(MoveKind.AFFINE, filter=cores.FILTERS[resample], matrix=tuple(data), fill=colour)


def _transform(stock: _Function, image: Any, *arguments: Any, **keywords: Any) -> Any:
    size = arguments[0] if arguments else None
    try:
        move = (
            _affine(*arguments, **keywords) if type(size) is tuple and size == image.size else None
        )
    except TypeError:  # Pillow says what is wrong with the arguments
        move = None
    if move is None or (core := recorded(image)) is None:
        return stock(image, *arguments, **keywords)
    return pillow.derive(image, core.then(move))


def adjusted(image: Any, kind: MoveKind, amount: Any, keeps_info: bool) -> Any:
    """None if that must be left to Pillow."""
    is_usual = isinstance(amount, int | float) and abs(amount) <= _core.MAX_FACTOR
    if not is_usual or math.isnan(amount) or (core := recorded(image)) is None:
        return None
    result = pillow.derive(image, core.then(Move(kind, amount=amount)))
    result.info = result.info if keeps_info else {}
    return result


def _begin_enhancing(stock: _Function, enhancer: Any, image: Any) -> None:
    """Pillow makes the image to blend with at once. Here it waits, with a copy of its source."""
    if type(enhancer) not in _ENHANCERS or (core := recorded(image, loads=False)) is None:
        stock(enhancer, image)
        return
    enhancer.image, enhancer.waiting = image, (stock, pillow.derive(image, core.copy()))


def _finish_beginning(enhancer: Any, name: str) -> Any:
    if name == "waiting" or "waiting" not in vars(enhancer):
        raise AttributeError(f"{type(enhancer).__name__!r} object has no attribute {name!r}")
    (stock, copy), given = vars(enhancer).pop("waiting"), dict(vars(enhancer))
    stock(enhancer, copy)
    vars(enhancer).update(given)
    return getattr(enhancer, name)


def _enhance(stock: _Function, enhancer: Any, factor: Any) -> Any:
    if vars(enhancer).keys() == {"image", "waiting"}:
        _, copy = enhancer.waiting
        now, then = recorded(enhancer.image, loads=False), _deferred_core(copy)
        if now and then and (now.work is then.work or _have_same_pixels(now, then)):
            kind = type(enhancer)
            result = adjusted(copy, _ENHANCERS[kind], factor, kind in _KEEPING_INFO)
            if result is not None:
                return result
    return stock(enhancer, factor)


def _have_same_pixels(first: Deferred, second: Deferred) -> bool:
    return first.size == second.size and first.tobytes() == second.tobytes()


def replace(owner: Any, name: str, make: Callable[[_Function], _Function]) -> None:
    """`make` is given the function whose place its result takes."""
    stock = getattr(owner, name)
    setattr(owner, name, functools.wraps(stock)(make(stock)))


def wrap(owner: Any, name: str, hook: _Function) -> None:
    """The hook is given that function, and then its arguments. That costs one call more."""
    replace(owner, name, lambda stock: lambda *given, **named: hook(stock, *given, **named))


def install() -> None:
    stock = vars(Image.Image)["im"]
    if not isinstance(stock, property) or not pillow.is_unchanged(stock.fget):
        return
    Image.Image.im = _guard_core(stock)  # type: ignore[assignment, method-assign]
    _guards.pairs["im"] = stock, vars(Image.Image)["im"]
    if "load" not in vars(JpegImageFile):
        JpegImageFile.load = _load_jpeg  # type: ignore[assignment, method-assign]
    if pillow.is_unchanged(tobytes := Image.Image.tobytes):
        replace(Image.Image, "tobytes", _tobytes)
        _guards.pairs["tobytes"] = tobytes, Image.Image.tobytes
    hooks: list[tuple[Any, str, _Function]] = [(Image.Image, "transform", _transform)]
    for kind in _ENHANCERS:
        if pillow.is_unchanged(kind.__init__) and pillow.is_unchanged(kind.enhance):
            hooks += [(kind, "__init__", _begin_enhancing), (kind, "enhance", _enhance)]
            kind.__getattr__ = _finish_beginning  # type: ignore[attr-defined]
    for owner, name, hook in hooks:
        if pillow.is_unchanged(getattr(owner, name)):
            wrap(owner, name, hook)

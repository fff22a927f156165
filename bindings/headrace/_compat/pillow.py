"""The inside of Pillow's images, and whether anyone has changed how Pillow works."""

import inspect
import operator
import os
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageEnhance, ImageFile, ImageFilter, JpegImagePlugin

from headrace._compat.probe import Probe

IMAGES = Probe(
    "images are left to Pillow",
    {"PIL.Image": "self._im Image._new", "PIL.ImageFile": "self._exclusive_fp"},
)

# The functions whose work C does in their place.
_REPLACED = {
    Image: "open blend merge new",
    Image.Image: "load convert copy crop filter resize rotate transform transpose tobytes",
    JpegImagePlugin.JpegImageFile: "load load_read load_prepare load_end",
    ImageFile.ImageFile: "load",
    ImageFilter.GaussianBlur: "filter",
    ImageEnhance.Color: "enhance",
}
_HOMES = (os.path.dirname(Image.__file__), os.path.dirname(os.path.dirname(__file__)))
_readers = [(owner, operator.attrgetter(*names.split())) for owner, names in _REPLACED.items()]
_verdict: tuple[list[Any], list[str]] = [], []

core_of: Callable[[Any], Any] = operator.attrgetter("_im")  # None until it is loaded


def core_getter(
    real: Any, least: int, otherwise: Callable[[Any, Any, Any], Any], note: Callable[[], None]
) -> Callable[[Any], Any]:
    """Gives a real core of under `least` pixels about as quickly as Pillow does, which asks ten
    times for each thumbnail. `otherwise` gets the image, any other core, and the asking frame.
    `note` is called for each new small one."""
    small = object()  # the latest such core

    def get(image: Any) -> Any:
        nonlocal small
        if (core := image._im) is small:
            return core
        if type(core) is real and (size := core.size)[0] * size[1] < least:
            note()
            return (small := core)
        return otherwise(image, core, inspect.currentframe().f_back or inspect.currentframe())  # type: ignore[union-attr]

    return get


def is_unchanged(function: Any) -> bool:
    """Whether it is Pillow's, or Headrace's stand-in for that."""
    while inspect.isfunction(function) and function.__code__.co_filename.startswith(_HOMES):
        if not hasattr(function, "__wrapped__"):
            return True
        function = function.__wrapped__
    return False


def changed_functions() -> list[str]:
    """Those that someone else has replaced. It is quick enough to ask for each image."""
    global _verdict
    now = [*(read(owner) for owner, read in _readers), Image.OPEN.get("JPEG"), *Image.DECODERS]
    if now != _verdict[0]:
        changed = [
            f"{getattr(owner, '__name__', '')}.{name}"
            for owner, names in _REPLACED.items()
            for name in names.split()
            if not is_unchanged(getattr(owner, name))
        ]
        is_read_as_usual = "jpeg" not in Image.DECODERS and all(
            is_unchanged(factory) for factory, _ in filter(None, [Image.OPEN.get("JPEG")])
        )
        _verdict = now, changed + ([] if is_read_as_usual else ["the reading of JPEG"])
    return _verdict[1]


def derive(image: Any, core: Any) -> Any:
    """A new image, with a copy of that one's info."""
    return image._new(core)


def finish_loading(image: Any, core: Any) -> None:
    """As ImageFile.load does, once it has the pixels."""
    image.im, image.tile, image.map, image.readonly = core, [], None, 0
    if image._exclusive_fp:
        image.fp.close()
    image.fp = None

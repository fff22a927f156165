"""Whether images are deferred in this process. The first that could be waits for a self-test."""

import io
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageEnhance, ImageFilter, JpegImagePlugin

from headrace._compat.warning import warn
from headrace._deferred import work

is_wanted = False
on_distrust: Callable[[str], None] = warn

_is_trusted: bool | None = None
_testing = threading.Lock()
_trial = threading.local()


def is_on() -> bool:
    if _is_trusted:
        return is_wanted
    if _is_trusted is None and is_wanted and _testing.acquire(blocking=False):
        _test()
        return is_on()
    return getattr(_trial, "defers", False)


def why_off() -> str:
    return "this Pillow has failed the self-test" if _is_trusted is False else "the self-test ran"


def _results(file: bytes) -> Iterator[Any]:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(file)).convert("RGB")
    part = image.crop((9, 17, 45, 52))
    yield from (image.crop((-3, 5, 20, 70)), image.convert("L"))
    for resample in (0, 1, 2, 3):
        yield part.resize((23, 41), resample).transpose(Image.Transpose.ROTATE_180)
    yield part.resize((33, 9))  # the order of its passes has changed between versions
    yield from (image.resize((30, 21), 3, (side, 2.3, 41.7, 50)) for side in (0.4, 20))
    yield part.transpose(Image.Transpose.ROTATE_90)
    yield from (part.rotate(17, Image.Resampling(kind), fillcolor=(1, 2, 3)) for kind in (2, 3))
    yield from (part.filter(ImageFilter.GaussianBlur(sigma)) for sigma in (0.6, 2.7))
    for name in ("Brightness", "Color", "Contrast", "Sharpness"):
        yield from (getattr(ImageEnhance, name)(part).enhance(factor) for factor in (0.4, 1.7))


def _described(file: bytes) -> list[Any]:
    return [(one.mode, one.size, one.info, one.tobytes()) for one in _results(file)]


def _built_in_jpeg() -> bytes:
    noise = np.random.default_rng(0).integers(0, 256, (14, 12, 3), np.uint8)
    Image.fromarray(noise.repeat(4, 0).repeat(4, 1)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _test() -> None:
    """Pillow brings its own libjpeg, and may change its arithmetic."""
    global _is_trusted
    count, work.count = work.count, lambda _: None
    try:
        expected = _described(file := _built_in_jpeg())
        _trial.defers = True
        _is_trusted = _described(file) == expected
    except Exception:
        _is_trusted = False
    finally:
        _trial.defers, work.count = False, count
    if not _is_trusted:
        on_distrust(
            f"Headrace's C code does not give the pixels that Pillow {PIL.__version__} gives, "
            "so images are left to Pillow; a newer Headrace may mend that"
        )

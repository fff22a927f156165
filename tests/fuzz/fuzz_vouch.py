"""What C vouches for, Pillow loads without raising; and where C decodes it, the pixels agree.

C gives the fuzzer no coverage to follow, so an input is a list of changes to a sound file."""

import io
import random
import sys
import warnings

import atheris
from PIL import Image

from headrace import _core

MOST_PIXELS = 1 << 20
PICTURE = Image.frombytes("RGB", (37, 21), random.Random(0).randbytes(37 * 21 * 3))
FORMS = [{"subsampling": 0}, {"subsampling": 2}, {"restart_marker_rows": 1}, {"optimize": True}]


def saved(mode, options):
    PICTURE.convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


FILES = [saved(mode, options) for mode in ("RGB", "L") for options in FORMS]


def changed(changes):
    file = bytearray(FILES[sum(changes[:1]) % len(FILES)])
    for high, low, value, span in zip(*[iter(changes[1:17])] * 4, strict=False):
        place = (high << 8 | low) % len(file)
        file[place : place + (span % 4 if span > 240 else 1)] = [value]
    return bytes(file)


@atheris.instrument_func
def load(changes):
    data = changed(changes)
    size = _core.vouch_for_jpeg(data)
    if size is None or size[0] * size[1] > MOST_PIXELS:
        return
    try:
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
    except Exception:  # then C is never asked
        return
    if image.size == size and image.format == "JPEG":
        expected = image.convert("RGB").tobytes()
        assert _core.render(data, (0, 0), []) in (None, expected)


warnings.simplefilter("ignore")
atheris.Setup(sys.argv, load)
atheris.Fuzz()

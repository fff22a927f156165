"""Random sequences of Pillow's methods, with and without deferral."""

import copy
import io
import os
import pickle
import random

import numpy as np
import pytest
from deferring import attempt, jpeg, opened, under_both
from images import noise
from PIL import Image, ImageDraw, ImageEnhance, ImageFile, ImageFilter, ImageOps
from torchvision.transforms import functional

PROGRAMS = int(os.environ.get("HEADRACE_PROGRAMS", "600"))


def box(rng, image):
    left, top = rng.randint(-9, image.width), rng.randint(-9, image.height)
    return left, top, left + rng.choice([-1, 0, 1, 30, 80.5]), top + rng.choice([1, 45, 70])


def size(rng, image):
    return tuple(rng.choice([0, 1, 7, 64, 150, side, side]) for side in image.size)


def inner_box(rng, image):
    def edges(side):
        places = [0, side, side, rng.randint(-1, side + 1), *(side * rng.random() for _ in "abc")]
        return sorted(rng.sample(places, 2))

    (left, right), (top, bottom) = map(edges, image.size)
    return left, top, right, bottom


def enhanced(rng, image):
    enhancer = getattr(ImageEnhance, rng.choice(["Brightness", "Color", "Contrast", "Sharpness"]))(
        image
    )
    if rng.random() < 0.2:
        image.putpixel((0, 0), 0)
    if rng.random() < 0.1:
        return enhancer.degenerate
    return enhancer.enhance(rng.choice([0, 1, -0.5, 3000, "1", *[rng.uniform(0, 2)] * 4]))


def warped(rng, image):
    matrix = [rng.choice([0, 1, 1, rng.uniform(-2, 2)]) for _ in range(rng.choice([6, 6, 6, 5]))]
    fill = rng.choice([None, (1, 2, 3), (1, 2, 300), "red", 7])
    return image.transform(
        image.size, Image.AFFINE, matrix, rng.choice([0, 1, 2, 3, 3]), fillcolor=fill
    )


def drawn_on(rng, image):
    earlier = image.copy()
    rng.choice(
        [ImageDraw.Draw(image).point, lambda place, ink: image.load().__setitem__(place, ink)]
    )((0, 0), 1)
    return rng.choice([earlier, image])


def through_access(rng, image):
    access, copied = image.load(), image.copy()
    access[0, 0] = 9
    return copied.getpixel((0, 0)), image.getpixel((0, 0)), access[0, 0]


def saved(rng, image):
    image.save(file := io.BytesIO(), rng.choice(["PNG", "JPEG"]))
    return file.getvalue()


RECORDED = [
    lambda rng, image: image.convert(rng.choice(["RGB", "RGB", "L", None])),
    lambda rng, image: image.crop(box(rng, image)),
    lambda rng, image: image.resize(size(rng, image), rng.choice([None, 0, 1, 2, 3, 4, 99])),
    lambda rng, image: image.transpose(rng.randrange(8)),
    lambda rng, image: image.resize(size(rng, image), rng.randrange(4), inner_box(rng, image)),
    lambda rng, image: ImageOps.fit(image, size(rng, image), rng.randrange(4)),
    lambda rng, image: image.filter(
        ImageFilter.GaussianBlur(rng.choice([0, 1, (1, 2), 17, rng.uniform(0, 9)]))
    ),
    lambda rng, image: image.rotate(rng.choice([90, rng.uniform(-40, 40)]), rng.choice([0, 2, 3])),
    lambda rng, image: functional.adjust_hue(image, rng.uniform(-0.55, 0.55)),
    lambda rng, image: functional.to_tensor(image).numpy().tobytes(),
    lambda rng, image: rng.choice([copy.copy, ImageOps.exif_transpose, Image.Image.copy])(image),
    lambda rng, image: image.load() is None,
    enhanced,
    warped,
]


OTHERS = [
    lambda rng, image: image.convert(rng.choice(["RGBA", "HSV", "P", "1", "F", "XYZ"])),
    lambda rng, image: image.resize(
        (20, 30), 2, rng.choice([None, (1, 2, 9, 9.5)]), rng.choice([None, 2.0])
    ),
    lambda rng, image: image.filter(rng.choice([ImageFilter.SMOOTH, ImageFilter.CONTOUR])),
    lambda rng, image: image.draft(rng.choice(["L", "RGB"]), (20, 20)),
    lambda rng, image: image.thumbnail((30, 30)),
    lambda rng, image: image.paste(image.crop((0, 0, 5, 5)), (2, 2)),
    lambda rng, image: image.putalpha(9),
    lambda rng, image: image.point(lambda level: 255 - level),
    lambda rng, image: image.split()[0],
    lambda rng, image: Image.blend(image, image.transpose(0), 0.3),
    lambda rng, image: rng.choice([ImageOps.equalize, ImageOps.grayscale, copy.deepcopy])(image),
    lambda rng, image: ImageOps.exif_transpose(image, in_place=True),
    lambda rng, image: (image.getbbox(), image.getextrema(), image.histogram(), image.getbands()),
    lambda rng, image: (image == image.copy(), image.readonly, getattr(image, "tile", 0) == []),
    lambda rng, image: (getattr(image, "fp", 0) is None, dict(image.getexif()).get(274)),
    lambda rng, image: (np.asarray(image).tobytes(), image.im.size, image.tobytes("raw", "BGR")),
    lambda rng, image: pickle.dumps(image),
    lambda rng, image: image.info.update(note=1),
    lambda rng, image: rng.choice([image.close, image.verify, image.__exit__])(),
    drawn_on,
    through_access,
    saved,
]


def run_program(files, seed):
    """What each call gave. The images are looked at only in the end, so that they stay deferred."""
    rng = random.Random(seed)
    file = bytearray(rng.choice(files))
    for _ in range(rng.choice([0, 0, 0, 1, 3])):
        file[rng.randrange(min(len(file), rng.choice([700, 10**9])))] = rng.choice([0, 255, 77])
    ImageFile.LOAD_TRUNCATED_IMAGES = rng.random() < 0.2
    log = [attempt(opened, file[: rng.choice([*[len(file)] * 9, len(file) * 2 // 3])])]
    for _ in range(rng.randint(1, 7)):
        images = [result for result, _ in log if isinstance(result, Image.Image)]
        if images and images[0].width * images[0].height < 10**6:
            image = rng.choice([images[-1], images[-1], rng.choice(images)])
            log.append(attempt(rng.choice(rng.choice([RECORDED, RECORDED, OTHERS])), rng, image))

    def described(image):
        pixels = attempt(image.tobytes) if image.width * image.height < 10**6 else None
        return type(image).__name__, image.mode, image.size, repr(image.info), pixels

    log = log[::-1] if seed % 2 else log
    return repr(
        [(described(one) if isinstance(one, Image.Image) else one, said) for one, said in log]
    )


def made_files():
    exif = Image.Exif()
    exif[274] = 6
    noise(90, 80, 2).save(png := io.BytesIO(), "PNG")
    kinds = [
        {},
        {"subsampling": 0},
        {"progressive": True},
        {"exif": exif},
        {"restart_marker_blocks": 2},
    ]
    others = [jpeg(mode="L"), jpeg(mode="CMYK"), jpeg(1, 1), jpeg(3, 400), png.getvalue()]
    return [*(jpeg(**kind) for kind in kinds), *others]


def test_random_programs_agree_with_pillow():
    files = made_files()
    stats = under_both(PROGRAMS, lambda seed: run_program(files, seed)).stats()
    assert stats.images_in_c > PROGRAMS / 8


@pytest.mark.parametrize("folder", ["jpeg-forms", "pngsuite"])
def test_random_programs_agree_on_odd_files(real_data, folder):
    paths = sorted(
        path for path in (real_data / folder).rglob("*") if path.suffix in (".jpg", ".png")
    )
    files = [path.read_bytes() for path in paths if path.stat().st_size < 60_000]
    under_both(PROGRAMS, lambda seed: run_program(files, seed))

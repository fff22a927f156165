"""Deferred images against Pillow itself. The hooks are only ever installed in workers, so each
test runs its function in one of Headrace's and in one of torch's."""

import copy
import functools
import io
import os
import pickle
import random
import sys
import textwrap
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from daemons import free_port
from images import noise
from PIL import Image, ImageDraw, ImageEnhance, ImageFile, ImageFilter, ImageOps, JpegImagePlugin
from support import Computed, assert_same, run_script
from torch.utils import data
from torch.utils._pytree import tree_map
from torchvision import datasets, transforms
from torchvision.transforms import functional, v2

from headrace import DataLoader, _core
from headrace._bench import drop_in, habits, photos
from headrace._compat.pillow import core_of
from headrace._ops.recipe import split

PROGRAMS = int(os.environ.get("HEADRACE_PROGRAMS", "600"))


def same(sample):
    return sample


def under_both(count, make, **options):
    """Headrace's loader, once it has given what torch's gives."""
    options = {"num_workers": 1, "collate_fn": same, **options}
    ours = DataLoader(Computed(count, make), None, order="torch", **options)
    results = []
    for loader in (ours, data.DataLoader(Computed(count, make), None, **options)):
        torch.manual_seed(0)
        results.append(list(loader))
    for key, pair in enumerate(zip(*results, strict=True)):
        try:
            assert_same(*pair)
        except AssertionError as error:
            raise AssertionError(f"sample {key}: {error}") from None
    return ours


def jpeg(width=97, height=83, mode="RGB", **options):
    noise(width, height, 1).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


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


def attempt(action, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = action(*arguments)
        except Exception as error:
            result = f"{type(error).__name__}: {str(error).partition(' at 0x')[0]}"
    return result, [str(one.message) for one in caught if one.category is not ResourceWarning]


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


def test_every_colour_turns_as_under_pillow():
    def turned(key):
        colours = (
            np.arange(key << 21, key + 1 << 21, dtype="<u4").view(np.uint8).reshape(-1, 2048, 4)
        )
        return functional.adjust_hue(Image.fromarray(colours[..., :3]), key / 8 - 0.47).tobytes()

    under_both(8, turned)


ENDINGS = [
    [transforms.ToTensor(), transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, -0.4])],
    [transforms.ToTensor(), transforms.Normalize(torch.tensor([0.5]), (0.25,)), abs],
    [transforms.ToTensor(), transforms.Normalize(0.5, 0.3)],
    [transforms.ToTensor(), abs, transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, -0.4])],
    [transforms.ToTensor(), abs, transforms.Normalize([0.4], torch.tensor([0.3]).double())],
    [transforms.ToTensor(), abs, transforms.Normalize([0.4], [0.3, 0, 1])],
    [transforms.ToTensor(), lambda image: image.mT, transforms.Normalize([0.4], [0.3])],
    [transforms.ToTensor(), transforms.Normalize([0, 0, 0], [1, 0, 1])],
    [transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize([0.5], [0.5])],
    [transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)],
    [transforms.Resize(99), transforms.Grayscale(), transforms.ToTensor()],
    [lambda image: Image.fromarray(np.array(image)[..., 1]), transforms.ToTensor()],
    [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4, 0.5, 0.6], [0.3] * 3)],
    [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4], [0.3])],
]


def test_endings_give_torchvisions_bits_and_layout():
    def make(key):
        steps = [
            transforms.RandomResizedCrop(31),
            transforms.RandomHorizontalFlip(),
            *ENDINGS[key % len(ENDINGS)],
        ]
        result, said = attempt(transforms.Compose(steps), opened(jpeg()).convert("RGB"))
        return result if isinstance(result, str) else (
            result.numpy(),
            result.stride(),
            repr(type(result)),
        ), said

    assert under_both(42, make).stats().images_in_c == 42


def cropping(kind, **options):
    flips = kind.RandomHorizontalFlip(0.3), kind.RandomVerticalFlip()
    return kind.Compose([kind.RandomResizedCrop((9, 7), **options), *flips])


def what_is_drawn(transform, image):
    result = transform(image)
    return result.size, result.tobytes(), repr(result.info), torch.rand(1)


@pytest.mark.parametrize("kind", [transforms, v2])
@pytest.mark.parametrize(
    "options", [{}, {"scale": (0.9, 3), "ratio": (0.1, 9), "interpolation": Image.BICUBIC}]
)
def test_c_draws_the_crops_that_torchvision_would(kind, options):
    transform, file = cropping(kind, **options), jpeg(dpi=(9, 9))

    def make(_):
        return [what_is_drawn(transform, opened(file).convert("RGB")) for _ in range(100)]

    def count_torchvisions_draws(key):
        called = []
        sys.setprofile(lambda frame, event, _: called.append((frame.f_code.co_name, event)))
        make(key)
        return called.count(("make_params" if kind is v2 else "get_params", "call"))

    under_both(5, make)
    first, second = DataLoader(Computed(2, count_torchvisions_draws), None, num_workers=1)
    assert second < 10 < first


def test_a_crop_that_a_last_bit_decides_is_left_to_torchvision():
    """On so large an image, torch's exp and the C library's do give other sizes."""
    step, size = transforms.RandomResizedCrop(9), (60000, 60000)
    routine = _core.image_routine(split(step).recipe._replace(max_pixels=2**32))
    blank, unsure = torch.empty(()).expand(3, *size), 0
    for seed in range(3000):
        drawn = routine.draw(
            size, torch.Generator().manual_seed(seed).get_state().numpy().tobytes()
        )
        torch.default_generator.manual_seed(seed)
        box = step.get_params(blank, step.scale, step.ratio)
        unsure += drawn is None
        assert drawn is None or box == attrgetter("top", "left", "height", "width")(drawn[0][0])
    assert 0 < unsure < 1000


CHANGES = {
    "a field": lambda steps: setattr(steps[0], "scale", (0.1, 0.2)),
    "a follower's field": lambda steps: setattr(steps[1], "p", 1),
    "a field that v2 has worked from": lambda steps: setattr(steps[0], "ratio", (2, 3)),
    "the steps": lambda steps: steps.pop(1),
    "a hook": lambda steps: steps[1].register_forward_hook(lambda *given: given[2].rotate(9)),
    "a class": lambda steps: setattr(type(steps[2]), "forward", lambda _, image: image.rotate(9)),
    "a function": lambda _: setattr(functional, "hflip", lambda image: image.rotate(9)),
    "Pillow": lambda _: setattr(Image.Image, "crop", upside_down(Image.Image.crop)),
    "the dtype": lambda _: torch.set_default_dtype(torch.float64),
}


@pytest.mark.parametrize("kind", [transforms, v2])
@pytest.mark.parametrize("change", CHANGES)
def test_a_crop_that_is_changed_later_acts_as_changed(kind, change):
    transform, file = cropping(kind), jpeg()

    def make(key):
        if key:
            CHANGES[change](transform.transforms)
        return [what_is_drawn(transform, opened(file).convert("RGB")) for _ in range(25)]

    under_both(2, make)


@pytest.mark.parametrize("kind", [transforms, v2])
def test_a_tensor_that_schedules_a_flip_and_a_hook_on_every_module_act_too(kind):
    transform, file = cropping(kind), jpeg()
    transform.transforms[1].p = torch.tensor(0.0)

    def scheduled(key):
        transform.transforms[1].p.fill_(key)
        return [what_is_drawn(transform, opened(file).convert("RGB")) for _ in range(25)]

    def hooked(key):
        if not key:
            torch.nn.modules.module.register_module_forward_hook(lambda *given: given[2].rotate(9))
        return [what_is_drawn(plain, opened(file).convert("RGB")) for _ in range(25)]

    plain = cropping(kind)
    under_both(2, scheduled)
    under_both(2, hooked)


def test_a_photo_after_many_thumbnails_is_still_deferred():
    def make(key):
        if not key:
            return sum(len(Image.new("RGB", (2, 2)).copy().tobytes()) for _ in range(1500))
        return np.array(opened(jpeg()).convert("RGB").resize((9, 9)))

    def is_guarded(key):
        make(key)
        return "headrace" in vars(Image.Image)["im"].fget.__module__

    assert under_both(2, make).stats().images_in_c == 1
    assert list(DataLoader(Computed(2, is_guarded), None, num_workers=1)) == [False, True]


def test_a_daemons_workers_defer_too(daemons):
    def make(key):
        image = opened(jpeg()).convert("RGB").resize((9, 9 + key))
        return np.array(image)[:9], type(core_of(image)).__name__

    daemons.serve(lambda: data.DataLoader(Computed(4, make), 4), "--workers", 1)
    [(images, cores)] = daemons.connect()
    assert_same(images, torch.tensor(np.array([make(key)[0] for key in range(4)])))
    assert set(cores) == {"Deferred"}


@pytest.mark.parametrize("collate_fn", [None, lambda samples: data.default_collate(samples)])
@pytest.mark.parametrize("network", [False, True])
def test_a_daemons_labelled_images_arrive_as_they_were_made(daemons, network, collate_fn):
    """They cross as bytes, except for the one that is no longer what C has made."""

    def make(key):
        return floats_of(key)[3 if key == 1 else 0], key

    loader = data.DataLoader(Computed(4, make), 2, collate_fn=collate_fn)
    url = f"tcp://127.0.0.1:{free_port()}" if network else None
    daemons.serve(lambda: loader, "--workers", 1, listen=url)
    assert_same(list(daemons.connect(url)), list(loader))


def floats_of(key):
    """Two views with their own means, a clip, and tensors that are nearly what C has made."""
    image = opened(jpeg()).convert("RGB").rotate(key)
    first, second = (
        transforms.Compose([transforms.ToTensor(), transforms.Normalize([mean], [0.3])])(image)
        for mean in (0.2, 0.4 + key % 2 / 10)
    )
    nudged = second.clone()
    nudged.numpy().view("i4")[key % 3, -1 - key, -1] += key % 3
    odd = second.clone()
    odd[0, 40, key] = [torch.nan, torch.inf, -0.0, 1e30][key % 4]
    views = second.flip(2), second[:, 1:], second.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    return second, first, torch.stack([second, nudged]), nudged, odd, *views


@pytest.mark.parametrize(
    "options", [{}, {"order": "torch"}, {"collate_fn": list}, {"channels_last": True}]
)
def test_floats_that_travel_as_bytes_arrive_with_every_bit(options):
    def bits(batch):
        return tree_map(lambda tensor: tensor.contiguous().view(torch.int32), batch)

    dataset, collate = Computed(12, floats_of), options.get("collate_fn")
    ours = DataLoader(dataset, 3, num_workers=1, **options)
    assert_same(bits(list(ours)), bits(list(data.DataLoader(dataset, 3, collate_fn=collate))))


@pytest.mark.parametrize("stacked", [False, True])
def test_floats_that_c_has_made_take_a_quarter_of_the_room(stacked):
    def sizes(_):
        levels = np.arange(3 * 64 * 64).astype("B").reshape(64, 64, 3)
        tensor = functional.to_tensor(Image.fromarray(levels))
        tensor = torch.stack([tensor] * 2) if stacked else tensor
        return [len(_core.encode(one, True, False)) / one.nbytes for one in (tensor, tensor + 1)]

    [shares] = DataLoader(Computed(1, sizes), None, num_workers=1)
    assert shares == pytest.approx([0.25, 1], abs=0.01)


def test_a_file_may_close_once_it_is_loaded_and_not_before(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg())

    def make(loads):
        with Image.open(tmp_path / "a.jpg") as image:
            file = image.fp
            if loads:
                image.load()
            is_closed = file.closed
        return is_closed, attempt(lambda: image.crop((1, 1, 9, 9)).tobytes())

    assert under_both(2, make).stats().images_in_c == 1


def test_threads_may_share_an_image():
    def make(_):
        image, barrier = (
            opened(jpeg(400, 300)).convert("RGB").resize((200, 200)),
            threading.Barrier(4),
        )

        def look(number):
            barrier.wait()
            return image.crop((number, 0, 99, 99)).tobytes(), image.getpixel((number, 0))

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(look, range(4)))

    under_both(30, make)


def test_samples_may_be_images_and_a_dataset_may_keep_them():
    kept = {}

    def make(key):
        kept[key] = opened(jpeg()).resize((8, 8))
        return kept[key // 300], pickle.loads(pickle.dumps(opened(jpeg())))

    options = {"num_workers": 1, "collate_fn": same}
    assert list(DataLoader(Computed(310, make), None, **options)) == list(map(make, range(310)))


def test_kept_thumbnails_do_not_keep_their_files():
    kept, file = [], jpeg(400, 300, quality=100)

    def make(key):
        tracemalloc.start()
        kept.append(opened(bytearray(file)).resize((8, 8)))
        return tracemalloc.get_traced_memory()[0]

    assert max(DataLoader(Computed(600, make), None, num_workers=1)) < 300 * len(file)


def upside_down(stock):
    return lambda *arguments: stock(*arguments).transpose(Image.FLIP_TOP_BOTTOM)


@pytest.mark.parametrize("name", ["resize", "convert", "crop"])
def test_a_users_patch_of_pillow_is_respected(root, monkeypatch, name):
    monkeypatch.setattr(Image.Image, name, upside_down(getattr(Image.Image, name)))
    steps = [transforms.CenterCrop(30), transforms.Resize(8), transforms.ToTensor()]
    dataset = datasets.ImageFolder(root, transforms.Compose(steps))
    loader = DataLoader(dataset, 6, num_workers=1)
    assert_same(list(loader), list(data.DataLoader(dataset, 6)))
    assert f"Image.{name} has been replaced" in str(loader.plan())


def test_a_patch_that_is_made_in_the_worker_is_respected():
    def make(key):
        if key == 1:
            ImageFile.ImageFile.load = lambda image: 1 / 0
        return attempt(lambda: opened(jpeg()).resize((9, 9)).tobytes())

    assert under_both(3, make).stats().images_in_c == 1


def test_a_pillow_that_disagrees_gets_the_work_and_one_warning(monkeypatch, recwarn):
    monkeypatch.setattr(Image.core, "blend", lambda first, *_: first.copy())
    monkeypatch.setattr("headrace._runtime.processes._warn_once", functools.cache(warnings.warn))
    loader = under_both(4, lambda _: opened(jpeg()).resize((9, 9)).tobytes(), num_workers=2)
    list(loader)
    assert loader.stats().images_in_pillow == {"this Pillow has failed the self-test": 8}
    assert sum("images are left to Pillow" in str(one.message) for one in recwarn) == 1


def test_the_report_names_what_needed_the_pixels_and_the_trainer_is_left_alone():
    def make(key):
        image = opened(jpeg(progressive=key == 0))
        return (ImageOps.autocontrast(image) if key == 1 else image).resize((9, 9)).tobytes()

    loader = DataLoader(Computed(4, make), num_workers=1)
    list(loader)
    for text in (str(loader.plan()), loader.report()):
        assert "50% of Pillow's 4 JPEGs ran in C" in text
        assert "25% did not, because ImageOps.autocontrast() needed all the pixels" in text
        assert "progressive" in text
    assert "load" not in vars(JpegImagePlugin.JpegImageFile)
    plain = DataLoader(Computed(4, make), num_workers=1, native=False)
    list(plain)
    assert (plain.stats().images_in_c, plain.stats().images_in_pillow) == (0, {})


@pytest.mark.parametrize("name", [make.__name__ for make in drop_in.TARGETS | drop_in.OTHERS])
def test_each_habit_gives_torchs_batches(name, real_data, tmp_path):
    paths = photos.find_photos(real_data / "imagenet" / "train")[::25]
    dataset, options = getattr(habits, name)(paths, tmp_path)
    if name == "web_dataset":  # its shuffling is seeded by the clock
        dataset.pipeline = [one for one in dataset.pipeline if "shuffle" not in repr(one)]
    options = {"shuffle": True, "num_workers": 2, **options}
    ours, results = DataLoader(dataset, 4, order="torch", **options), []
    for loader in (ours, data.DataLoader(dataset, 4, **options)):
        torch.manual_seed(0)
        results.append(list(loader))
    assert_same(*results)
    assert ours.stats().images_in_c == (0 if name in ("tensor_v2", "opencv") else len(paths))


SAMPLE_FORMS = [
    lambda parts, key: parts,
    lambda parts, key: {"name": str(key), "image": parts[0], "more": [parts[1], key]},
    lambda parts, key: [parts[0], b"bytes", parts[0][:, : 5 + key]],
    lambda parts, key: (parts[0], Path("a path")),
    lambda parts, key: (parts[0], range(key, key + 2)),
    lambda parts, key: (parts[0], key) if key % 3 else [parts[0], key],
    lambda parts, key: (parts[0] if key % 3 else parts[0].double(), str(key)),
]


@pytest.mark.parametrize("form", SAMPLE_FORMS)
def test_a_bound_worker_stacks_images_as_torch_does(form):
    def outcome(kind, **options):
        dataset = Computed(8, lambda key: form(floats_of(key * (key < 6)), key))
        try:
            batches = list(kind(dataset, 2, num_workers=1, **options))
        except (RuntimeError, TypeError) as error:
            return type(error).__name__
        tensors = filter(torch.is_tensor, torch.utils._pytree.tree_leaves(batches))
        described = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda one: one.numpy().tobytes(), batches
        )
        return described, [(one.shape, one.stride(), one.dtype) for one in tensors]

    assert outcome(DataLoader, order="torch") == outcome(data.DataLoader)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_fill_the_trainers_index_of_jpegs(tmp_path, method):
    noise(400, 300, 1).save(tmp_path / "photo.jpg")
    script = f"""
        import os
        from PIL import Image
        from headrace import DataLoader
        from headrace._ops import jpeg_index

        class Corners:
            def __len__(self):
                return 4

            def __getitem__(self, key):
                image = Image.open({str(tmp_path / "photo.jpg")!r})
                return image.crop((300, 290 - key, 310, 299)).tobytes()

        if __name__ == "__main__":
            expected = [Corners()[key] for key in range(4)]
            for native in (False, "auto", "auto"):
                options = dict(num_workers=2, multiprocessing_context={method!r}, native=native)
                assert list(DataLoader(Corners(), None, **options)) == expected
                print(os.fstat(jpeg_index.share(4).store.descriptor).st_blocks > 0)
    """
    assert run_script(tmp_path, textwrap.dedent(script)).stdout.split() == ["False", "True", "True"]

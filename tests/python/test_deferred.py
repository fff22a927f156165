"""Deferred images against Pillow and torchvision themselves."""

import functools
import pickle
import sys
import textwrap
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pytest
import torch
from deferring import attempt, jpeg, opened, same, under_both
from images import noise
from PIL import Image, ImageFile, ImageOps, JpegImagePlugin
from support import Computed, assert_same, run_script
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.transforms import functional, v2

from headrace import DataLoader, _core
from headrace._bench import drop_in, habits, photos
from headrace._compat.pillow import core_of
from headrace._ops.recipe import split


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

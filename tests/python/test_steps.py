"""Each native step against torchvision, in v1 and v2, and pipelines that are partly native."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from images import compare_with_python, folder_of, load
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin
from support import assert_same
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

from headrace import DataLoader, verify
from headrace.datasets import Folder
from headrace.ops import ImagePipeline

NEAREST, BILINEAR, BICUBIC = (
    v1.InterpolationMode(name) for name in ("nearest", "bilinear", "bicubic")
)
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

EXACT = {
    "nearest": lambda tv: tv.Resize((57, 131), NEAREST),
    "nearest crop": lambda tv: tv.RandomResizedCrop(48, interpolation=NEAREST),
    "bicubic": lambda tv: tv.Resize(50, BICUBIC),
    "centre": lambda tv: tv.CenterCrop(44),
    "flip": lambda tv: tv.RandomHorizontalFlip(),
    "vertical flip": lambda tv: tv.RandomVerticalFlip(),
    "pad": lambda tv: tv.Pad((1, 2, 3, 4), 99),
    "edge": lambda tv: tv.Pad((3, 5), padding_mode="edge"),
    "reflect": lambda tv: tv.Pad(60, padding_mode="reflect"),
    "symmetric": lambda tv: tv.Pad([55], padding_mode="symmetric"),
    "crop": lambda tv: tv.RandomCrop(32, (4, 0, 1, 9)),
    "padded crop": lambda tv: tv.RandomCrop((35, 120), 2, True, padding_mode="reflect"),
    "crop of one side": lambda tv: tv.Compose([tv.Resize(40), tv.RandomCrop(40)]),
    "jitter": lambda tv: tv.ColorJitter(0.8, 0.8, 0.8, 0.5),
    "some jitter": lambda tv: tv.RandomApply([tv.ColorJitter(contrast=2, hue=0.1)], 0.6),
    "grey": lambda tv: tv.Grayscale(3),
    "one channel": lambda tv: tv.Grayscale(),
    "random grey": lambda tv: tv.RandomGrayscale(0.5),
    "RandAugment": lambda tv: tv.RandAugment(),
    "strong RandAugment": lambda tv: tv.RandAugment(3, 30, fill=128),
    "TrivialAugmentWide": lambda tv: tv.TrivialAugmentWide(),
}
NEAR = {
    "blur": lambda tv: tv.GaussianBlur((5, 23)),
    "wide blur": lambda tv: tv.GaussianBlur(9, (2, 5)),
    "bilinear TrivialAugmentWide": lambda tv: tv.TrivialAugmentWide(
        interpolation=BILINEAR, fill=[1, 2, 3]
    ),
}


def gaps(transform, paths, seeds):
    """Each run's differences from torchvision. C must also take just as many random numbers."""
    pipeline = ImagePipeline(transform)
    assert "Python" not in repr(pipeline)
    for seed, path in zip(seeds, itertools.cycle(paths)):
        torch.manual_seed(seed)
        with mock.patch.object(Image, "open", None):
            ours, next_number = pipeline(path), torch.rand(1)
        torch.manual_seed(seed)
        theirs = transform(Image.open(path).convert("RGB"))
        assert torch.rand(1) == next_number
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        yield (ours.float() - theirs.float()).abs().flatten()


@pytest.fixture(scope="module")
def photos(real_data):
    return sorted((real_data / "imagenet/train").glob("*/*"))[::25]


@pytest.fixture(scope="module")
def small_photos(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    for photo in photos:
        v1.Resize(96)(Image.open(photo)).save(folder / photo.name, quality=95)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("tv", [v1, v2])
@pytest.mark.parametrize("name", [*EXACT, *NEAR])
def test_each_step_on_real_photos(small_photos, tv, name):
    transform = tv.Compose([{**EXACT, **NEAR}[name](tv), tv.PILToTensor()])
    found = torch.cat(list(gaps(transform, small_photos, range(300 if "Augment" in name else 20))))
    assert found.max() <= (name in NEAR)
    assert found.mean() < 0.01


@settings(max_examples=150)
@given(
    tv=st.sampled_from([v1, v2]),
    names=st.lists(st.sampled_from(list(EXACT)), max_size=4),
    seed=st.integers(0, 2**40),
)
def test_any_order_of_steps(root, tv, names, seed):
    transform = tv.Compose([*(EXACT[name](tv) for name in names), tv.PILToTensor()])
    assert not torch.cat(
        list(gaps(transform, sorted(root.glob("*/*")), range(seed, seed + 6)))
    ).any()


@pytest.mark.parametrize("interpolation", [BILINEAR, BICUBIC])
def test_v2_resizes_a_tensor_within_the_tolerance(photos, interpolation):
    transform = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(224, interpolation=interpolation),
            v2.RandomCrop(230, 4),
        ]
    )
    found = torch.cat(list(gaps(transform, photos, range(40))))
    assert found.max() <= 2
    assert found.mean() < 0.05


@pytest.mark.parametrize(
    "steps",
    [
        [v1.ToTensor(), v1.Normalize(MEAN, DEVIATION), v1.RandomErasing(0.8, value=[1, 2, 3])],
        [
            v1.Grayscale(),
            v1.RandomHorizontalFlip(),
            v1.ToTensor(),
            v1.Normalize([0.5], [0.2]),
            v1.RandomErasing(1),
        ],
        [v1.PILToTensor(), v1.RandomHorizontalFlip(), v1.ConvertImageDtype(torch.float32)],
        [
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, DEVIATION),
            v2.RandomErasing(),
            v2.ToPureTensor(),
        ],
        [v2.RandomHorizontalFlip(), v2.ToImage()],
        [
            v1.ToTensor(),
            v1.Normalize(MEAN, DEVIATION),
            v1.RandomErasing(1),
            v1.ConvertImageDtype(torch.float16),
        ],
    ],
)
def test_conversions_and_erasing_on_the_threads(root, steps):
    dataset = folder_of(root, [v1.Resize((30, 20)), *steps])
    (ours, made_in_c), (theirs, _) = (
        load(dataset, batch_size=3, native=native) for native in (True, False)
    )
    assert made_in_c == 6
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)
    assert [type(images) for images, _ in ours] == [type(images) for images, _ in theirs]


def test_subsets_and_concatenations_run_on_the_threads(root):
    folder = folder_of(root, [v1.RandomResizedCrop(8), v1.ToTensor()])
    first, second = data.random_split(folder, [4, 2])
    dataset = data.ConcatDataset([second, data.Subset(first, torch.tensor([-1, 0])), folder])
    assert compare_with_python(dataset, batch_size=4) == 10


def expecting(kind):
    def check(image):
        assert type(image) is kind
        return image

    return check


CROP = v1.RandomResizedCrop(24)


@pytest.mark.parametrize(
    ("steps", "options", "native", "reason"),
    [
        ([CROP, expecting(Image.Image), v1.RandomRotation(30), v1.ToTensor()], {}, 1, "function"),
        ([CROP, v1.RandomInvert(), v1.ToTensor(), v1.Normalize(MEAN, DEVIATION)], {}, 1, "Invert"),
        ([CROP, np.array, v1.ToTensor(), v1.Normalize(MEAN, DEVIATION)], {}, 1, "no native form"),
        ([CROP, v1.Grayscale(), v1.RandomInvert(), v1.ToTensor()], {}, 2, "RandomInvert"),
        (
            [CROP, v1.ToTensor(), v1.RandomCrop(9)],
            {},
            2,
            "RandomCrop has no native form after ToTensor",
        ),
        ([CROP, v1.ToTensor(), v1.RandomErasing(1, value="random")], {}, 2, "noise"),
        (
            [CROP, v2.ToImage(), expecting(tv_tensors.Image), v2.ColorJitter(hue=0.3)],
            {},
            2,
            "on a tensor",
        ),
        ([CROP, v1.PILToTensor(), v1.ConvertImageDtype(torch.float16)], {}, 2, "ConvertImageDtype"),
        ([CROP] * 17 + [v1.ToTensor()], {}, 16, "at most 16 steps"),
        (
            [CROP, v1.ToTensor()],
            {"target_transform": lambda _: torch.rand(1)},
            2,
            "target_transform",
        ),
    ],
)
def test_the_prefix_runs_in_c_and_hands_over_what_the_rest_expects(
    root, steps, options, native, reason
):
    Image.new("RGB", (30, 30), "red").save(root / "a/other.bmp")
    dataset = folder_of(root, steps, **options)
    compare_with_python(dataset, "auto", batch_size=4)
    plan = DataLoader(dataset, num_workers=1).plan()
    assert len(plan.native_steps) == 1 + native
    assert reason in str(plan)
    with pytest.raises(ValueError, match=f"native=True.*{reason}"):
        iter(DataLoader(dataset, num_workers=1, native=True))


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda root, folder: folder, {"batch_size": None}),
        (
            lambda root, folder: data.Subset(
                folder + folder_of(root, [CROP, abs_of_tensor]), [11, 0, 7]
            ),
            {},
        ),
    ],
)
def test_a_prefix_really_spares_pillow(root, monkeypatch, wrap, options):
    dataset = wrap(root, folder_of(root, [CROP, v1.ToTensor()]))
    expected, _ = load(dataset, native=False, **options)
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "_open", None)
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "_open", None)
    assert_same(load(dataset, **options)[0], expected)


def abs_of_tensor(image):
    return v1.functional.to_tensor(image).abs()


def test_a_collate_fn_gets_the_types_that_the_dataset_gives(root):
    for step, kind in ((v2.ToImage(), "Image"), (v1.ToTensor(), "Tensor"), (CROP, "Image")):
        dataset = datasets.ImageFolder(root, step)
        names, _ = load(dataset, native=True, collate_fn=lambda batch: type(batch[0][0]).__name__)
        assert names == [kind] * 6


def test_an_image_that_a_step_cannot_take_fails_as_under_torch(root):
    with pytest.raises(ValueError, match=r"(?s)sample 0.*Required crop size"):
        load(folder_of(root, [v1.RandomCrop(60), v1.ToTensor()]), native=True)


def test_verify_allows_native_bytes_their_tolerance(root):
    dataset = folder_of(root, [v2.ToImage(), v2.Resize((31, 33))])
    assert verify(DataLoader(dataset, 2, num_workers=1, native=True))


@pytest.mark.parametrize(
    ("make", "field", "value"),
    [
        (lambda: v2.RandomResizedCrop(24), "ratio", (2, 3)),
        (lambda: v2.RandomResizedCrop(24), "scale", (0.1, 0.2)),
        (lambda: v2.Pad(3), "fill", 99),
        (lambda: v2.RandomCrop(24, 30), "fill", 99),
        (lambda: v2.RandAugment(4), "fill", 99),
    ],
)
def test_a_field_that_is_changed_later_acts_as_in_torchvision(root, make, field, value):
    setattr(step := make(), field, value)
    steps = [step, v2.Resize((16, 16)), v2.PILToTensor()]
    compare_with_python(folder_of(root, steps), "auto", batch_size=6)


@pytest.mark.parametrize("kinds", [v1, v2])
@pytest.mark.parametrize("constant", [0, 1, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_pillows_constants_are_recognised(root, kinds, constant):
    steps = [kinds.RandomResizedCrop(24, interpolation=constant), kinds.PILToTensor()]
    assert compare_with_python(folder_of(root, steps), batch_size=6) == 6


def test_an_option_that_c_does_not_know_stays_in_python(root, monkeypatch):
    stock = v1.CenterCrop.__init__

    def with_option(self, size, jitter=None):
        stock(self, size)
        self.jitter = jitter

    monkeypatch.setattr(v1.CenterCrop, "__init__", with_option)
    plans = [
        DataLoader(folder_of(root, [CROP, v1.CenterCrop(8, jitter)]), num_workers=1).plan()
        for jitter in (None, 2)
    ]
    assert [len(plan.native_steps) for plan in plans] == [3, 2]
    assert "the option jitter" in str(plans[1])


@pytest.mark.parametrize("kind", [datasets.ImageFolder, Folder])
@pytest.mark.parametrize(
    ("kinds", "module", "name"),
    [
        (v1, v1.functional, "resize"),
        (v1, v1.functional.F_pil, "crop"),
        (v1, v1.functional, "pil_to_tensor"),
        (v2, v2.functional, "pil_to_tensor"),
    ],
)
def test_a_function_that_is_replaced_between_epochs_is_called(
    root, monkeypatch, kind, kinds, module, name
):
    steps = kinds.Compose([kinds.CenterCrop(30), kinds.Resize(8), kinds.PILToTensor()])
    loader = DataLoader(kind(root, steps), 6, num_workers=1)
    before = next(iter(loader))[0]
    stock = getattr(module, name)

    def upside_down(image, *arguments, **options):
        return stock(ImageOps.flip(image), *arguments, **options)

    monkeypatch.setattr(module, name, upside_down)
    expected = torch.stack([image for image, _ in datasets.ImageFolder(root, steps)])
    assert not torch.equal(before, expected)
    assert torch.equal(next(iter(loader))[0], expected)
    assert f"{name} has been replaced" in str(loader.plan())

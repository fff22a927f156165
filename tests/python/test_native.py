"""The native image path gives what torchvision and Pillow give."""

import functools
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from images import compare_with_python, folder_of, load, noise
from PIL import Image, ImageFile
from support import assert_same, eventually, workers
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

from headrace import DataLoader, verify

NORMALIZE = tv.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
TRAINING = [tv.RandomResizedCrop(224), tv.RandomHorizontalFlip(), tv.ToTensor(), NORMALIZE]
EVALUATION = [tv.Resize(256), tv.CenterCrop(224), tv.ToTensor(), NORMALIZE]
SMALL = [tv.Resize((16, 16)), tv.ToTensor()]


@pytest.mark.parametrize("steps", [TRAINING, EVALUATION])
def test_real_photos_are_equal_bit_for_bit(real_data, steps):
    dataset = folder_of(real_data / "imagenet" / "train", steps)
    assert compare_with_python(dataset, batch_size=50) == len(dataset)


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize(("name", "share_in_c"), [("jpeg-forms", 0.9), ("pngsuite", 0.85)])
def test_every_form_of_file_gives_what_torchs_loader_gives(real_data, tmp_path, name, share_in_c):
    (tmp_path / "all").mkdir()
    for path in (real_data / name).glob("*.[jpm][pn][go]"):
        (tmp_path / "all" / f"{path.name}.JPG").symlink_to(path)
    for steps in ([tv.CenterCrop(300), tv.ToTensor()], EVALUATION):
        dataset = folder_of(tmp_path, steps)
        batches, made_in_c = load(dataset, batch_size=8)
        assert_same(batches, list(data.DataLoader(dataset, 8)))
        assert made_in_c >= share_in_c * len(dataset)


sides = st.integers(1, 90)
sizes = sides | st.tuples(sides, sides)
filters = st.sampled_from([tv.InterpolationMode.BILINEAR, tv.InterpolationMode.BICUBIC])
geometry = st.one_of(
    st.builds(tv.Resize, sizes, filters),
    st.builds(tv.Resize, st.integers(20, 40), max_size=st.integers(41, 60)),
    st.builds(tv.CenterCrop, sizes),
    st.builds(tv.RandomHorizontalFlip, st.sampled_from([0, 0.5, 1])),
    st.builds(
        tv.RandomResizedCrop,
        sizes,
        st.sampled_from([(0.08, 1), (0.001, 0.01), (1, 1), (2, 3)]),
        st.sampled_from([(0.75, 4 / 3), (1, 1), (0.2, 0.3), (2, 5)]),
        filters,
    ),
)
endings = st.sampled_from([[], [NORMALIZE], [tv.Normalize(0.5, 0.25)], [tv.Normalize([1], [-3])]])


@settings(max_examples=60)
@given(steps=st.lists(geometry, max_size=4), ending=endings)
def test_any_order_of_steps_is_equal_bit_for_bit(root, steps, ending):
    dataset = folder_of(root, [tv.Compose(steps), tv.ToTensor(), *ending])
    assert compare_with_python(dataset, num_workers=1) > 0


@pytest.mark.parametrize("size", [(3, 700), (700, 3), (3, 300), (1, 1)])
def test_extreme_shapes_are_equal(tmp_path, size):
    (tmp_path / "a").mkdir()
    noise(*size).save(tmp_path / "a" / "thin.png")
    compare_with_python(folder_of(tmp_path, SMALL))


def largest_gap(first, second):
    """The Kolmogorov-Smirnov statistic."""
    points = np.union1d(first, second)
    below = [np.searchsorted(np.sort(values), points, "right") for values in (first, second)]
    return np.abs(below[0] / len(first) - below[1] / len(second)).max()


def test_crops_and_flips_follow_torchvisions_distribution(tmp_path):
    # Each pixel shows where it is, so the output shows where the crop was.
    columns, rows = np.meshgrid(np.arange(200), np.arange(120))
    (tmp_path / "a").mkdir()
    pixels = np.stack([columns, rows, rows], -1).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a" / "map.png")
    dataset = folder_of(
        tmp_path, [tv.RandomResizedCrop(8), tv.RandomHorizontalFlip(), tv.ToTensor()]
    )

    def measure(batches):
        images = torch.cat([images for images, _ in batches]).numpy()
        left, top = images[:, 0, 0, 0], images[:, 1, 0, 0]
        width, height = images[:, 0, 0, -1] - left, images[:, 1, -1, 0] - top
        return left, top, width, height, width * height, width / height

    options = {"batch_size": 100, "sampler": [0] * 4000}
    ours, made_in_c = load(dataset, **options)
    torch.manual_seed(1)
    theirs = data.DataLoader(dataset, **options)
    assert made_in_c == 4000
    for first, second in zip(measure(ours), measure(theirs), strict=True):
        assert largest_gap(first.round(4), second.round(4)) < 0.045  # p = 0.001


def test_the_format_is_told_by_content_and_pillow_reads_the_rest(root):
    noise(50, 60).save(root / "a" / "really-png.jpg", "PNG")
    noise(50, 60).save(root / "a" / "really-jpeg.png", "JPEG")
    noise(50, 60).save(os.fsdecode(bytes(root) + b"/a/caf\xe9 \n.jpg"))
    for name in ("other.bmp", "other.webp", "other.tiff"):
        noise(50, 60).save(root / "b" / name)
    noise(50, 60).convert("CMYK").save(root / "b" / "cmyk.jpg")
    dataset = folder_of(root, TRAINING)
    assert compare_with_python(dataset, batch_size=5) == len(dataset) - 4
    assert compare_with_python(dataset, batch_size=5, collate_fn=list) == len(dataset) - 4


def damage(path, how):
    content = path.read_bytes()
    if how == "gone":
        path.unlink()
    else:
        path.write_bytes({"empty": b"", "text": b"<html>", "cut": content[:-300]}[how])


@pytest.mark.parametrize("name", ["0.jpg", "1.png"])
@pytest.mark.parametrize("how", ["empty", "text", "cut", "gone"])
def test_a_bad_file_is_named_wherever_the_crop_falls(root, name, how):
    dataset = folder_of(root, [tv.CenterCrop(4), tv.ToTensor()])
    damage(root / "a" / name, how)
    key = int(name[0])
    with pytest.raises(OSError, match=r".") as expected:
        dataset[key]
    iterator = iter(DataLoader(dataset, 2, num_workers=2))
    with pytest.raises(expected.type, match=rf"sample {key} \('{root}/a/{name}'\)"):
        next(iterator)
    assert len(list(iterator)) == 2


def test_a_damaged_jpeg_gives_pillows_pixels_or_pillows_error(tmp_path):
    (tmp_path / "a").mkdir()
    noise(64, 96).save(tmp_path / "whole.jpg")
    whole = (tmp_path / "whole.jpg").read_bytes()
    rng = np.random.default_rng(0)
    for index in range(300):
        content = bytearray(whole)
        content[rng.integers(2, 620 if index % 2 else len(whole))] = rng.choice(
            [0, 255, index % 256]
        )
        (tmp_path / "a" / f"{index:03}.jpg").write_bytes(content)
    dataset = folder_of(tmp_path, [tv.CenterCrop(24), tv.ToTensor()])
    iterator = iter(DataLoader(dataset, num_workers=2))
    for key in range(len(dataset)):
        try:
            expected = dataset[key][0]
        except Exception as error:
            with pytest.raises(type(error)):
                next(iterator)
        else:
            assert torch.equal(next(iterator)[0][0], expected), dataset.samples[key]


def test_pillows_settings_are_obeyed(root, monkeypatch):
    damage(root / "a" / "0.jpg", "cut")
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert compare_with_python(folder_of(root, SMALL)) == 5
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(Image.DecompressionBombError):
        load(folder_of(root, SMALL))


def test_images_of_different_sizes_fail_as_under_torch(root):
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        load(folder_of(root, [tv.ToTensor()]), batch_size=2)


def test_odd_keys_and_a_change_of_directory(root, monkeypatch):
    monkeypatch.chdir(root)
    dataset = folder_of(".", SMALL)
    keys = [-1, np.int64(2), 0]
    expected = list(data.DataLoader(dataset, sampler=keys))
    loader = DataLoader(
        dataset, sampler=keys, num_workers=1, persistent_workers=True, work_ahead=False
    )
    assert_same(list(loader), expected)
    monkeypatch.chdir("/")
    assert_same(list(loader), expected)
    assert loader.stats().native_samples == 4


def test_no_python_worker_starts_until_a_file_needs_one(root):
    loader = DataLoader(
        folder_of(root, SMALL), num_workers=2, persistent_workers=True, work_ahead=False
    )
    list(loader)
    assert len(workers()) == 1  # the template
    noise(9, 9).save(root / "a" / "0.jpg", "BMP")
    list(loader)
    eventually(lambda: len(workers()) == 3)


class OwnFolder(datasets.ImageFolder):
    pass


class OwnResize(tv.Resize):
    pass


def hooked():
    step = tv.Resize((8, 8))
    step.register_forward_hook(lambda *call: call[2].rotate(90))
    return step


def wrapped():
    step = tv.Resize((8, 8))
    step.forward = functools.wraps(stock := step.forward)(lambda image: stock(image).rotate(90))
    return step


def relabelled(root):
    dataset = folder_of(root, SMALL)
    dataset.samples = [(path, label / 2) for path, label in dataset.samples]
    return dataset


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda root: OwnFolder(root, tv.Compose(SMALL)), "OwnFolder"),
        (lambda root: folder_of(root, [OwnResize((8, 8)), tv.ToTensor()]), "OwnResize"),
        (lambda root: folder_of(root, [hooked(), tv.ToTensor()]), "Resize has no native form"),
        (lambda root: folder_of(root, [wrapped(), tv.ToTensor()]), "Resize has no native form"),
        (lambda root: folder_of(root, [tv.Resize((8, 8), 5), tv.ToTensor()]), "hamming"),
        (lambda root: folder_of(root, SMALL, loader=Image.open), "loader of its own"),
        (relabelled, "label of sample 0"),
    ],
)
def test_what_is_not_recognised_stays_in_python(root, make, reason):
    dataset = make(root)
    loader = DataLoader(dataset, 2, num_workers=2)
    assert_same(list(loader), list(data.DataLoader(dataset, 2)))
    assert not loader.plan().native_steps
    assert reason in str(loader.plan())
    with pytest.raises(ValueError, match=f"native=True.*{reason}"):
        iter(DataLoader(dataset, 2, num_workers=2, native=True))


def test_a_worker_init_fn_that_changes_the_transform_is_obeyed(root):
    def shrink(_):
        data.get_worker_info().dataset.transform.transforms[0].size = (4, 4)

    dataset = folder_of(root, [tv.Resize((16, 16)), tv.ToTensor()])
    for initialise, side, native in ((shrink, 4, 0), (lambda _: None, 16, 6)):
        ((images, _),), made_in_c = load(dataset, batch_size=6, worker_init_fn=initialise)
        assert (images.shape[-1], made_in_c) == (side, native)


def test_verify_compares_native_pixels(root):
    result = verify(DataLoader(folder_of(root, TRAINING), 2, True, num_workers=2, native=True))
    assert (result.batches, result.differences) == (3, [])


@pytest.mark.parametrize("shape", [(2,), (2, 3, 4, 4)])
def test_verify_allows_a_difference_only_in_native_pixels(root, shape):
    def collate(samples):
        noise = int.from_bytes(os.urandom(3), "little") / 2**36
        return samples[0][0], torch.full(shape, noise)

    result = verify(DataLoader(folder_of(root, TRAINING), 2, num_workers=1, collate_fn=collate))
    assert not result
    assert "batch[1] has other values" in str(result)

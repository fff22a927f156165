"""Patches of volumes against NumPy and nibabel."""

import gzip
import itertools
import struct

import nibabel
import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from images import compare_with_python, load
from scipy import stats
from support import assert_same

from headrace.datasets import Volumes
from headrace.ops import VolumePipeline

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8", "f4", "f8"]


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape)


def save(path, array):
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path)
    return path


def locate(patch, shape):
    """The indices that a patch of numbered(*shape) has been taken from; they must form a box."""
    indices = np.unravel_index(patch[0].numpy().astype(int) - 1, shape)
    lines = indices[0][:, 0, 0], indices[1][0, :, 0], indices[2][0, 0, :]
    assert all(len(set(np.diff(line))) <= 1 and set(np.diff(line)) <= {-1, 1} for line in lines)
    np.testing.assert_array_equal(patch[0], numbered(*shape)[np.ix_(*lines)])
    return lines


@pytest.mark.parametrize("dtype", [*TYPES, "f2", "?"])
def test_every_form_of_npy_gives_numpys_values(tmp_path, dtype):
    values = np.random.default_rng(0).uniform(-100 * (dtype[0] in "if"), 100, (2, 3, 4, 5))
    for order, ends, array in itertools.product("CF", "<>", (values, values[0])):
        array = np.asarray(array, np.dtype(dtype).newbyteorder(ends), order=order)
        expected = torch.from_numpy(array.astype("f4")).reshape(-1, 3, 4, 5)
        assert_same(VolumePipeline()(save(tmp_path / "a.npy", array)), expected)
        assert_same(VolumePipeline()(array), expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_every_form_of_nifti_gives_nibabels_values(tmp_path, dtype, kind):
    values = np.random.default_rng(0).uniform(0, 100, (3, 4, 5, 2))
    forms = itertools.product(("a.nii", "a.nii.gz"), "<>", (values, values[..., 0].astype(dtype)))
    for name, ends, array in forms:
        image = kind(array, np.eye(4), kind.header_class(endianness=ends), dtype=dtype)
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"more"))
        nibabel.save(image, tmp_path / name)  # it scales fractions into whole numbers
        expected = nibabel.load(tmp_path / name).get_fdata().reshape(3, 4, 5, -1).astype("f4")
        assert_same(VolumePipeline()(tmp_path / name), torch.from_numpy(expected).movedim(3, 0))


@settings(max_examples=60)
@given(
    shape=st.tuples(*[st.integers(1, 40)] * 3),
    crop=st.tuples(*[st.integers(1, 24)] * 3),
    seed=st.integers(0, 99),
)
def test_a_patch_is_the_same_box_of_image_and_mask_in_any_format(tmp_path, shape, crop, seed):
    image = numbered(*shape)
    mask = (image % 11 // 8).astype("u1")
    pipeline = VolumePipeline(crop, foreground=0.5, flip=0.5)
    torch.manual_seed(seed)
    patch, classes = pipeline(image, mask)
    assert patch.shape == classes.shape == (1, *crop)
    assert_same(classes, (patch % 11 // 8).byte())
    inside = patch[patch > 0].view(1, *np.minimum(shape, crop))
    locate(inside, shape)
    for suffix in (".npy", ".nii", ".nii.gz"):
        torch.manual_seed(seed)
        files = save(tmp_path / f"x{suffix}", image), save(tmp_path / f"y{suffix}", mask)
        assert_same(pipeline(*files), (patch, classes))


def test_crops_and_flips_are_uniform():
    torch.manual_seed(0)
    image, pipeline = numbered(6, 7, 8), VolumePipeline(3, flip=0.25)
    boxes = [locate(pipeline(image), image.shape) for _ in range(600)]
    for axis, lines in enumerate(zip(*boxes, strict=True)):
        counts = np.bincount([min(line) for line in lines])
        assert len(counts) == 4 + axis
        assert stats.chisquare(counts).pvalue > 0.001
        assert stats.binomtest(sum(line[0] > line[1] for line in lines), 600, 0.25).pvalue > 0.001


def test_brightness_noise_and_halves():
    image = np.full((40, 40, 40), 2, "f4")
    torch.manual_seed(0)
    gains = [VolumePipeline(2, brightness=1)(image).unique().item() / 2 for _ in range(100)]
    assert stats.kstest(gains, "uniform", (0.7, 0.6)).pvalue > 0.001
    noise = (VolumePipeline(noise=1, noise_std=3)(image)[0] - 2).numpy()
    assert 0 < noise.std() < 3.1
    assert stats.kstest(noise.flatten() / noise.std(), "norm").pvalue > 0.001
    for axis in range(3):
        assert abs(np.corrcoef(noise.flatten(), np.roll(noise, 1, axis).flatten())[0, 1]) < 0.02
    wide = torch.randn(9, 9, 99) * 10 ** torch.randint(-9, 6, (9, 9, 99)).float()
    assert_same(VolumePipeline(dtype=torch.float16)(wide)[0], wide.half())


@pytest.mark.parametrize("case", ["case_00061", "case_00037"])
def test_foreground_patches_of_real_masks_balance_kidney_and_tumour(real_data, case):
    path = real_data / "kits19" / case / "segmentation.nii.gz"
    mask = np.asanyarray(nibabel.load(path).dataobj)
    torch.manual_seed(0)
    pipeline = VolumePipeline(1, foreground=1)
    centres = np.bincount([pipeline(path, path)[1].item() for _ in range(60)])
    assert centres[0] == 0
    assert stats.chisquare(centres[1:]).pvalue > 0.001
    pipeline = VolumePipeline((16, 64, 64), foreground=1, flip=0.5)
    for seed in range(2):
        torch.manual_seed(seed)
        from_files = pipeline(path, path)
        torch.manual_seed(seed)
        assert_same(pipeline(mask, mask), from_files)
        assert from_files[1].any()


def bytes_read_by(function, *arguments):
    def total():
        with open("/proc/thread-self/io") as counts:
            return int(counts.readline().split()[1])

    before = total()
    function(*arguments)
    return total() - before


@pytest.mark.parametrize("suffix", [".npy", ".nii", ".nii.gz"])
def test_only_what_the_crop_needs_is_read(tmp_path, suffix):
    image = np.random.default_rng(0).integers(0, 4, (128, 128, 128)).astype("f4")
    path, pipeline = save(tmp_path / f"x{suffix}", image), VolumePipeline(8, foreground=1)
    pipeline(path, path)
    read = np.mean([bytes_read_by(pipeline, path, path) for _ in range(10)])
    assert read < 2 * path.stat().st_size * (0.45 if suffix == ".nii.gz" else 0.01)


def test_gzip_files_in_several_members_are_read_from_any_point(tmp_path):
    image = numbered(160, 100, 100)
    content = save(tmp_path / "x.npy", image).read_bytes()
    parts = [
        gzip.compress(content[at : at + 2_500_001], 1) for at in range(0, len(content), 2_500_001)
    ]
    (tmp_path / "x.npy.gz").write_bytes(b"".join(parts))
    pipeline = VolumePipeline((30, 5, 5))
    torch.manual_seed(0)
    for _ in range(12):
        locate(pipeline(tmp_path / "x.npy.gz"), image.shape)


@pytest.mark.parametrize("workers", [1, 2])
def test_batches_from_the_threads_equal_those_from_python(tmp_path, workers):
    names = ["a.npy", "b.nii", "c.nii.gz"]
    images = [save(tmp_path / f"x{name}", numbered(30, 20, 25)) for name in names]
    masks = [save(tmp_path / f"y{name}", numbered(30, 20, 25) % 3) for name in names]
    pipeline = VolumePipeline(22, foreground=0.5, flip=0.5, brightness=0.5, noise=1)
    dataset = Volumes(images * 2, masks * 2, pipeline)
    assert compare_with_python(dataset, batch_size=2, num_workers=workers) == 6


def damage_checksum(content):
    return content[:-6] + bytes([content[-6] ^ 1]) + content[-5:]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x.npy", lambda content: content[:-1], "is truncated"),
        ("x.npy", lambda content: b"", "is empty"),
        ("x.npy", lambda content: content.replace(b"<f4", b"<c8"), "plain real numbers"),
        ("x.npy", lambda content: content.replace(b"(9, 9, 9)", b"(81,   9)"), "has 2 axes"),
        ("x.nii", lambda content: content[:-1], "is truncated"),
        ("x.nii", lambda content: b"text" + content, "neither a .npy nor a NIfTI"),
        ("x.nii", lambda content: content.replace(b"n+1", b"ni1"), "in another file"),
        ("x.nii", lambda content: content[:42] + b"\xff\xff" + content[44:], "-1 x 9 x 9"),
        ("x.nii.gz", lambda content: content[:-20], "truncated gzip"),
        ("x.nii.gz", damage_checksum, "damaged gzip"),
    ],
)
def test_a_bad_file_is_named_wherever_the_crop_falls(tmp_path, name, change, message):
    path, good = (save(tmp_path / n, numbered(9, 9, 9) % 2) for n in (name, "good.npy"))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"(?s){name}.*{message}"):
        load(Volumes([path], [good], VolumePipeline(2)))
    with pytest.raises(ValueError, match=f"has a mask .*{name} that .*{message}"):
        VolumePipeline(2)(good, path)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((4, 4, 5)), r"the shape \(1, 4, 4, 5\)"),
        *((np.full((4, 4, 4), value), "0 to 255") for value in (0.5, -1, 256, np.nan)),
    ],
)
def test_a_mask_must_fit_and_hold_classes(tmp_path, mask, message):
    files = save(tmp_path / "x.npy", numbered(4, 4, 4)), save(tmp_path / "y.npy", mask)
    with pytest.raises(ValueError, match=f"(?s)y.npy.*{message}"):
        load(Volumes(*zip(files)))


@pytest.mark.parametrize(
    "options",
    [{"crop": 0}, {"crop": (1, 2)}, {"flip": 2}, {"foreground": 1}, {"dtype": torch.int8}],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        VolumePipeline(**options)


def test_many_pipelines_take_one_descriptor():
    before = psutil.Process().num_fds()
    pipelines = [VolumePipeline(side) for side in range(1, 50)]
    assert psutil.Process().num_fds() <= before + 1 < before + len(pipelines)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4"])
@pytest.mark.parametrize("classes", [2, 3, 14, 118, 256])
def test_a_mask_that_nibabel_has_scaled_gives_its_rounded_values(tmp_path, dtype, classes):
    labels = (np.arange(512.0) % classes).reshape(8, 8, 8)
    nibabel.save(nibabel.Nifti1Image(labels, np.eye(4), dtype=dtype), tmp_path / "mask.nii")
    assert np.array_equal(nibabel.load(tmp_path / "mask.nii").get_fdata().round(), labels)
    np.testing.assert_array_equal(VolumePipeline()(labels, tmp_path / "mask.nii")[1][0], labels)
    image, mask = VolumePipeline(1, foreground=1)(labels, tmp_path / "mask.nii")
    assert image.item() == mask.item() > 0


def test_scaled_probabilities_are_no_mask(tmp_path):
    shares = np.linspace(0, 1, 512).reshape(8, 8, 8)
    nibabel.save(nibabel.Nifti1Image(shares, np.eye(4), dtype="u1"), tmp_path / "mask.nii")
    with pytest.raises(ValueError, match=r"mask\.nii that holds 0\.\d+, and a mask's classes"):
        VolumePipeline()(shares, tmp_path / "mask.nii")


@pytest.mark.parametrize(
    ("kind", "form", "at", "offsets"),
    [
        (nibabel.Nifti1Image, "<f", 108, [-1, 0, 1, 348, 351]),
        (nibabel.Nifti2Image, "<q", 168, [0, 352, 540]),
    ],
)
def test_voxels_never_start_within_the_header(kind, form, at, offsets):
    content = bytearray(kind(numbered(3, 4, 5), np.eye(4)).to_bytes())
    for offset in offsets:
        struct.pack_into(form, content, at, offset)
        np.testing.assert_array_equal(VolumePipeline()(content)[0], numbered(3, 4, 5))

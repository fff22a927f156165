"""Files that change while a dataset, a loader or a cache knows them."""

import io
import os
import pickle
import shutil
import tarfile

import nibabel
import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import v2

from headrace import DataLoader
from headrace.datasets import Shards, Volumes
from headrace.ops import ImagePipeline, VolumePipeline


def shard(shades, form="PNG"):
    """Every one has the same names, offsets and times."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for number, shade in enumerate(shades):
            image = io.BytesIO()
            Image.new("RGB", (8, 8), (shade,) * 3).save(image, form, compress_level=0)
            for suffix, data in (("png", image.getvalue()), ("cls", b"%d" % shade)):
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def by_renaming(path, content):
    path.with_suffix(".new").write_bytes(content)
    path.with_suffix(".new").replace(path)


def in_place_with_its_old_time(path, content):
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = pytest.mark.parametrize("change", [by_renaming, in_place_with_its_old_time])


def pairs(loader):
    return [(images[0, 0, 0, 0].item(), labels.item()) for images, labels in loader]


@CHANGES
@pytest.mark.parametrize("form", ["PNG", "BMP"])
@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "native": False}])
def test_a_replaced_shard_is_an_error_that_names_it(tmp_path, change, form, options):
    path = tmp_path / "a.tar"
    path.write_bytes(shard([1, 2, 3], form))
    dataset = Shards(path, ImagePipeline(v2.PILToTensor(), cache=1 << 20))
    loader = DataLoader(dataset, **options, work_ahead=False)
    assert pairs(loader) == [(1, 1), (2, 2), (3, 3)]
    change(path, shard([3, 2, 1], form))
    with pytest.raises(ValueError, match=r"a\.tar has changed since it was indexed"):
        pairs(loader)
    change(path, shard([1, 2, 3], form))
    assert pairs(loader) == [(1, 1), (2, 2), (3, 3)]


@CHANGES
def test_a_shard_replaced_within_an_epoch_never_gives_another_samples_label(tmp_path, change):
    path, shades = tmp_path / "a.tar", [n % 10 for n in range(3000)]
    path.write_bytes(shard(shades))
    other = shard([9 - shade for shade in shades])
    dataset = Shards(path, v2.PILToTensor())
    loader = DataLoader(dataset, num_workers=1, on_error="skip", max_errors=3000)
    batches = iter(loader)
    next(batches)
    change(path, other)
    assert all(shade == label for shade, label in pairs(batches))
    assert "a.tar" in str(loader.errors[0])


def test_a_copy_of_a_shard_is_as_good_as_it(tmp_path):
    path = tmp_path / "a.tar"
    path.write_bytes(shard([1, 2, 3]))
    saved = pickle.dumps(Shards(path, v2.PILToTensor()))
    shutil.copy(path, tmp_path / "copy")
    (tmp_path / "copy").replace(path)
    path.chmod(0o400)
    assert pickle.loads(saved)[2][1] == 3
    loader = DataLoader(pickle.loads(saved), num_workers=1)
    assert pairs(loader) == [(1, 1), (2, 2), (3, 3)]
    assert loader.stats().native_samples == 3


@CHANGES
def test_a_cached_image_is_read_afresh(tmp_path, change):
    pipeline, path = ImagePipeline(v2.PILToTensor(), cache=1 << 20), tmp_path / "a.png"
    path.touch()
    for shade in range(20):
        image = io.BytesIO()
        Image.new("RGB", (8, 8), (shade,) * 3).save(image, "PNG", compress_level=0)
        change(path, image.getvalue())
        assert pipeline(path).unique().tolist() == [shade]


@CHANGES
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_volumes_foreground_and_offsets_are_found_afresh(tmp_path, change, name):
    path, made = tmp_path / name, tmp_path / f"made-{name}"
    path.touch()
    dataset = Volumes([path], [path], VolumePipeline(1, foreground=1))
    for place in (5, 60, 120):
        volume = np.zeros((128, 128, 128), "u1")
        volume[place, place, place] = place
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), made)
        change(path, made.read_bytes())
        assert [part.item() for part in dataset[0]] == [place, place]

"""ImagePipeline as a callable, and what is opt-in: EXIF, reduced decoding, the cache, layouts."""

import copy
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from images import compare_with_python, folder_of, load, noise
from PIL import Image, ImageOps
from support import Computed, assert_same
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as tv

from headrace import DataLoader
from headrace.datasets import Folder
from headrace.ops import ImagePipeline, PaddedBatch

CROP = tv.Compose([tv.RandomResizedCrop(32), tv.RandomHorizontalFlip(), tv.PILToTensor()])


def seeded(seed, function, *arguments):
    torch.manual_seed(seed)
    return function(*arguments)


class OwnDataset(data.Dataset):
    def __init__(self, paths, load):
        self.paths, self.load = paths, load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, key):
        return self.load(self.paths[key]), torch.rand(1)


def with_pillow(path):
    return CROP(Image.open(path).convert("RGB"))


@pytest.mark.parametrize("kind", [DataLoader, data.DataLoader])
def test_a_users_dataset_gets_from_the_callable_what_pillow_would_give(root, kind):
    Image.new("CMYK", (50, 40), "red").save(root / "a/print.jpg")
    paths = sorted(root.glob("*/*"))
    ours, theirs = (
        seeded(0, list, kind(OwnDataset(paths, load), 3, num_workers=2))
        for load in (ImagePipeline(CROP), with_pillow)
    )
    assert_same(ours, theirs)


def test_the_plan_knows_of_a_pipeline_in_a_users_dataset(root):
    plan = DataLoader(OwnDataset([root / "a/0.jpg"], ImagePipeline(CROP)), num_workers=1).plan()
    assert "its load runs decode, RandomResizedCrop" in str(plan)


def test_it_takes_paths_bytes_and_images_and_survives_pickling(root):
    path = root / "a/0.jpg"
    pipeline = pickle.loads(pickle.dumps(ImagePipeline(CROP, cache=1 << 20)))
    for given in (path, str(path), path.read_bytes(), Image.open(path)):
        assert_same(seeded(1, pipeline, given), seeded(1, with_pillow, path))
    with pytest.raises(TypeError, match="a path or a file's bytes"):
        pipeline(3)
    with pytest.raises(FileNotFoundError, match=r"none.jpg"):
        pipeline(root / "none.jpg")


def test_a_transform_may_change_between_calls(root):
    transform = tv.Compose([tv.Resize((8, 8)), tv.PILToTensor()])
    pipeline = ImagePipeline(transform)
    assert pipeline(root / "a/0.jpg").shape == (3, 8, 8)
    transform.transforms[0].size = (9, 7)
    assert pipeline(root / "a/0.jpg").shape == (3, 9, 7)


def test_so_may_a_tensor_in_it_and_a_copy_of_the_dataset(root):
    dataset = Folder(root, tv.Compose([tv.ToTensor(), tv.Normalize(torch.zeros(3), torch.ones(3))]))
    before, other = dataset[0][0], copy.copy(dataset)
    other.transform = CROP
    assert other._pipeline() is not dataset._pipeline()
    dataset.transform.transforms[1].mean += 5
    assert_same(dataset[0][0], before - 5)


def test_threads_do_not_repeat_each_others_crops(root):
    with ThreadPoolExecutor(4) as pool:
        crops = list(pool.map(ImagePipeline(CROP), [root / "a/2.jpg"] * 40))
    assert len({crop.numpy().tobytes() for crop in crops}) > 36


def turned(value, kind="JPEG"):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = value
    noise(71, 45).save(file, kind, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize("cache", [0, 1 << 20])
def test_exif_is_obeyed_only_if_asked(tmp_path, cache):
    upright, plain = (ImagePipeline(CROP, exif=exif, cache=cache) for exif in (True, False))
    for value in range(10):
        for kind in ("JPEG", "PNG"):
            path = tmp_path / f"{value}.{kind}"
            path.write_bytes(turned(value, kind))
            expected = ImageOps.exif_transpose(Image.open(path))
            for seed in range(3):
                assert_same(seeded(seed, upright, path), seeded(seed, CROP, expected))
                assert_same(seeded(seed, plain, path), seeded(seed, with_pillow, path))


def test_real_photos_are_turned_in_c(real_data, monkeypatch):
    paths = sorted((real_data / "jpeg-forms").glob("orientation_*"))
    upright = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    monkeypatch.setattr(Image, "open", None)
    assert len(paths) == 8
    for path, image in zip(paths, upright, strict=True):
        assert_same(seeded(0, ImagePipeline(CROP, exif=True), path), seeded(0, CROP, image))


@pytest.mark.parametrize("exif", [False, True])
@pytest.mark.parametrize("first", [tv.RandomResizedCrop(112), tv.Resize(100)])
def test_reduced_decoding_stays_near(real_data, first, exif):
    steps = tv.Compose([first, tv.PILToTensor()])
    gaps = []
    for path in sorted((real_data / "jpeg-forms").glob("[fop][lrh][oi][wen]*.jpg"))[::2]:
        reduced, full = (
            seeded(len(gaps), ImagePipeline(steps, exif=exif, reduce=reduce), path)
            for reduce in (True, False)
        )
        gaps.append((reduced.float() - full).abs().mean().item())
    assert 0 < max(gaps) < 3.5


def bytes_cached(pipeline):
    return os.fstat(pipeline._store.descriptor).st_blocks * 512


@pytest.mark.parametrize("cache", [40_000, 1 << 20])
@pytest.mark.parametrize("extra", [[], [tv.RandomInvert()], [tv.ColorJitter(0.5)]])
def test_the_cache_changes_nothing_and_stays_within_its_size(root, cache, extra):
    transform = tv.Compose([tv.RandomCrop(30), *extra, tv.RandomVerticalFlip(), tv.ToTensor()])
    pipeline = ImagePipeline(transform, cache=cache)
    expected, _ = load(datasets.ImageFolder(root, transform), batch_size=2, native=False)
    for _ in range(2):
        assert_same(load(Folder(root, pipeline), batch_size=2)[0], expected)
    assert min(cache / 2, 80_000) < bytes_cached(pipeline) <= cache + 4096


def test_a_cached_file_is_not_read_again_unless_it_changes(root):
    def bytes_read():
        return int(open("/proc/thread-self/io").readline().split()[1])

    path, pipeline = root / "a/1.png", ImagePipeline(tv.PILToTensor(), cache=1 << 20)
    first, before = pipeline(path), bytes_read()
    assert_same(pipeline(path), first)
    assert bytes_read() - before < 1000 < path.stat().st_size
    noise(20, 10).save(path)
    assert pipeline(path).shape == (3, 10, 20)


def test_spawned_workers_share_the_cache(root):
    pipeline = ImagePipeline(CROP, cache=1 << 20)
    dataset = Folder(root, pipeline)
    assert len(list(data.DataLoader(dataset, num_workers=1, multiprocessing_context="spawn"))) == 6
    assert bytes_cached(pipeline) > 80_000


def test_image_folder_takes_a_pipeline_as_its_loader(root):
    dataset = datasets.ImageFolder(root, CROP, loader=ImagePipeline(exif=True))
    assert compare_with_python(dataset, batch_size=3) == 6


@pytest.mark.parametrize("cache", [-1, 5, "1GB", 0.5, 1 << 60])
def test_a_bad_cache_size_is_refused(cache):
    with pytest.raises(ValueError, match="cache should be a number of bytes"):
        ImagePipeline(cache=cache)


def is_channels_last(images):
    return images.is_contiguous(memory_format=torch.channels_last) and not images.is_contiguous()


@pytest.mark.parametrize(
    "ending",
    [[tv.PILToTensor()], [tv.ToTensor(), tv.RandomErasing(1), tv.ConvertImageDtype(torch.float16)]],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"native": False},
        {"order": "torch"},
        {"num_workers": 0},
        {"collate_fn": lambda samples: data.default_collate(samples)},
        {"collate_fn": PaddedBatch(16)},
    ],
)
def test_channels_last_changes_only_the_layout(root, ending, options):
    dataset = folder_of(root, [tv.RandomResizedCrop((9, 21)), tv.RandomHorizontalFlip(), *ending])
    batches, _ = load(dataset, batch_size=4, channels_last=True, **options)
    assert_same(batches, load(dataset, batch_size=4, **options)[0])
    assert all(is_channels_last(batch[0]) for batch in batches)


def test_channels_last_finds_images_anywhere_in_a_batch():
    dataset = Computed(4, lambda key: {"x": [torch.rand(2, 3, 4)], "y": torch.rand(3, 4)})
    (batch,), _ = load(dataset, batch_size=4, channels_last=True)
    assert_same(batch, load(dataset, batch_size=4)[0][0])
    assert is_channels_last(batch["x"][0])
    assert batch["y"].is_contiguous()


@pytest.mark.parametrize("workers", [0, 1])
def test_channels_last_keeps_types_and_leaves_listed_volumes_alone(workers):
    dataset = Computed(1, lambda key: (torch.rand(2, 3, 4), torch.rand(2, 3, 4, 5)))
    options = {"channels_last": True, "num_workers": workers}
    (batch,), _ = load(
        dataset, collate_fn=lambda s: (tv_tensors.Mask(s[0][1]), s[0][1].shape), **options
    )
    assert list(map(type, batch)) == [tv_tensors.Mask, torch.Size]
    assert is_channels_last(batch[0])
    (batch,), _ = load(dataset, collate_fn=PaddedBatch(), **options)
    assert is_channels_last(batch[0])
    assert batch[2][0].is_contiguous()

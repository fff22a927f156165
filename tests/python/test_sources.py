"""Folders and tar shards."""

import io
import json
import os
import subprocess
import tarfile

import numpy as np
import pytest
import torch
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st
from images import compare_with_python, load, noise
from support import assert_same
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

from headrace import DataLoader
from headrace.datasets import CocoDetection, FileList, Folder, Shards, Volumes

CROP = tv.Compose([tv.RandomResizedCrop(16), tv.PILToTensor()])


def test_a_folder_is_an_image_folder(real_data):
    root = real_data / "imagenet/train"
    ours, theirs = Folder(root, CROP), datasets.ImageFolder(root, CROP)
    assert ours.classes == theirs.classes
    assert [(ours.path(key), label) for key, label in enumerate(ours.targets)] == theirs.samples
    options = {"batch_size": 5, "sampler": range(0, 500, 50)}
    assert_same(load(ours, **options), (load(theirs, native=False, **options)[0], 10))


def test_a_folder_leaves_out_hidden_files_and_says_so_of_loose_ones(root):
    (root / "a/._0.jpg").write_text("metadata")
    (root / ".ipynb_checkpoints").mkdir()
    (root / "b/deep").mkdir()
    noise(5, 5).save(root / os.fsdecode(b"b/deep/\xff\n.JPEG"))
    noise(5, 5).save(root / "loose.png")
    with pytest.warns(UserWarning, match="loose.png"):
        dataset = Folder(root, CROP, classes=["z", "b", "a"])
    assert dataset.targets.tolist() == [2, 2, 2, 1, 1, 1, 1]
    assert compare_with_python(dataset) == 7
    assert Folder(root / "a").targets.tolist() == [-1] * 3
    with pytest.raises(FileNotFoundError, match="holds no files"):
        Folder(root / ".ipynb_checkpoints")
    (root / "a/loop").symlink_to(root / "a")
    with pytest.raises(ValueError, match="loop is a link"):
        Folder(root)


def pack(path, files, **options):
    with tarfile.open(path, "w", **options) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def test_shards_give_what_webdataset_wrote_and_reads(real_data, tmp_path):
    photos = sorted((real_data / "imagenet/train").glob("*/*"))[:10]
    with webdataset.ShardWriter(f"{tmp_path}/train-%03d.tar", maxcount=4, verbose=0) as writer:
        for key, photo in enumerate(photos):
            writer.write({"__key__": f"n/{key}", "jpg": photo.read_bytes(), "cls": key, "json": {}})
    pattern = f"{tmp_path}/train-{{000..002}}.tar"
    theirs = webdataset.WebDataset(pattern, shardshuffle=False).decode("pil").to_tuple("jpg", "cls")
    expected = [(tv.PILToTensor()(image), label) for image, label in theirs]
    for files in (
        pattern,
        tmp_path / "train-00{0,1,2}.tar",
        tmp_path,
        tmp_path / "*.tar",
        sorted(tmp_path.iterdir()),
    ):
        assert_same(list(Shards(files, tv.PILToTensor())), expected)
    assert (
        compare_with_python(Shards(pattern, CROP), batch_size=3, shuffle=True, in_order=True) == 10
    )


@pytest.mark.parametrize("form", ["ustar", "gnu", "posix"])
def test_shards_from_gnu_tar_with_long_names_and_hard_links(root, form):
    folder = root / "in" / ("long" * 20) / ("é" * 20)
    folder.mkdir(parents=True)
    for name in ("x", "y"):
        os.link(root / "a/0.jpg", folder / f"{name}.JPG") if form != "ustar" else noise(
            40, 150
        ).save(folder / f"{name}.JPG")
        (folder / f"{name}.txt").write_text(f"a {name}\n")
        (folder / f"._{name}.JPG").write_text("metadata")
    subprocess.run(
        ["tar", "-C", root / "in", f"--format={form}", "--sort=name", "-cf", root / "s.tar", "."],
        check=True,
    )
    image = Folder(root / "a", tv.PILToTensor())[0][0]
    assert_same(list(Shards(root / "s.tar", tv.PILToTensor())), [(image, "a x"), (image, "a y")])


def test_a_bad_member_is_named_and_pillow_reads_the_unusual_ones(root):
    bitmap = io.BytesIO()
    noise(8, 8).save(bitmap, "BMP")
    files = {"0.jpg": bitmap.getvalue(), "1.jpg": (root / "a/0.jpg").read_bytes()[:900]}
    loader = DataLoader(Shards(pack(root / "s.tar", files), CROP), num_workers=1, on_error="skip")
    assert len(list(loader)) == 1
    assert "s.tar:1.jpg" in str(loader.errors[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:1030], "damaged header at byte 1024"),
        (lambda content: content[:1024], "is truncated"),
        (lambda content: content[:513], "truncated within 0.jpg"),
        (lambda content: content.replace(b"1.jpg", b"2.jpg"), "damaged header at byte 2048"),
        (lambda content: content[:2048] + content, "holds 0.jpg twice"),
        (lambda content: content[:2048] + bytes(1 << 20), "only zeros from byte 2048"),
        (lambda content: content * 2, "joined by cat"),
        (lambda content: b"\x1f\x8b" + content, "is compressed"),
        (lambda content: content[:3072] + bytes(1024), ":1 has no .cls file"),
        (lambda content: content[1024:], ":0 has 0 files to load"),
    ],
)
def test_a_bad_shard_is_named(tmp_path, change, message):
    files = dict.fromkeys(["0.jpg", "0.cls", "1.jpg", "1.cls"], b"12")
    path = pack(tmp_path / "s.tar", files, format=tarfile.USTAR_FORMAT)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"s.tar.*{message}"):
        Shards(path)


def test_parts_of_different_sources_run_on_the_threads(root):
    shard = pack(root / "s.tar", {"0.jpg": (root / "a/0.jpg").read_bytes(), "0.cls": b"5"})
    parts = [data.Subset(Folder(root, CROP), torch.tensor([4, 1])), Shards(shard, CROP)]
    assert compare_with_python(data.ConcatDataset(parts), batch_size=3) == 3


@pytest.mark.parametrize("blocks", [1, 20, 126, 512, 1000, 2048])
@pytest.mark.parametrize("form", ["v7", "ustar", "oldgnu", "gnu", "posix"])
def test_what_gnu_tar_packs_is_read_as_by_tarfile(root, form, blocks):
    command = ["tar", "-C", root, f"--format={form}", f"-b{blocks}", "-cf", root / "s.tar"]
    subprocess.run([*command, "a", "b"], check=True)
    dataset = Shards(root / "s.tar")
    with tarfile.open(root / "s.tar") as archive:
        files = [member for member in archive if member.isfile()]
        expected = [(f"{root}/s.tar:{one.name}", archive.extractfile(one).read()) for one in files]
    assert [(dataset.path(key), dataset._get(key)[0].read()) for key in range(6)] == expected


@settings(max_examples=40)
@given(
    files=st.dictionaries(
        st.lists(st.text("aé 猫=-", min_size=1, max_size=30), min_size=1, max_size=5).map("/".join),
        st.integers(0, 1500),
        min_size=1,
    ),
    form=st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_what_tarfile_packs_is_read_back(tmp_path, files, form):
    contents = {f"{name}.jpg": bytes([size % 3]) * size for name, size in files.items()}
    path = pack(tmp_path / "s.tar", contents, format=form, pax_headers={"comment": "for all"})
    dataset = Shards(path)
    places = [dataset._get(key)[0] for key in range(len(dataset))]
    assert {place.name.removeprefix(f"{path}:"): place.read() for place in places} == contents


def test_a_download_that_stopped_within_a_file_is_refused(tmp_path):
    path = pack(tmp_path / "s.tar", {f"{n}.jpg": b"x" * 50_000 for n in range(20)})
    content = path.read_bytes()
    path.write_bytes(content[:70_000].ljust(len(content), b"\0"))
    with pytest.raises(ValueError, match="download cut short"):
        Shards(path)


def test_a_label_whose_encoding_is_a_guess_is_named_once(tmp_path):
    texts = ["é".encode(), "é".encode("utf-16"), "é".encode("cp1252"), "é".encode("cp1252")]
    files = {f"{n}.{kind}": text for n, text in enumerate(texts) for kind in ("jpg", "txt")}
    with pytest.warns(UserWarning, match="s.tar:2 is not UTF-8.*cp1252") as caught:
        dataset = Shards(pack(tmp_path / "s.tar", files))
    assert [dataset._get(key)[1] for key in range(4)] == ["é"] * 4
    assert len(caught) == 1


def test_a_tilde_is_the_home_folder(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    (root / "b/list.csv").write_text("0.jpg\n~/a/1.png\n")
    pack(root / "s.tar", {"0.jpg": (root / "a/0.jpg").read_bytes()})
    image = {"id": 1, "file_name": "0.jpg", "width": 40, "height": 150}
    (root / "coco.json").write_text(json.dumps({"images": [image]}))
    np.save(root / "v.npy", np.ones((1, 1, 1)))
    made = [Folder("~/a"), FileList("~/b/list.csv", root="~/a"), Shards("~/*.tar")]
    made += [CocoDetection("~/a", "~/coco.json"), Volumes(["~/v.npy"], ["~/v.npy"])]
    assert [len(list(dataset)) for dataset in made] == [3, 2, 1, 1, 1]
    for option in ("record", "replay"):
        assert len(load(range(4), **{option: "~/order"})[0]) == 4
    assert (root / "order").exists()

"""Folders, lists and tar shards."""

import io
import json
import os
import subprocess
import tarfile

import pytest
import torch
import webdataset
from images import compare_with_python, load, noise
from support import assert_same
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

from headrace import DataLoader
from headrace.datasets import FileList, Folder, Shards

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


def listed(root, content, name="list.csv", **options):
    noise(9, 9).save(root / "a/café, 1.png")
    (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    dataset = FileList(root / name, CROP, **options)
    paths = [os.path.relpath(dataset.path(key), root) for key in range(len(dataset))]
    return paths, [label for _, label in dataset]


CLEAN = 'path,label\na/0.jpg,7\n"a/café, 1.png",0\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        CLEAN.partition("\n")[2],
        "Path\tLabel\r\na/0.jpg\t7\r\na/café, 1.png\t0\r\n".encode("utf-16"),
        "sep=;\nlabel;File Name;\n7,00;a/0.jpg;\n;;\n0;a/café, 1.png;\n",
        f"My images,\n\n{CLEAN},\n,\n",
        ',path,label\n0, a/0.jpg , 7.0\n1,"a/café, 1.png",0.0\n',
        '{"path": "a/0.jpg", "label": 7}\r\n\r\n{"label": "0", "path": "a/caf\\u00e9, 1.png"}',
        json.dumps([{"image": "a/0.jpg", "y": 7}, {"image": "a/café, 1.png", "y": 0}], indent=2),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(root, content):
    assert_same(listed(root, content), (["a/0.jpg", "a/café, 1.png"], [7, 0]))


@pytest.mark.parametrize(
    ("header", "cells", "options", "labels"),
    [
        ("label", ["dog", "cat"], {}, [1, 0]),
        ("label", ["dog", "cat"], {"classes": ["ant", "dog", "cat"]}, [1, 2]),
        ("label", ["10", "9"], {"label_type": "class"}, [0, 1]),
        ("label", ["dog", "cat"], {"label": None}, [-1, -1]),
        ("age", ["1", "-2.5e1"], {"label_type": "float"}, [1.0, -25.0]),
        ("label", ["1", "2.5"], {}, [1.0, 2.5]),
        ("label", [str(2**62 + 1), "0"], {}, [2**62 + 1, 0]),
        ("transcript", ['"Say ""é"",\nthen"', "12"], {}, ['Say "é",\nthen', "12"]),
    ],
)
def test_labels_are_numbers_classes_or_texts(root, header, cells, options, labels):
    content = f"path,{header}\na/0.jpg,{cells[0]}\na/1.png,{cells[1]}\n"
    assert_same(listed(root, content, **options)[1], labels)
    assert compare_with_python(FileList(root / "list.csv", CROP, **options), batch_size=2) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na/0.jpg,1\na/1.png\n", "line 3: the label '' is empty"),
        ("path,label\na/0.jpg,1\n,2\n", "line 3: the path is empty"),
        ("path,label\na/0.jpg,1\na/1.png,N/A\n", "line 3: the label 'N/A' is no plain number"),
        ("path,label\na/0.jpg,1\na/1.png,1,5\n", "line 3: there are 3 cells for 2 columns"),
        ("path;label\na/0.jpg;1,5\na/1.png;1.234\n", "line 3: the label '1.234'"),
        ("path;label\na/0.jpg;3\na/1.png;1.200\n", "line 3: the label '1.200'"),
        ('path,label\na/0.jpg,1\n"a/1.png,2\n', "line 3: a quotation mark"),
        ("path,age,size\na/0.jpg,1,2\n", "line 1: name the column of labels"),
        ("path,label\n", "lists no files"),
        ("", "lists no files"),
        ("path,label\nC:\\photos\\0.jpg,1\n", "line 2.*make the paths relative"),
        ('{"path": "a/0.jpg", "label": 1}\n{"path": "a/1.png"}', "line 2: 'label' is missing"),
        ('{"path": "a/0.jpg", "label": 1}\n{"path": "a/1', "line 2: this is not JSON"),
        ('{"path": "a/0.jpg"}\n{"path": "a/1.png", "y": 1}', "line 2: this record has a label"),
        ('["a/0.jpg"]', "line 1: a record should be an object"),
        (b"PK\3\4", "is a workbook"),
    ],
)
def test_a_bad_row_is_named(root, content, message):
    with pytest.raises((ValueError, FileNotFoundError), match=f"list.csv.*{message}"):
        listed(root, content)


def test_classes_that_look_alike_bring_a_warning(root):
    with pytest.warns(UserWarning, match=r"line 2: 'cat' and 'Cat.' count as two classes"):
        assert listed(root, "path,label\na/0.jpg,cat\na/1.png,Cat.\n")[1] == [1, 0]


def test_what_would_be_misread_is_not(root):
    noise(9, 9).save(root / "my own.png")
    assert listed(root, "my own.png\na/0.jpg\n") == (["my own.png", "a/0.jpg"], [-1, -1])
    with pytest.warns(UserWarning, match="offsets, which are ignored"):
        listed(root, "path,offset,label\na/0.jpg,2,1\n")
    for classes in ({"a": 1, "b": 0}, {"a", "b"}):
        with pytest.raises(ValueError, match="in the order of their numbers"):
            Folder(root, classes=classes)


def test_a_missing_file_is_its_samples_error(root):
    (root / "list.csv").write_text("a/0.jpg,1\na/gone.jpg,2\nb/3.png,3\n")
    loader = DataLoader(FileList(root / "list.csv", CROP), num_workers=1, on_error="skip")
    assert [label.item() for _, label in loader] == [1, 3]
    assert "gone.jpg" in str(loader.errors[0])


def private_bytes():
    with open("/proc/self/smaps_rollup") as counts:
        return next(int(line.split()[1]) for line in counts if "Private_Dirty" in line) << 10


def test_a_worker_does_not_copy_the_paths(root):
    count = 100_000
    (root / "list.csv").write_text("".join(f"a/0.jpg,{key}\n" for key in range(count)))
    dataset = FileList(root / "list.csv")

    def growth(_):
        before = private_bytes()
        assert all(dataset.path(key) for key in range(0, count, 8))
        return private_bytes() - before

    (grown,) = data.DataLoader([0], num_workers=1, collate_fn=growth)
    assert grown < 10 * count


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

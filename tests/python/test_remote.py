"""Datasets in remote storage, through a real S3 server and a real web server."""

import contextlib
import io
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
import torch
from images import load, noise
from stores import KEY, SECRET, Bucket, Proxy, rclone
from support import assert_same
from torch.utils import data
from torchvision import transforms as tv
from torchvision.transforms import v2

import headrace
from headrace import DataLoader
from headrace._formats import remote_shards
from headrace._remote import client
from headrace.datasets import CocoDetection, FileList, Folder, Shards, Volumes
from headrace.ops import ListedBatch, PaddedBatch, SpeechPipeline, VolumePipeline

CROP = tv.Compose([tv.RandomResizedCrop(16), tv.PILToTensor()])
ODD_NAMES = ["a b", "a+b", "50%", "%20", "é猫", "q?x#y", "a&b=c"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    top = tmp_path_factory.mktemp("buckets")
    with rclone("s3", top) as s3, rclone("webdav", top) as web:
        yield top, s3, web


@pytest.fixture
def bucket(servers, tmp_path, monkeypatch):
    """With 24 photos of two classes in train/. Nothing of the machine's own can be found."""
    for name in [name for name in os.environ if re.match("AWS_|.*_proxy", name, re.IGNORECASE)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "usual"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    folder = servers[0] / f"bucket-{len(os.listdir(servers[0]))}"
    for key in range(24):
        (inner := folder / "train" / "ab"[key % 2]).mkdir(parents=True, exist_ok=True)
        noise(40 + key, 50, key).save(inner / f"{key:02}.jpg")
    with Bucket(servers[1], folder) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", started.url)
        yield started
        client.stop()


@pytest.fixture
def web(servers, bucket):
    with Proxy(servers[2]) as started:
        started.root = f"{started.url}/{bucket.folder.name}"
        yield started


def remote_folder(bucket, **options):
    return Folder(f"{bucket.s3}/train", CROP, storage_options=bucket.options | options)


def in_order(dataset, **options):
    return load(dataset, **{"batch_size": 4, "in_order": True, **options})


def wait_at(barrier):
    barrier.wait(60)


def photos_in(paths):
    return sorted(path for path in paths if path.endswith(".jpg"))


def pack(path, folder):
    with tarfile.open(path, "w") as archive:
        for photo in sorted(folder.iterdir()):
            archive.add(photo, photo.name)
            (label := tarfile.TarInfo(f"{photo.stem}.cls")).size = 2
            archive.addfile(label, io.BytesIO(photo.stem.encode()))


class Own(data.Dataset):
    """Each sample reads two objects."""

    def __init__(self, bucket):
        self.names = [f"{bucket.s3}/train/{'ab'[key % 2]}/{key:02}.jpg" for key in range(24)]
        self.storage_options = bucket.options

    def __len__(self):
        return 12

    def locate(self, key):
        return self.names[2 * key : 2 * key + 2]

    def __getitem__(self, key):
        urls = self.locate(key)
        return sum(sum(headrace.read(url, storage_options=self.storage_options)) for url in urls)


def sums(bucket):
    files = sorted(bucket.folder.glob("train/*/*"), key=lambda path: path.name)
    return np.array([sum(file.read_bytes()) for file in files]).reshape(12, 2).sum(1).tolist()


def test_a_folder_gives_what_it_does_from_disk_and_each_photo_is_fetched_once(bucket, start_method):
    noise(9, 9).save(bucket.folder / "train/a/left to pillow.jpg", "BMP")
    dataset = remote_folder(bucket)
    torch.manual_seed(0)
    loader = DataLoader(dataset, 4, True, num_workers=2, in_order=True)
    assert_same(list(loader), in_order(Folder(bucket.folder / "train", CROP), shuffle=True)[0])
    stats = loader.stats()
    assert stats.native_samples == 24
    assert len(set(photos_in(bucket.downloads))) == 25
    assert len(photos_in(bucket.downloads)) <= 25 + stats.fetches["hedges"]
    sizes = sum(path.stat().st_size for path in bucket.folder.rglob("*.jpg"))
    assert stats.fetches["downloaded_bytes"] >= sizes
    assert re.search(r"fetched .* requests.* hedges.*\n *latency +median", str(loader.report()))
    assert "ahead of the workers" in str(loader.plan())


@pytest.mark.parametrize("where", ["s3", "web"])
def test_odd_names_are_listed_and_read(bucket, web, where):
    for name in ODD_NAMES:
        (bucket.folder / "train" / name / name).mkdir(parents=True)
        noise(9, 9).save(bucket.folder / "train" / name / name / f"{name}.png")
    (bucket.folder / "train/a/._hidden.jpg").write_text("metadata")
    local = Folder(bucket.folder / "train", CROP)
    rows = [
        (os.path.relpath(local.path(key), bucket.folder), label)
        for key, label in enumerate(local.targets)
    ]
    (bucket.folder / "list.csv").write_text("".join(f"{path},{label}\n" for path, label in rows))
    root, options = (bucket.s3, bucket.options) if where == "s3" else (web.root, None)
    remote = Folder(f"{root}/train/", CROP, storage_options=options)
    assert remote.classes == local.classes
    assert_same(in_order(remote), in_order(local))
    assert_same(
        in_order(FileList(f"{root}/list.csv", CROP, storage_options=options)), in_order(local)
    )


def test_a_listing_of_several_pages_is_whole_although_pages_fail(bucket):
    (bucket.folder / "many").mkdir()
    for number in range(2100):
        (bucket.folder / f"many/{number}.jpg").touch()
    bucket.fault = lambda path, earlier, _: {1: 500, 3: "reset", 5: 503}.get(earlier)
    assert len(Folder(f"{bucket.s3}/many", storage_options=bucket.options)) == 2100


def test_detection_speech_and_volumes_give_what_they_do_from_disk(bucket, tmp_path):
    image = {"id": 1, "file_name": "a/00.jpg", "width": 40, "height": 50}
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 9, 8]}
    (bucket.folder / "coco.json").write_text(json.dumps({"images": [image], "annotations": [box]}))
    random = np.random.default_rng(0)
    soundfile.write(bucket.folder / "train/a/clip.flac", random.uniform(-1, 1, 4000), 16000)
    np.save(bucket.folder / "scan.npy", random.random((9, 9, 9)))
    np.save(bucket.folder / "mask.npy", random.integers(0, 3, (9, 9, 9)))

    def batches(root, native="auto", **options):
        coco = CocoDetection(f"{root}/train", f"{root}/coco.json", v2.PILToTensor(), **options)
        masks = [f"{root}/mask.npy", bucket.folder / "mask.npy"]
        volumes = Volumes(
            [f"{root}/scan.npy"] * 2, masks, VolumePipeline(4, foreground=1), **options
        )
        speech = Folder(f"{root}/train", SpeechPipeline(), **options)
        pairs = (coco, ListedBatch()), (speech, PaddedBatch()), (volumes, None)
        return [in_order(one, collate_fn=collate, native=native) for one, collate in pairs]

    expected, cached = batches(bucket.folder), bucket.options | {"cache": tmp_path / "cache"}
    assert_same(batches(bucket.s3, storage_options=bucket.options), expected)
    for _ in range(2):  # C leaves a sample to Python if another's fetch touches its cached file
        found = batches(bucket.s3, storage_options=cached)
        assert_same([one[0] for one in found], [one[0] for one in expected])
        assert all(made_in_c for _, made_in_c in found[:2])
    assert_same(batches(bucket.s3, False, storage_options=cached), batches(bucket.folder, False))


def test_shards_are_shuffled_whole_and_indexed_once(bucket, web):
    for name in "ab":
        pack(bucket.folder / f"s-{name}.tar", bucket.folder / "train" / name)
    expected = in_order(Shards(bucket.folder, CROP), shuffle=True)
    for files in (bucket.s3, f"{bucket.s3}/s-*.tar", f"{bucket.s3}/s-{{a,b}}.tar"):
        bucket.downloads.clear()
        dataset = Shards(files, CROP, storage_options=bucket.options)
        assert any(path.endswith(".tar") for path in bucket.downloads) == (files == bucket.s3)
        assert_same(in_order(dataset, shuffle=True), expected)
    assert_same(in_order(Shards(f"{web.root}/s-{{a,b}}.tar", CROP), shuffle=True), expected)


def test_a_kept_index_of_the_first_format_opens():
    text = (Path(__file__).parent / "formats/shard_index_1.json").read_bytes()
    members = {"é.jpg".encode(): (512, 9), "é.cls".encode(): (1536, 1)}
    assert remote_shards.loads(text) == remote_shards.RemoteArchive('"v"', members, {1536: b"7"})
    assert remote_shards.loads(text[:-9]) is None


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (None, "changed since"),
        ("no condition", "changed since"),
        ("no range", "ignores byte ranges"),
    ],
)
def test_a_shard_that_changes_or_is_sent_whole_is_an_error(bucket, web, fault, cause):
    pack(bucket.folder / "s.tar", bucket.folder / "train/a")
    dataset = Shards(f"{web.root}/s.tar", CROP)
    if fault != "no range":
        pack(bucket.folder / "s.tar", bucket.folder / "train/b")
    web.fault = lambda *_: fault
    loader = DataLoader(dataset, 4, num_workers=1, on_error="skip")
    assert list(loader) == []
    assert [cause in str(one.error) and "s.tar" in str(one.error) for one in loader.errors] == [
        True
    ] * 12


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": "torch"},
        {"num_workers": 0},
        {"batch_size": None},
        {"collate_fn": torch.tensor},
    ],
    ids=lambda options: "".join(options),
)
def test_a_dataset_of_ones_own_is_fetched_once(bucket, options):
    dataset = data.Subset(data.ConcatDataset([Own(bucket)]), range(12))
    loader = DataLoader(dataset, **{"batch_size": 5, "num_workers": 2, **options})
    assert [value for batch in loader for value in np.ravel(batch)] == sums(bucket)
    fetches = loader.stats().fetches
    assert len(bucket.downloads) <= 24 + 2 * fetches["hedges"]
    assert (fetches["requests"] >= 24) == ("ahead of the workers" in str(loader.plan()))
    assert (fetches["requests"] >= 24) == ("order" not in options and "num_workers" not in options)


def test_read_works_in_threads_and_under_torchs_forked_workers(bucket):
    dataset = Own(bucket)
    with ThreadPoolExecutor(12) as pool:
        barrier = threading.Barrier(12)  # only requests that are in flight together pass it
        bucket.fault = lambda *_: wait_at(barrier)
        assert list(pool.map(dataset.__getitem__, range(12))) == sums(bucket)
    bucket.fault = lambda *_: None
    assert list(data.DataLoader(dataset, None, num_workers=2)) == sums(bucket)
    assert headrace.read(bucket.folder / "train/a/00.jpg")[:2] == b"\xff\xd8"


def test_a_locate_that_fails_or_means_something_else_does_no_harm(bucket):
    class Odd(Own):
        def locate(self, key):
            return [("file", 3), 1 / (key % 2)]

        def __getitem__(self, key):
            return key

    assert list(DataLoader(Odd(bucket), None, num_workers=1)) == list(range(12))


@pytest.mark.parametrize("fault", [500, 503, 429, 403, "reset", "short", "stall"])
def test_a_passing_fault_changes_nothing(bucket, fault):
    dataset = remote_folder(bucket, client_options={"read_timeout": "1s"})
    bucket.seen.clear()
    bucket.fault = lambda path, earlier, _: (
        fault if earlier < 2 and path.endswith("2.jpg") else None
    )
    assert_same(in_order(dataset), in_order(Folder(bucket.folder / "train", CROP)))
    assert sum(path.endswith("12.jpg") for _, path, _ in bucket.seen) >= 3


def test_a_stalled_request_is_hedged(bucket):
    dataset = remote_folder(bucket, client_options={"read_timeout": "1h"})
    bucket.seen.clear()
    bucket.fault = lambda path, earlier, _: "stall" if "/22." in path and not earlier else None
    loader = DataLoader(dataset, 4, num_workers=1)
    assert len(list(loader)) == 6
    assert loader.stats().fetches["hedges"] >= 1
    assert loader.stats().fetches["retries"] == 0


@pytest.mark.parametrize(
    ("status", "kind", "most"),
    [(404, FileNotFoundError, 2), (403, PermissionError, 6), (500, OSError, 20)],
)
def test_a_lasting_fault_is_its_samples_error_and_tells_no_secret(
    bucket, status, kind, most, caplog
):
    dataset = remote_folder(bucket)
    bucket.fault = lambda path, *_: status if "/04." in path else None
    loader = DataLoader(dataset, 4, num_workers=1, on_error="replace")
    assert sum(len(labels) for _, labels in loader) == 24
    (failure,) = loader.errors
    assert type(failure.error) is kind
    assert re.search(
        f"{bucket.s3}/train/a/04.jpg cannot be read.*HTTP {status}", str(failure.error)
    )
    assert sum("/04." in path for _, path, _ in bucket.seen) <= most
    told = [
        failure,
        loader.report(),
        loader.plan(),
        loader.state_dict(),
        dataset.locate(0),
        caplog.text,
    ]
    assert not re.search(f"{KEY}|{SECRET}|Signature", "".join(f"{one}{one!r}" for one in told))


def test_a_wrong_secret_is_refused_by_the_server(bucket):
    with pytest.raises(PermissionError, match=f"{bucket.s3}/train/ .*access is denied") as caught:
        remote_folder(bucket, secret_access_key="wrong-secret")
    assert "wrong-secret" not in "".join(traceback.format_exception(caught.value, limit=0))
    with pytest.raises(ValueError, match="there is no option endpoit"):
        remote_folder(bucket, endpoit="x")


def test_a_signed_address_is_sent_whole_and_never_shown(bucket, web):
    signed = web.root.replace("//", "//me:hush@") + "/train/a/{}.jpg?sig=hush%2B1"
    (bucket.folder / "list").write_text("".join(f"{signed.format(n)},1\n" for n in ("00", "gone")))
    asked = []
    web.fault = lambda path, _, handler: asked.append(
        (handler.path, handler.headers["Authorization"])
    )
    loader = DataLoader(FileList(bucket.folder / "list", CROP), num_workers=1, on_error="skip")
    assert len(list(loader)) == 1
    assert (f"/{bucket.folder.name}/train/a/00.jpg?sig=hush%2B1", "Basic bWU6aHVzaA==") in asked
    assert loader.errors[0].path == f"{web.root}/train/a/gone.jpg"
    assert "hush" not in f"{loader.errors}{loader.report()}{loader.state_dict()}"


def test_options_go_only_to_the_store_that_they_are_for(servers, bucket, web):
    with Proxy(servers[2]) as other:
        there = f"{other.url}/{bucket.folder.name}/train/a/00.jpg"
        (bucket.folder / "list.csv").write_text(f"{there},1\ntrain/a/02.jpg,2\n")
        options = {"client_options": {"default_headers": {"x-token": "hush"}}}
        assert (
            len(in_order(FileList(f"{web.root}/list.csv", CROP, storage_options=options))[0]) == 1
        )
        assert {headers.get("x-token") for *_, headers in web.seen} == {"hush"}
        assert {headers.get("x-token") for *_, headers in other.seen} == {None}


def test_credentials_come_from_the_usual_variables(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert in_order(Folder(f"{bucket.s3}/train", CROP))[1] == 24


def test_credentials_that_expire_are_read_again(bucket, tmp_path):
    def issue(token):
        lines = (
            f"aws_access_key_id={KEY}\naws_secret_access_key={SECRET}\naws_session_token={token}"
        )
        (tmp_path / ".aws/new").write_text(f"[default]\n{lines}\n")
        (tmp_path / ".aws/new").replace(tmp_path / ".aws/credentials")

    (tmp_path / ".aws").mkdir()
    issue("first")
    loader = DataLoader(
        Folder(f"{bucket.s3}/train", CROP),
        4,
        num_workers=1,
        persistent_workers=True,
        work_ahead=False,
    )
    assert len(list(loader)) == 6
    issue("second")
    bucket.fault = lambda *seen: 400 if seen[2].headers["x-amz-security-token"] == "first" else None
    assert len(list(loader)) == 6
    assert loader.stats().fetches["retries"]


@pytest.mark.parametrize("victim", ["helper", "locator"])
def test_a_fetcher_that_is_killed_is_replaced(bucket, victim, caplog):
    dataset, asked = remote_folder(bucket), threading.Event()
    client.stop()
    bucket.seen.clear()
    bucket.fault = lambda path, earlier, _: (
        asked.set() or "stall" if "/22." in path and not earlier else None
    )
    loader = DataLoader(dataset, 4, num_workers=1, persistent_workers=True, work_ahead=False)
    torch.manual_seed(0)
    batches = iter(loader)
    assert asked.wait(60)
    children = psutil.Process().children(recursive=True)
    (helper,) = (child for child in children if "transfers" in "".join(child.cmdline()))
    (helper if victim == "helper" else helper.parent()).send_signal(signal.SIGKILL)
    assert_same(list(batches), in_order(Folder(bucket.folder / "train", CROP))[0])
    before = loader.stats().fetches["requests"]
    assert len(list(loader)) == len(list(loader)) == 6
    assert loader.stats().fetches["requests"] >= before + 24
    assert "fetcher" in caplog.text


def cache_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("objects-1/*/*"))


def test_the_cache_serves_later_epochs_and_runs_until_an_object_changes(bucket, web, tmp_path):
    first = Folder(f"{web.root}/train", CROP, storage_options={"cache": tmp_path / "cache"})
    expected = in_order(first)
    web.seen.clear()
    assert_same(in_order(first), expected)
    assert web.seen == []
    web.downloads.clear()
    noise(30, 30).save(bucket.folder / "train/a/00.jpg")
    damaged = max(tmp_path.glob("cache/objects-1/*/*"), key=lambda path: path.stat().st_size)
    os.truncate(damaged, 300)
    copy = pickle.loads(pickle.dumps(first))
    assert_same(in_order(copy), in_order(Folder(bucket.folder / "train", CROP)))
    assert len(set(web.downloads)) == 2


def test_a_full_cache_keeps_what_it_has_and_a_later_run_takes_its_place(bucket, tmp_path):
    options = {"cache": tmp_path / "cache", "cache_size": 10 * 4096}
    dataset = remote_folder(bucket, **options)
    shutil.copytree(bucket.folder / "train", bucket.folder / "other")
    for _ in range(2):
        for _ in range(2):
            loader = DataLoader(dataset, 4, num_workers=1)
            list(loader)
        assert loader.stats().fetches["local"] == 10
        assert cache_bytes(tmp_path / "cache") <= 10 * 4096
        for path in tmp_path.glob("cache/objects-1/*/*"):
            os.utime(path, (1, 1))
        dataset = Folder(f"{bucket.s3}/other", CROP, storage_options=bucket.options | options)


def test_a_cache_that_cannot_be_written_loses_nothing(bucket, tmp_path):
    program = (
        "import resource, sys, json, headrace;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500));"
        "print(len(headrace.read(sys.argv[1], storage_options=json.loads(sys.argv[2]))))"
    )
    options = json.dumps(bucket.options | {"cache": str(tmp_path / "cache")})
    command = [sys.executable, "-c", program, f"{bucket.s3}/train/a/00.jpg", options]
    assert (
        int(subprocess.check_output(command)) == (bucket.folder / "train/a/00.jpg").stat().st_size
    )
    assert cache_bytes(tmp_path / "cache") == 0


def test_check_takes_urls(bucket, web):
    pack(bucket.folder / "train/s.tar", bucket.folder / "train/a")
    (bucket.folder / "train/a/bad.jpg").write_text("no image")
    (bucket.folder / "list.csv").write_text("train/a/00.jpg,1\ngone.jpg,2\n")
    command = [
        sys.executable,
        "-m",
        "headrace",
        "check",
        f"{web.root}/train",
        f"{web.root}/list.csv",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert [line.split()[0] for line in done.stdout.splitlines()] == [
        f"{web.root}/train/a/bad.jpg",
        f"{web.root}/gone.jpg",
    ]
    assert "Files checked: 39; bad: 2" in done.stderr


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    for attempt in (Folder, FileList, Shards, headrace.read):
        with pytest.raises(ImportError, match=r"s3://b/x, install headrace\[remote\]"):
            attempt("s3://b/x")


@pytest.mark.parametrize("is_own", [False, True])
def test_the_daemon_fetches_ahead_for_its_jobs(bucket, daemons, is_own):
    dataset = Own(bucket) if is_own else remote_folder(bucket)
    barrier = threading.Barrier(2)  # one worker would ask for one object at a time
    bucket.seen.clear()
    bucket.fault = lambda path, earlier, _: (
        wait_at(barrier) if re.search("/0[24].jpg", path) and not earlier else None
    )
    daemon = daemons.serve(lambda: DataLoader(dataset, 4), "--workers", 1)
    batches = list(daemons.connect(daemon.url))
    if is_own:
        assert torch.cat(batches).tolist() == sums(bucket)
    else:
        assert torch.cat([labels for _, labels in batches]).tolist() == dataset.targets.tolist()
    assert not barrier.broken


def test_bytes_and_label_are_of_one_sample_whatever_a_subset_holds(bucket):
    def loaders(*datasets):
        options = {"num_workers": 1, "persistent_workers": True, "batch_size": 4}
        subsets = (data.Subset(data.ConcatDataset([one, one]), indices) for one in datasets)
        return [DataLoader(subset, **options) for subset in subsets]

    indices = torch.tensor([30, 2, -1, -14]).share_memory_()
    resize = tv.Compose([tv.Resize((8, 8)), tv.PILToTensor()])
    remote = Folder(f"{bucket.s3}/train", resize, storage_options=bucket.options)
    local = Folder(bucket.folder / "train", resize)
    known = {local[key][0].numpy().tobytes(): local[key][1] for key in range(24)}
    ours, theirs = loaders(remote, local)
    assert_same(list(ours), list(theirs))
    indices += 12
    ((images, labels),) = ours
    assert [known[image.numpy().tobytes()] for image in images] == labels.tolist()


def test_a_dataset_that_tries_again_reaches_the_store(bucket):
    class Patient(Own):
        def __getitem__(self, key):
            for _ in range(3):
                with contextlib.suppress(FileNotFoundError):
                    return super().__getitem__(key)
            return None

    bucket.fault = lambda path, earlier, _: None if earlier or "/04." not in path else 404
    assert list(DataLoader(Patient(bucket), None, num_workers=1)) == sums(bucket)


def test_objects_that_suddenly_get_larger_stay_within_the_budget(bucket):
    class Sizes(Own):
        def __len__(self):
            return 140

        def locate(self, key):
            return [f"{bucket.s3}/{'small' if key < 100 else 'large'}"]

        def __getitem__(self, key):
            return len(headrace.read(*self.locate(key), storage_options=self.storage_options))

    (bucket.folder / "small").write_bytes(bytes(10))
    (bucket.folder / "large").write_bytes(bytes(1 << 20))
    options = {"num_workers": 1, "prefetch_factor": 70, "memory_budget": 8 << 20}
    loader = DataLoader(Sizes(bucket), 2, **options)
    assert torch.cat(list(loader)).tolist() == [10] * 100 + [1 << 20] * 40
    assert loader.stats().peak_bytes <= 8 << 20


def test_an_error_is_the_same_whatever_the_object_is_called(bucket):
    for name in ("4", "40", "status", "token", "x?X-Amz-Signature=hush"):
        with pytest.raises(FileNotFoundError, match="cannot be read: it does not exist") as caught:
            headrace.read(f"{bucket.s3}/{name}", storage_options=bucket.options)
        assert "hush" not in str(caught.value)

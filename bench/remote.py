"""Training from a store that answers after 30 ms, and one request in fifty after 800."""

import contextlib
import http.client
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from torch.utils import data

import headrace
from headrace import _core
from headrace._remote import client
from headrace.datasets import FileList, Shards

from . import store
from .context import Context
from .loaders import against_limits
from .photos import BATCH_SIZE, WORKERS, imagenet_recipe
from .processes import cpu_seconds, family

DEMAND = 0.4  # of the rate from local disk
BUDGET = 256 << 20

_SAMPLES, _SHARDS, _THREADS = 4000, 10, 25
# Each of eight ranks, with ImageNet's photos: samples a second, and the link's share of 100 Gbit/s.
_SIMULATED_RATES = (2500, 5000, 10_000, 13_000, 16_000)
_SIMULATED_KEYS = 160_000  # an eighth of ImageNet
_PHOTO_BYTES, _LINK_BYTES, _PHOTO_SECONDS = 110_000, 100e9 / 8 / 8, 0.8e-3


class _Server:
    def __init__(self, port: int) -> None:
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self._lines = threading.local()

    def get(self, name: str) -> bytes:
        if not hasattr(self._lines, "own"):
            self._lines.own = http.client.HTTPConnection("127.0.0.1", self.port)
        self._lines.own.request("GET", f"/{name}")
        return bytes(self._lines.own.getresponse().read())

    def counts(self) -> Any:
        return json.loads(_Server(self.port).get("counts"))


@contextlib.contextmanager
def _serving(folder: Path, seed: int) -> Iterator[_Server]:
    command = [sys.executable, "-I", store.__file__, str(folder), str(seed)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        yield _Server(int(child.stdout.readline()))


class _Photos(data.Dataset[Any]):
    def __init__(self, server: _Server) -> None:
        self.server, self.transform = server, imagenet_recipe([]).transform

    def __len__(self) -> int:
        return _SAMPLES

    def sample(self, content: bytes, key: int) -> Any:
        return self.transform(Image.open(io.BytesIO(content)).convert("RGB")), key


class _Threaded(_Photos):
    """As people do under torch: a batch's requests go out together."""

    pool: ThreadPoolExecutor | None = None

    def __getitems__(self, keys: list[int]) -> list[Any]:
        self.pool = self.pool or ThreadPoolExecutor(_THREADS)
        contents = self.pool.map(self.server.get, [f"{key}.jpg" for key in keys])
        return list(map(self.sample, contents, keys))


class _Located(_Photos):
    def locate(self, key: int) -> str:
        return f"{self.server.url}/{key}.jpg"

    def __getitem__(self, key: int) -> Any:
        return self.sample(headrace.read(self.locate(key)), key)


def _lay_out(photos: list[str], folder: Path) -> None:
    folder.mkdir()
    for key in range(_SAMPLES):
        shutil.copyfile(photos[key % len(photos)], folder / f"{key}.jpg")
    (folder / "list.csv").write_text("".join(f"{key}.jpg,{key}\n" for key in range(_SAMPLES)))
    for shard in range(_SHARDS):
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for key in range(shard, _SAMPLES, _SHARDS):
                archive.add(folder / f"{key}.jpg", f"{key}.jpg")
                (label := tarfile.TarInfo(f"{key}.cls")).size = len(str(key))
                archive.addfile(label, io.BytesIO(str(key).encode()))


def _epoch(loader: Any, step: float) -> tuple[float, float]:
    """Its samples a second, and its idleness."""
    keys, worked, started = [], 0.0, time.monotonic()
    for batch in loader:
        keys += batch[-1].tolist()
        before = time.monotonic()
        time.sleep(step)
        worked += time.monotonic() - before
    seconds = time.monotonic() - started
    if sorted(keys) != list(range(_SAMPLES)):
        raise RuntimeError("an epoch has not had each sample once")
    return _SAMPLES / seconds, 1 - worked / seconds


def _ours(dataset: Any, **options: Any) -> Any:
    options |= {"num_workers": WORKERS, "persistent_workers": True, "memory_budget": BUDGET}
    return headrace.DataLoader(dataset, BATCH_SIZE, True, **options)


def _web_dataset(server: _Server) -> Any:
    import webdataset

    stream = webdataset.WebDataset(f"{server.url}/{{0..{_SHARDS - 1}}}.tar", shardshuffle=_SHARDS)
    recipe = imagenet_recipe([]).transform
    stream = stream.shuffle(1000).decode("pil").to_tuple("jpg", "cls").map_tuple(recipe, int)
    return data.DataLoader(stream, BATCH_SIZE, num_workers=WORKERS, persistent_workers=True)


def _mosaic(server: _Server, folder: Path) -> Any:
    """It downloads whole shards, to a folder that later epochs read."""
    import streaming

    written, photos = folder.with_name("mosaic"), _Photos(server)
    columns = {"photo": "bytes", "key": "int"}
    with streaming.MDSWriter(out=str(written), columns=columns) as writer:
        for key in range(_SAMPLES):
            writer.write({"photo": (folder / f"{key}.jpg").read_bytes(), "key": key})
    shutil.copytree(written, folder, dirs_exist_ok=True)

    def get(self: Any, key: int) -> Any:
        row = streaming.StreamingDataset.__getitem__(self, key)
        return photos.sample(row["photo"], row["key"])

    kind = type("Decoding", (streaming.StreamingDataset,), {"__getitem__": get})
    local = str(folder.with_name("downloaded"))
    stream = kind(remote="s3://store", local=local, shuffle=True, batch_size=BATCH_SIZE)
    options: Any = {"persistent_workers": True, "timeout": 60}  # it has been seen to stand still
    return data.DataLoader(stream, BATCH_SIZE, num_workers=WORKERS, **options)


def _helpers_seconds() -> float:
    def is_helper(pid: int) -> bool:
        with contextlib.suppress(OSError):  # it has just ended
            return b"_remote.transfers" in Path(f"/proc/{pid}/cmdline").read_bytes()
        return False

    return cpu_seconds(list(filter(is_helper, family())))


def _train(make: Callable[[], Any], server: _Server, step: float, epochs: int) -> dict[str, Any]:
    loader = make()
    client.stop()  # the one that made the dataset
    before, helpers = server.counts()["requests"], _helpers_seconds()
    first, *later = (_epoch(loader, step) for _ in range(1 + epochs))
    found = {
        "first_idleness": first[1],
        "idleness": statistics.median(idleness for _, idleness in later),
        "rate": statistics.median(rate for rate, _ in later),
        "requests": (server.counts()["requests"] - before) / _SAMPLES / (1 + epochs),
        "helper_seconds": (_helpers_seconds() - helpers) / _SAMPLES / (1 + epochs),
    }
    is_ours = isinstance(loader, headrace.DataLoader)
    return found | {"peak_bytes": loader.stats().peak_bytes if is_ours else None}


def _simulate(rate: int) -> dict[str, Any]:
    batch_size = 256
    scenario = _core.Scenario(
        batch_size=batch_size,
        workers=int(1.25 * rate * _PHOTO_SECONDS) + 1,
        epochs=2,
        step=batch_size / rate,
        latency=store.LATENCY,
        slow_latency=store.SLOW_LATENCY,
        slow_share=store.SLOW_SHARE,
        download=_PHOTO_BYTES / _LINK_BYTES,
    )
    found = _core.simulate(scenario, np.full(_SIMULATED_KEYS, _PHOTO_SECONDS).tobytes())
    link = rate * scenario.download
    return {
        "rate": rate,
        "workers": scenario.workers,
        "link": link,
        "later": found.later,
        "requests": found.requests / scenario.epochs / _SIMULATED_KEYS,
    }


def run(context: Context) -> dict[str, Any]:
    folder, repeats = context.scratch / "store", context.options.repeats
    _lay_out(context.photos, folder)
    recipe = imagenet_recipe([]).transform
    with _serving(folder, context.seed) as server:
        context.announce("from local disk, and from the cache")
        listed, cache = f"{server.url}/list.csv", {"cache": context.scratch / "cache"}
        pair = (
            FileList(folder / "list.csv", recipe),
            FileList(listed, recipe, storage_options=cache),
        )
        local, cached = (_ours(dataset, work_ahead=False) for dataset in pair)
        _epoch(local, 0), _epoch(cached, 0)
        before = server.counts()["downloads"]
        rates = [(_epoch(local, 0)[0], _epoch(cached, 0)[0]) for _ in range(3 * repeats)]
        downloads = server.counts()["downloads"] - before
        del local, cached
        local_rate = statistics.median(one for one, _ in rates)
        step = BATCH_SIZE / (DEMAND * local_rate)
        shards = f"{server.url}/{{0..{_SHARDS - 1}}}.tar"
        ways: dict[str, Callable[[], Any]] = {
            "headrace, FileList": lambda: _ours(FileList(listed, recipe)),
            "headrace, Shards": lambda: _ours(Shards(shards, recipe)),
            "headrace, a dataset with locate": lambda: _ours(_Located(server)),
            f"torch, {_THREADS} threads in each worker": lambda: data.DataLoader(
                _Threaded(server), BATCH_SIZE, True, num_workers=WORKERS, persistent_workers=True
            ),
            "torch, WebDataset": lambda: _web_dataset(server),
            "torch, Mosaic": lambda: _mosaic(server, folder),
        }
        variables = {"S3_ENDPOINT_URL": server.url, "XDG_CACHE_HOME": str(context.scratch)}
        variables |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "made-up")
        variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
        found, not_run = {}, {}
        for name, make in ways.items():
            context.announce(name)
            excused = (ImportError, RuntimeError) if "Mosaic" in name else (ImportError,)
            try:
                with mock.patch.dict(os.environ, variables):
                    found[name] = _train(make, server, step, 1 if "threads" in name else repeats)
            except excused as error:
                not_run[name] = str(error).partition("\n")[0]
    ours = found["headrace, FileList"]
    most = {
        "idleness of FileList, %": (100 * ours["idleness"], 5),
        "its requests for each sample": (ours["requests"], 1.05),
        "its prepared and fetched data, times the budget": (ours["peak_bytes"] / BUDGET, 1),
        "downloads in cached epochs": (downloads, 0),
    }
    share = statistics.median(cached / local for local, cached in rates)
    least = {"a cached epoch's rate, times that from local disk": (share, 0.9)}
    return {
        "ways": found,
        "not_run": not_run,
        "local_rate": local_rate,
        "figures": against_limits(most) | against_limits(least, True),
        "simulated": list(map(_simulate, _SIMULATED_RATES)),
    }

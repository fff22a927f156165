"""A trainer with Ray's actors. Starting a cluster is slow, so one program holds all the checks."""

import concurrent.futures
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from PIL import Image
from ray.cluster_utils import Cluster
from torchvision import datasets
from torchvision import transforms as tv

import headrace
from headrace import _core
from headrace._runtime import actors

SMALL = {"object_store_memory": 100 << 20}
CLUSTER = Cluster(True, head_node_args={"num_cpus": 2, "include_dashboard": False, **SMALL})
ray.init(CLUSTER.address)
assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
HERE = Path(__file__).parent
WORKERS = headrace.ray.Workers(1)


class Witness:
    """The local worker stays within its first sample until the actor has begun `until` others.
    `act` is called in the actor, with each key and the count so far."""

    def __init__(self, act=None, until=12):
        self.folder, self.act, self.until = Path(tempfile.mkdtemp(dir=HERE)), act, until
        self.scratch = np.zeros(1000)

    def __len__(self):
        return 24

    def remote_keys(self):
        return [int(path.name) for path in self.folder.iterdir()]

    def __getitem__(self, key):
        self.scratch[0] = key
        info = torch.utils.data.get_worker_info()
        if info.id == 1:
            assert info.num_workers == 2
            (self.folder / str(key)).touch()
            if self.act:
                self.act(key, len(self.remote_keys()))
        while info.id == 0 and len(self.remote_keys()) < self.until:
            time.sleep(0.005)
        return key, random.random(), torch.rand(3)


class Fetching(Witness):
    def __getitems__(self, keys):
        return [self[key] for key in keys]


def epoch(dataset, remote=WORKERS, batch_size=4, **options):
    torch.manual_seed(0)
    options.update(num_workers=1, prefetch_factor=24, remote=remote, order="strict")
    loader = headrace.DataLoader(dataset, batch_size, **options)
    return list(loader), loader


def wait_for(file):
    while not file.exists():
        time.sleep(0.005)


def fail_once(key, count):
    if count == 5:
        raise KeyError(key)


expected = epoch(Witness(until=0), None)[0]
batches, loader = epoch(Witness())
torch.testing.assert_close(batches, expected, rtol=0, atol=0)
assert "1 Ray actors" in str(loader.plan())

marker = HERE / "died"


def die_once(key, count):
    if count == 5 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


batches, loader = epoch(Witness(die_once))
torch.testing.assert_close(batches, expected, rtol=0, atol=0)
assert loader.stats().replaced_workers == 1

batches, loader = epoch(Witness(fail_once), on_error="skip")
assert sum(len(batch[0]) for batch in batches) == 23
assert "a Ray actor on" in str(loader.errors[0].error)

for kind, options in (
    (Fetching, {}),
    (Witness, {"batch_size": None}),
    (Witness, {"collate_fn": list}),
):
    alone = epoch(kind(until=0), None, **options)[0]
    torch.testing.assert_close(epoch(kind(), **options)[0], alone, rtol=0, atol=0)

photos = datasets.ImageFolder(sys.argv[1], tv.Compose([tv.RandomResizedCrop(16), tv.ToTensor()]))
photos = torch.utils.data.Subset(photos, list(range(6)) * 50)
torch.testing.assert_close(epoch(photos)[0], epoch(photos, None)[0], rtol=0, atol=0)


def sizes_of_samples(answer):
    head = np.dtype(_core.RELAY_HEAD_LAYOUT)
    while answer:
        kind, size = np.frombuffer(answer, head, 1)[0].item()
        if kind == _core.RelayKind.VALUE:
            yield size
        answer = answer[head.itemsize + size * (kind != _core.RelayKind.DONE) :]


def largest_sample(dataset):
    """Through Ray's calls, which serve where there is no connection, and can be watched."""
    sizes, call = [], actors._Relay._call

    def watch(self, *arguments):
        result = call(self, *arguments)
        sizes.extend(sizes_of_samples(result) if isinstance(result, bytes) else ())
        return result

    expected = epoch(dataset, None)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USE_TLS", "1")
        patch.setattr(actors._Relay, "_call", watch)
        while not sizes:  # the local worker may be through before the actor has started
            torch.testing.assert_close(epoch(dataset)[0], expected, rtol=0, atol=0)
    return max(sizes)


ending = [tv.RandomResizedCrop(64), tv.ToTensor(), tv.Normalize([0.4] * 3, [0.2] * 3)]
recipe = datasets.ImageFolder(sys.argv[1], tv.Compose(ending))
wrapped = type("Wrapped", (datasets.ImageFolder,), {})(sys.argv[1], tv.Compose(ending))
for folder in (recipe, wrapped):
    assert 3 * 64**2 < largest_sample(torch.utils.data.Subset(folder, [0, 2] * 200)) < 4 * 64**2


class Cheap:
    """The actor's 40th sample waits until the trainer has had all the others."""

    def __len__(self):
        return 400

    def __getitem__(self, key):
        self.count = getattr(self, "count", 0) + 1
        if torch.utils.data.get_worker_info().id == 0:
            wait_for(HERE / "held")
        elif self.count == 40:
            (HERE / "held").touch()
            wait_for(HERE / "released")
        return key


options = {"num_workers": 1, "remote": WORKERS, "order": "samples", "max_delay": 400}
batches = iter(headrace.DataLoader(Cheap(), 1, prefetch_factor=200, **options))
passed = [int(next(batches)) for _ in range(399)]
(HERE / "released").touch()
assert sorted([*passed, *map(int, batches)]) == list(range(400))
del batches


class OnNodes(Witness):
    """The first node's actor stays in its fifth sample; the local worker waits for the next's."""

    def __getitem__(self, key):
        self.count = getattr(self, "count", 0) + 1
        if torch.utils.data.get_worker_info().id == 0:
            wait_for(HERE / "joined")
        elif (HERE / "stuck").exists():
            (HERE / "joined").touch()
        elif self.count == 5:
            (HERE / "stuck").touch()
            wait_for(HERE / "never")
        return key, random.random(), torch.rand(3)


node = CLUSTER.add_node(num_cpus=1, resources={"far": 1}, **SMALL)
with concurrent.futures.ThreadPoolExecutor() as threads:  # only the main one can add a node
    training = threads.submit(epoch, OnNodes(), headrace.ray.Workers(1, resources={"far": 1}))
    wait_for(HERE / "stuck")
    CLUSTER.remove_node(node, allow_graceful=False)
    CLUSTER.add_node(num_cpus=1, resources={"far": 1}, **SMALL)
    batches, loader = training.result()
torch.testing.assert_close(batches, expected, rtol=0, atol=0)
assert loader.stats().replaced_workers >= 1


class Photo(Witness):
    def __getitem__(self, key):
        super().__getitem__(key)
        return np.array(Image.open(HERE / "photo.jpg").convert("RGB").resize((9 + key, 9)))[:, :9]


Image.effect_noise((90, 70), 60).save(HERE / "photo.jpg")
batches, loader = epoch(Photo())
torch.testing.assert_close(batches, epoch(Photo(until=0), None, native=False)[0], rtol=0, atol=0)
assert loader.stats().images_in_c == 24


def arenas():
    held = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    return sum("memfd:headrace " in path for path in held)


batches = iter(headrace.DataLoader(Witness(), 4, num_workers=1, prefetch_factor=24, remote=WORKERS))
next(batches)
assert arenas() >= 2  # the loader's, and the relay's
if not (child := os.fork()):
    os._exit(arenas())
assert os.waitpid(child, 0)[1] == 0
del batches


def refuse(address, *_):
    refused.append(address)
    raise ConnectionRefusedError


refused = []
with pytest.MonkeyPatch.context() as patch:
    patch.setattr(actors.socket, "create_connection", refuse)
    with pytest.warns(UserWarning, match="cannot be reached directly"):
        epochs = [epoch(Witness())[0] for _ in range(2)]
torch.testing.assert_close(epochs, [expected] * 2, rtol=0, atol=0)
assert len(refused) == 1


class Unloadable(Witness):
    def __setstate__(self, state):
        raise ImportError("no module named private_code")


WORKERS._was_awaited = False
with pytest.raises(ImportError, match=r"(?s)a Ray actor on .* was starting.*private_code"):
    epoch(Unloadable(until=0))

ray.shutdown()  # before the nodes end, or Ray exits with an error

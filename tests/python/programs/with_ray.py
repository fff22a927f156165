"""A trainer with Ray's actors. Starting a cluster is slow, so one program holds all the checks."""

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
from torchvision import datasets
from torchvision import transforms as tv

import headrace

ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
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
    options.update(num_workers=1, prefetch_factor=24, remote=remote)
    loader = headrace.DataLoader(dataset, batch_size, **options)
    return list(loader), loader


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


class Photo(Witness):
    def __getitem__(self, key):
        super().__getitem__(key)
        return np.array(Image.open(HERE / "photo.jpg").convert("RGB").resize((9 + key, 9)))[:, :9]


Image.effect_noise((90, 70), 60).save(HERE / "photo.jpg")
batches, loader = epoch(Photo())
torch.testing.assert_close(batches, epoch(Photo(until=0), None, native=False)[0], rtol=0, atol=0)
assert loader.stats().images_in_c == 24


class Unloadable(Witness):
    def __setstate__(self, state):
        raise ImportError("no module named private_code")


WORKERS._was_awaited = False
with pytest.raises(ImportError, match=r"(?s)a Ray actor on .* was starting.*private_code"):
    epoch(Unloadable(until=0))

"""Habits that are right under torch's loader: state that spans a batch, a changed collation,
subclasses, and scripts without a main guard."""

import logging
import os
import pickle
import random
import subprocess
import sys
import time

import pytest
import torch
from support import Computed, flatten
from torch.utils import data

from headrace import DataLoader
from headrace._base.differences import differences


class SizeByKey(data.Dataset):
    size = made = 0

    def __len__(self):
        return 96

    def begins_batch(self, key):
        return key % 8 == 0

    def __getitem__(self, key):
        if self.begins_batch(key):
            self.size = random.randrange(8, 1000)
        self.made += 1
        time.sleep(0.002)
        return key, torch.zeros(self.size), torch.rand(())


class SizeByCount(SizeByKey):
    def begins_batch(self, key):
        return self.made % 8 == 0


class SizeLater(SizeByKey):
    def begins_batch(self, key):
        return key >= 64 and key % 8 == 0


def stack(samples):
    keys, images, noise = zip(*samples, strict=True)
    return torch.tensor(keys), torch.stack(images), torch.stack(noise)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SizeByKey, {}),
        (SizeLater, {"in_order": False}),
        (SizeByKey, {"collate_fn": stack, "on_error": "skip"}),
        (SizeByCount, {"shuffle": True}),
        (SizeByCount, {"shuffle": True, "persistent_workers": True}),
    ],
)
def test_a_dataset_that_picks_a_size_for_each_batch(kind, options, caplog):
    loader = DataLoader(kind(), 8, num_workers=2, **options)
    with caplog.at_level(logging.WARNING, "headrace"):
        for _ in range(2):
            assert sorted(flatten(batch[0] for batch in loader)) == list(range(96))
    assert caplog.text.count("one worker had made them all") == 1
    assert "each makes whole batches" in str(loader.plan())


def test_such_a_dataset_goes_on_in_torchs_order_and_a_state_knows_it():
    first, second = (DataLoader(SizeByCount(), 8, True, num_workers=2) for _ in range(2))
    list(first)
    second.load_state_dict(first.state_dict())
    for loader in (first, second):
        assert (len(list(loader)), loader.plan().order) == (12, "torch")


def test_such_a_dataset_is_known_by_its_code_where_nothing_would_fail():
    class Periodic(SizeByKey):
        def __getitem__(self, key):
            if key % 8 == 0:
                self.size = random.randrange(1000)
            return self.size

    loader = DataLoader(Periodic(), 8, num_workers=2, collate_fn=set)
    assert (list(map(len, loader)), loader.plan().order) == ([1] * 12, "torch")


def test_a_subclass_that_resumes_by_itself_keeps_the_order():
    class Counts(DataLoader):
        def load_state_dict(self, state):
            self.skipped = state

    class Adds(DataLoader):
        def load_state_dict(self, state):
            super().load_state_dict(state["loader"])

    orders = [kind(range(8), 2, True, num_workers=1).plan().order for kind in (Counts, Adds)]
    assert orders == ["strict", "samples"]


def test_repeated_keys_keep_their_own_seeds_across_the_change():
    class Late(SizeByKey):
        def begins_batch(self, key):
            return key == 8

    loader = DataLoader(
        Late(), 8, sampler=[*range(8)] * 8 + [*range(8, 16), *range(8)], num_workers=2
    )
    assert len(set(torch.cat([batch[2] for batch in loader]).tolist())) == 80


def test_such_a_dataset_keeps_its_seeds_and_resumes():
    def make():
        torch.manual_seed(0)
        return DataLoader(SizeLater(), 8, num_workers=2)

    def noise(batches):
        return torch.cat([batch[2] for batch in batches]).tolist()

    torch.manual_seed(0)
    expected = list(
        DataLoader(Computed(96, lambda key: (key, key, torch.rand(()))), 8, num_workers=1)
    )
    first = make()
    batches = iter(first)
    assert noise(next(batches) for _ in range(10)) == noise(expected[:10])
    second = make()
    second.load_state_dict(first.state_dict())
    assert noise(second) == noise(expected[10:])


def test_a_batch_that_no_worker_can_collate_is_still_an_error(caplog):
    class Ragged(SizeByKey):
        def __getitem__(self, key):
            self.made += 1
            return torch.full((1 + (key == 11),), key)

    loader = DataLoader(Ragged(), 8, num_workers=2)
    batches = iter(loader)
    assert flatten(next(batches)[None, :, 0]) == list(range(8))
    with pytest.raises(RuntimeError, match="equal size"):
        next(batches)
    assert flatten(batch[:, 0] for batch in batches) == list(range(16, 96))
    assert "one worker" not in caplog.text
    loader.load_state_dict(loader.state_dict())
    iter(loader)
    assert "whole batches" not in str(loader.plan())


def halve_floats(_=None):
    table = data._utils.collate.default_collate_fn_map
    table[float] = lambda values, **_: torch.tensor(values, dtype=torch.float16)
    table[torch.Tensor] = lambda values, **_: torch.stack(values).half()


@pytest.mark.parametrize(
    ("dataset", "initialise"),
    [
        ([1.0] * 8, halve_floats),
        (Computed(8, lambda _: halve_floats() or 1.0), None),
        (data.TensorDataset(torch.ones(8)), halve_floats),
    ],
)
def test_a_worker_may_change_torchs_collation(dataset, initialise):
    loader = DataLoader(dataset, 2, num_workers=2, worker_init_fn=initialise)
    assert [batch[0].dtype for batch in loader] == [torch.float16] * 4


OWN_VALUES = {
    "device": "cuda:7",
    "order": torch.arange(3),
    "profile": False,
    "record": "train",
    "replay": [],
    "native": True,
    "remote": "s3://bucket",
    "on_error": print,
    "errors": [1],
    "last_keys": "mine",
    "stats": {},
}


@pytest.mark.parametrize("way", ["early", "late", "in a method", "in the class", "as properties"])
def test_a_subclass_keeps_its_own_attributes(way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    class Mine(DataLoader):
        def __init__(self):
            self.assign(way == "early")
            super().__init__(range(8), 4, num_workers=1, order="batches")
            self.assign(way == "late")

        def assign(self, does):
            for name, value in OWN_VALUES.items() if does else ():
                setattr(self, name, value)

    for name, value in OWN_VALUES.items() if way in ("in the class", "as properties") else ():
        setattr(Mine, name, value if way == "in the class" else property(lambda _, v=value: v))
    loader = Mine()
    loader.assign(way == "in a method")
    assert sorted(flatten(loader)) == list(range(8))
    assert all(getattr(loader, name) is value for name, value in OWN_VALUES.items())
    assert (loader.plan().order, os.listdir()) == ("batches", [])


class Configured(DataLoader):
    def __init__(self):
        super().__init__(Computed(4, [1, 2, 3].__getitem__), num_workers=1)
        self.on_error, self.device = "skip", "meta"


def test_a_subclass_and_its_users_can_still_set_options(tmp_path):
    loader = pickle.loads(pickle.dumps(Configured()))
    loader.record = tmp_path / "log"
    assert (flatten(loader), len(loader.errors), loader.device) == ([1, 2, 3], 1, "meta")
    assert loader.record.exists()
    loader.order = [3, 1]
    assert flatten(loader) == [1, 2, 3]


UNGUARDED = """
import sys, headrace
from torchvision import datasets, transforms
steps = transforms.Compose([transforms.Resize((4, 4)), transforms.ToTensor()])
options = {"num_workers": 1, "multiprocessing_context": sys.argv[2], "native": True}
for batch in headrace.DataLoader(datasets.ImageFolder(sys.argv[1], steps), **options):
    print("a step")
"""


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_script_without_a_main_guard_fails_before_its_first_step(root, method):
    (root / "train.py").write_text(UNGUARDED)
    command = [sys.executable, root / "train.py", root, method]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "__main__" in done.stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_verify_allows_native_pixels_their_tolerance(dtype):
    image = torch.ones(3, 4, 4, dtype=dtype)
    assert not list(differences(image, image + 0.01, "image", 0.02))
    assert list(differences(image, image + 0.03, "image", 0.02))

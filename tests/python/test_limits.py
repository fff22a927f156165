"""Scarce memory, descriptors and threads, and input past the stated limits."""

import functools
import io
import re
import struct
import subprocess

import pytest
import torch
from PIL import Image
from support import Computed, failing_at, flatten, run_script
from torchvision import transforms
from torchvision.datasets import ImageFolder

from headrace import DataLoader

PRELUDE = """
import gc, os, resource, sys, psutil, torch
from headrace import DataLoader

class Filled:
    def __init__(self, count, size):
        self.count, self.size = count, size

    def __len__(self):
        return self.count

    def __getitem__(self, key):
        return torch.full((self.size // 4,), key, dtype=torch.int32), key

def intact(batch):
    return bool((batch[0] == batch[1][:, None]).all())

def limit(kind, value):
    resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))

me = psutil.Process()
torch.set_num_threads(1)
"""

LARGE_BATCHES = """
stack = torch.utils.data.default_collate
for options in ({}, {"collate_fn": lambda samples: stack(samples)}, {"order": "torch"}):
    print(sum(map(intact, DataLoader(Filled(30, 10**7), 10, num_workers=2, **options))))
"""


def test_batches_larger_than_dev_shm(tmp_path):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a /dev/shm of its own")
    assert run_script(tmp_path, PRELUDE + LARGE_BATCHES, launcher=launcher).stdout == "3\n" * 3


KEPT = """
from headrace._ops import jpeg_index
jpeg_index.share(1)  # its one descriptor lasts as long as the process
limit(resource.RLIMIT_NOFILE, 256)
before = me.num_fds()
loader = DataLoader(Filled(10_000, 20_000), 2, num_workers=2, order=sys.argv[1])
kept, descriptors = [], []
for batch in loader:
    kept.append(batch)
    if len(kept) % 500 == 100:
        descriptors.append(me.num_fds())
del loader
gc.collect()
print(sum(map(intact, kept)), max(descriptors) - min(descriptors), me.num_fds() - before)
"""


@pytest.mark.parametrize("order", ["strict", "torch"])
def test_five_thousand_batches_are_kept_with_few_descriptors(tmp_path, order):
    assert run_script(tmp_path, PRELUDE + KEPT, order).stdout == "5000 0 0\n"


FEW_DESCRIPTORS = """
import errno
loader = DataLoader(Filled(8, 4), 2, num_workers=2)
list(loader)
before, outcomes = me.num_fds(), []
for spare in range(30):
    limit(resource.RLIMIT_NOFILE, before + spare)
    try:
        outcomes.append(len(list(loader)))
    except OSError as error:
        outcomes.append("open files; lower num_workers" in str(error) or repr(error))
    limit(resource.RLIMIT_NOFILE, 1000)
    assert not me.children()
print(*dict.fromkeys(outcomes))
"""


def test_a_lack_of_descriptors_says_what_is_needed(tmp_path):
    done = run_script(tmp_path, PRELUDE + FEW_DESCRIPTORS)
    assert (done.stdout, done.stderr) == ("True 4\n", "")


SHORTAGE = """
loader = DataLoader(Filled(8, 50 << 20), 4, num_workers=int(sys.argv[3]), persistent_workers=True)
kind = getattr(resource, sys.argv[1])
original = resource.getrlimit(kind)[0]
limit(kind, int(sys.argv[2]) + (me.memory_info().vms if kind == resource.RLIMIT_AS else 0))
try:
    kept = list(loader)
except (OSError, MemoryError) as error:
    print(type(error).__name__, error)
limit(kind, original)
assert not me.children()
if loader.num_workers < 10:
    print(sum(map(intact, loader)))
"""


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (
            ("RLIMIT_FSIZE", 32 << 20, 1),
            r"MemoryError cannot get \d+ bytes of shared memory.*\n2\n",
        ),
        (("RLIMIT_AS", 450 << 20, 1), r"MemoryError .* \d+ bytes.*\n2\n"),
        (("RLIMIT_AS", 64 << 20, 400), r"OSError cannot start the thread.* 1202 threads.*\n"),
    ],
)
def test_a_lack_of_memory_or_threads_says_what_is_needed(tmp_path, arguments, text):
    done = run_script(tmp_path, PRELUDE + SHORTAGE, *map(str, arguments))
    assert re.fullmatch(text, done.stdout), done.stdout


@pytest.mark.parametrize("collate_fn", [None, list])
def test_a_sample_past_the_limit_is_refused_before_it_is_copied(collate_fn):
    dataset = failing_at(1, lambda: torch.zeros(1).expand(2**40))
    iterator = iter(DataLoader(dataset, num_workers=1, collate_fn=collate_fn))
    next(iterator)
    with pytest.raises(ValueError, match=r"(?s)(sample 1|keys \[1\]).*the limit is 32 GiB"):
        next(iterator)
    assert flatten(iterator) == list(range(2, 12))


def test_a_sample_whose_branches_are_shared_stays_small():
    tree = functools.reduce(lambda branch, _: [branch, branch], range(31), 7)
    (delivered,) = DataLoader(Computed(1, lambda _: tree), None, num_workers=1, collate_fn=tuple)
    assert delivered[0] is delivered[1]


def progressive():
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "JPEG", progressive=True)
    return file.getvalue()


def with_scans(count):
    jpeg = progressive()
    last = jpeg[jpeg.rindex(b"\xff\xda") : -2]
    return jpeg[:-2] + last * (count - jpeg.count(b"\xff\xda")) + jpeg[-2:]


def claiming(side):
    jpeg = progressive()
    at = jpeg.index(b"\xff\xc2") + 5
    return jpeg[:at] + struct.pack(">HH", side, side) + jpeg[at + 4 :]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (with_scans(256), None),
        (with_scans(257), "has 257 scans, and the limit is 256"),
        (claiming(60_000), "3600000000 pixels. exceeds limit"),
    ],
    ids=["256 scans", "257 scans", "pixels"],
)
def test_an_image_past_a_limit_is_refused(tmp_path, content, text):
    (tmp_path / "class").mkdir()
    (tmp_path / "class/bomb.jpg").write_bytes(content)
    loader = DataLoader(
        ImageFolder(tmp_path, transforms.ToTensor()), num_workers=1, on_error="skip"
    )
    assert len(list(loader)) == (text is None)
    assert all(
        re.search(rf"(?s)bomb\.jpg.*{text}", str(failure.error)) for failure in loader.errors
    )


def test_the_default_budget_is_shared_by_the_loaders_that_are_within_an_epoch(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "64")  # so that the budget is below its cap
    options = {"num_workers": 1, "persistent_workers": True, "work_ahead": False}
    loaders = [DataLoader(range(64), 8, **options) for _ in range(14)]
    alone = loaders[0].plan().memory_budget
    iterators = [iter(loader) for loader in loaders]
    for loader in loaders:
        assert loader.plan().memory_budget == pytest.approx(alone / 7, rel=0.3)
    for batches in iterators[1:]:
        list(batches)
    assert loaders[0].plan().memory_budget == pytest.approx(alone, rel=0.3)

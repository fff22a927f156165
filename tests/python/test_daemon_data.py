"""What a job gets from `headrace serve`, beside what the served loader itself gives."""

import collections
import itertools
import os
import random
import re

import numpy as np
import pytest
import samples
import torch
from daemons import SCRIPTS
from support import Computed, Keys, Noisy, assert_same, crash, failing_at, flatten, throw
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as tv

import datasets as hugging_face
import headrace
from headrace._daemon.worker_loops import plain

TCP = "tcp://127.0.0.1:0"


def serve_both_ways(daemons, loaders):
    return daemons.serve(lambda: loaders, "--listen", TCP, "--workers", 1).urls(2)


def test_the_command_finds_its_module_in_the_current_folder(daemons):
    (daemons.folder / "sweep.py").write_text(
        "import argparse, torch\n"
        "argparse.ArgumentParser().parse_args()\n"
        "def make(): return torch.utils.data.DataLoader(range(10), 4)"
    )
    daemon = daemons.run([SCRIPTS / "headrace", "serve", "sweep:make", "--listen", daemons.ipc])
    job = daemons.connect()  # long before the daemon listens
    assert (len(job), job.batch_size) == (3, 4)
    assert [flatten(job), flatten(job)] == [list(range(10))] * 2
    assert job.last_keys == [8, 9]
    assert daemon.stop() == 0
    assert not (daemons.folder / "socket").exists()


def test_every_kind_of_sample_arrives_as_under_torch(daemons):
    names = sorted(samples.STACKABLE.keys() - {"surrogate", "eight axes", "nine axes", "deeper"})
    small = [name for name in names if name not in ("large", "deepest")]
    makers = {
        "together": lambda key: {name: samples.STACKABLE[name](key) for name in small},
        "stackable": lambda key: (torch.full((9000,), key), "text", np.full(5000, key), key / 2),
        **{name: samples.STACKABLE[name] for name in ("large", "deepest")},
    }
    loaders = {name: data.DataLoader(Computed(7, make), 3) for name, make in makers.items()}
    for url, name in itertools.product(serve_both_ways(daemons, loaders), loaders):
        assert_same(list(daemons.connect(url, dataset=name)), plain(list(loaders[name])))


def test_subclasses_arrive_as_their_base_types():
    given = collections.UserDict(a=samples.Pair(tv_tensors.Mask(torch.ones(1, 1)), [2]))
    assert_same(plain(given), {"a": (torch.ones(1, 1), [2])})
    words = np.array(["cat", "dog"])
    assert_same(plain([words[0], words, re.ASCII, True]), ["cat", ["cat", "dog"], 256, True])


class Fetched(Keys):
    def __getitems__(self, keys):
        return torch.tensor(keys) * 2


def test_samplers_and_collations_of_every_kind(daemons):
    def pad(rows):
        return torch.nn.utils.rnn.pad_sequence([row.content for row in rows], True), len(rows)

    table = hugging_face.Dataset.from_dict({"number": range(9)})
    loaders = {
        "collate_fn": data.DataLoader(
            Computed(9, lambda k: samples.Box(torch.ones(k))), 4, collate_fn=pad
        ),
        "batch_sampler": data.DataLoader(range(9), batch_sampler=[[8], [1, 2, 3], [1, 0]]),
        "unbatched": data.DataLoader(Computed(3, np.arange), None),
        "getitems": data.DataLoader(Fetched(9), 4, collate_fn=lambda batch: batch),
        "hugging face": data.DataLoader(table, 4, collate_fn=list),
        "names": data.DataLoader({"a": 1, (2, 3): 2}, 2, sampler=[(2, 3), "a", "a"]),
        "tensors": data.DataLoader(data.TensorDataset(torch.arange(9.0)), 4, drop_last=True),
        "empty": data.DataLoader([], 4),
        "short": data.DataLoader(range(3), 4, drop_last=True),
    }
    urls = serve_both_ways(daemons, loaders)
    for url, name in itertools.product(urls, loaders):
        job = daemons.connect(url, dataset=name)
        assert len(job) == len(loaders[name])
        assert_same([list(job), list(job)], [list(loaders[name])] * 2)
    assert [len(batch) for batch in daemons.connect(dataset="hugging face", batch_size=5)] == [5, 4]
    with pytest.raises(ValueError, match="cannot choose batch_size"):
        daemons.connect(dataset="getitems", batch_size=5)
    with pytest.raises(ValueError, match="no dataset other, only collate_fn, batch_sampler"):
        daemons.connect(dataset="other")


class ByEpoch:
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter([self.epoch, random.randrange(1000), 1000 // (3 - self.epoch)])


def test_a_sampler_draws_each_epoch_anew(daemons):
    keys, seeded = range(2000), torch.Generator().manual_seed(1)
    loaders = {
        "subset": data.DataLoader(keys, 8, sampler=data.SubsetRandomSampler(range(5, 45))),
        "generator": data.DataLoader(range(40), 8, True, generator=seeded),
        "weighted": data.DataLoader(keys, 8, sampler=data.WeightedRandomSampler([0, 1, 3], 400)),
        "own": data.DataLoader(keys, 3, sampler=ByEpoch()),
    }
    daemons.serve(lambda: loaders)
    for name, expected in (("subset", range(5, 45)), ("generator", range(40))):
        job = daemons.connect(dataset=name)
        first, second = flatten(job), flatten(job)
        assert first != second
        assert sorted(first) == sorted(second) == list(expected)
    counts = collections.Counter(flatten(daemons.connect(dataset="weighted")))
    assert counts[1] + counts[2] == 400
    assert 60 < counts[1] < 140
    job = daemons.connect(dataset="own")
    epochs = [flatten(job) for _ in range(3)]
    assert [epoch[0] for epoch in epochs] == [0, 1, 2]
    assert len({epoch[1] for epoch in epochs}) == 3
    with pytest.raises(ValueError, match=r"sampler has failed in epoch 4.*ZeroDivision"):
        flatten(job)


@pytest.mark.parametrize("channels_last", [False, True])
def test_native_images_are_torchvisions(daemons, root, channels_last):
    recipe = tv.Compose([tv.Resize((120, 110)), tv.ToTensor(), tv.Normalize([0.5] * 3, [0.2] * 3)])
    folder = datasets.ImageFolder(root, recipe)
    loader = headrace.DataLoader(folder, 4, channels_last=channels_last)
    for url in serve_both_ways(daemons, loader):
        batches = list(daemons.connect(url))
        torch.testing.assert_close(batches, list(data.DataLoader(folder, 4)), atol=1e-5, rtol=0)
        assert batches[0][0].is_contiguous(memory_format=torch.channels_last) == channels_last


def test_a_bad_sample_fails_its_batch_alone_or_is_left_out(daemons):
    bad = failing_at(5, lambda: throw(KeyError("no \udc80 such row")))
    loaders = {
        **{way: headrace.DataLoader(bad, 4, on_error=way) for way in ("raise", "skip", "replace")},
        "too many": headrace.DataLoader(bad, 4, on_error="skip", max_errors=0),
        "crash": data.DataLoader(failing_at(5, crash), 4),
        "local": data.DataLoader(failing_at(5, lambda: lambda: 0), 4),
        "object": data.DataLoader(
            range(12), 4, collate_fn=lambda k: samples.Box(k) if 5 in k else k
        ),
    }
    daemon = daemons.serve(lambda: loaders, "--workers", 1)
    for name, text in {
        "raise": "KeyError in DataLoader worker process 0 while loading sample 5",
        "too many": "max_errors=0",
        "crash": "SIGSEGV while loading sample 5",
        "local": "sample 5.*(pickle|local object)",
        "object": "holds a Box, which could only be sent as a pickle",
    }.items():
        batches = iter(daemons.connect(dataset=name))
        assert flatten([next(batches)]) == [0, 1, 2, 3]
        with pytest.raises(RuntimeError, match=text):
            next(batches)
        assert flatten(batches) == [8, 9, 10, 11]
    assert flatten(daemons.connect(dataset="skip")) == [*range(5), *range(6, 12)]
    replaced = flatten(daemons.connect(dataset="replace"))
    assert replaced.pop(5) != 5
    assert replaced == [*range(5), *range(6, 12)]
    assert "such row" in daemon.log.read_text()


@pytest.mark.parametrize(
    ("make", "code", "text"),
    [
        (lambda: [1, 2], 2, "it is a list, and no DataLoader"),
        (dict, 2, "there is no dataset"),
        (lambda: data.DataLoader(Noisy(4)), 2, "IterableDataset"),
        (lambda: data.DataLoader([1], sampler=data.DistributedSampler([1], 2, 0)), 2, "one rank's"),
        (lambda: headrace.DataLoader([1], record="log"), 2, "record= is for one trainer"),
        (lambda: os.stat("missing"), 1, r"FileNotFoundError.*test_daemon_data.py, line"),
    ],
)
def test_what_cannot_be_served_is_refused_in_a_line(daemons, make, code, text):
    daemon = daemons.serve(make)
    assert daemon.wait() == code
    (line,) = daemon.log.read_text().splitlines()
    assert re.search(text, line)

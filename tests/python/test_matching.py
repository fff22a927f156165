"""Which loaders count as the same as a served one."""

import argparse
import collections
import functools
import importlib.util
import json
import logging
import sys
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Computed, import_monai
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as tv

from headrace import DataLoader
from headrace._plan import descriptions
from headrace._plan.digest import Digests
from headrace._plan.settings import Settings

PROGRAM = """
import argparse, dataclasses, enum, functools, logging, os, pathlib, re, threading
import numpy as np, torch
from torchvision import transforms as tv
from torchvision.transforms import v2
import helper

log = logging.getLogger(__name__)
args = argparse.Namespace(size=8, rate=0.1)
SCALE = 2

class Split(enum.Enum):
    TRAIN, VAL = 1, 2

@dataclasses.dataclass
class Config:
    noise: float = 0.5

@functools.lru_cache
def table(key):
    return key * 3

class Rows(torch.utils.data.Dataset):
    offset = 0

    def __init__(self):
        self.split, self.config, self.args = Split.TRAIN, Config(), args
        self.paths = [(f"/photos/{n}.jpg", n % 7) for n in range(300)]
        self.numbers, self.weights = np.arange(300), torch.ones(300)
        self.root, self.pattern = pathlib.Path("/photos"), re.compile("a+")
        self.tags, self.lock = {"cat", "dog", "bird"}, threading.Lock()
        self.rng = np.random.default_rng(0)
        self.transform = tv.Compose([tv.RandomCrop(4), v2.ColorJitter(0.4), lambda x: x + 1])

    def __len__(self):
        return 300

    def __getitem__(self, key):
        import late
        log.debug("a sample")
        shift = os.environ.get("MATCHING_SHIFT")
        return helper.double(key) * SCALE + self.args.size + table(key) + late.ONE + self.offset

dataset = Rows()
"""
FILES = {"helper": "def double(key): return 2 * key\ndef other(): return 0", "late": "ONE = 1"}


def description(dataset, *arguments, **options):
    return descriptions.description_of(Settings.of(DataLoader(dataset, *arguments, **options)))


@pytest.fixture
def program(tmp_path, monkeypatch):
    """The description of the program above, with one text replaced, under that module name."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(name, old="", new=""):
        for module, text in {**FILES, name: PROGRAM}.items():
            (tmp_path / f"{module}.py").write_text(text.replace(old, new) if old else text)
        importlib.invalidate_caches()
        try:
            return description(importlib.import_module(name).dataset)
        finally:
            for module in (*FILES, name):
                sys.modules.pop(module, None)

    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("rate=0.1", "rate=0.2"),
        ("class Rows", "\n\n# A comment.\nclass Rows"),
        ("def other(): return 0", "def other(): return 1"),
    ],
)
def test_what_has_no_part_in_a_sample_makes_no_difference(program, old, new):
    same = program("served").compare(program("script", old, new))
    assert same.value, same.why


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("size=8", "size=9", "the argument size"),
        ("SCALE = 2", "SCALE = 3", "the class of dataset"),
        ("= Split.TRAIN", "= Split.VAL", "dataset.split"),
        ("Config()", "Config(0.6)", "dataset.config"),
        ("key * 3", "key * 4", "the class of dataset"),
        ("offset = 0", "offset = 1", "the class of dataset"),
        ("n % 7)", "n % 7 + (n == 150))", "dataset.paths"),
        ("np.arange(300)", "np.arange(300)[::-1]", "dataset.numbers"),
        ("torch.ones(300)", "torch.ones(300).half()", "dataset.weights"),
        ('Path("/photos")', 'Path("/others")', "dataset.root"),
        ('"a+"', '"a*"', "dataset.pattern"),
        ('"bird"', '"fish"', "dataset.tags"),
        ("default_rng(0)", "default_rng(1)", "dataset.rng"),
        ("RandomCrop(4)", "CenterCrop(4)", "dataset.transform"),
        ("ColorJitter(0.4)", "ColorJitter(0.5)", "dataset.transform"),
        ("x + 1", "x + 2", "dataset.transform"),
        ("2 * key", "5 * key", "helper.double"),
        ("ONE = 1", "ONE = 2", "late.ONE"),
    ],
)
def test_whatever_may_change_a_sample_does(program, old, new, named):
    same = program("served").compare(program("script", old, new))
    assert not same.value
    assert named in same.why


def test_a_variable_of_the_environment_counts_if_the_code_names_it(program, monkeypatch):
    served = program("served")
    monkeypatch.setenv("MATCHING_OTHER", "1")
    assert served.compare(program("script")).value
    monkeypatch.setenv("MATCHING_SHIFT", "1")
    assert "the environment" in served.compare(program("script")).why


def test_all_arguments_count_where_they_are_looked_up_by_a_computed_name():
    def with_rate(rate):
        arguments = argparse.Namespace(rate=rate)
        return description(Computed(3, lambda key: getattr(arguments, key)))

    assert "the argument rate" in with_rate(1).compare(with_rate(2)).why


def test_the_working_directory_counts_only_with_relative_paths(root, monkeypatch):
    def from_both(folder):
        found = []
        for here in "ab":
            (root / here / "photos/cats").mkdir(parents=True, exist_ok=True)
            monkeypatch.chdir(root / here)
            found.append(description(datasets.ImageFolder(folder, tv.ToTensor(), allow_empty=True)))
        return found[0].compare(found[1])

    assert "the working directory" in from_both("photos").why
    assert from_both(root).value


def test_halves_of_one_mapped_file_and_of_one_dataset_differ(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(20))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    for first, second in ((rows[:10], rows[10:]), data.random_split(range(20), [10, 10])):
        assert description(first).compare(description(first)).value
        assert not description(first).compare(description(second)).value


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"shuffle": True}, "the sampler"),
        ({"sampler": [2, 1, 0]}, "the sampler"),
        ({"collate_fn": functools.partial(sorted, reverse=True)}, "collate_fn"),
        ({"worker_init_fn": abs}, "worker_init_fn"),
        ({"on_error": "skip"}, "on_error"),
        ({"channels_last": True}, "channels_last"),
        ({"batch_sampler": [[0, 1], [2]]}, "may depend on the training"),
    ],
)
def test_the_loaders_arguments_count(options, named):
    assert named in description(range(3)).compare(description(range(3), **options)).why


def test_what_cannot_be_compared_matches_nothing():
    for held in (torch.ones(2).share_memory_(), threading.local(), (n for n in range(3))):
        found = description(Computed(3, held))
        assert "dataset.make cannot be compared" in found.compare(found).why
        assert found.alias(True) == ""


def test_other_libraries_datasets_match_themselves(root):
    import albumentations
    import pandas

    import datasets as hugging_face
    import headrace

    monai = import_monai()

    def all_of_them(size):
        table = hugging_face.Dataset.from_dict({"x": [1, 2, 3]})
        return [
            table.with_transform(lambda rows: {"x": [size] * len(rows["x"])}),
            Computed(3, albumentations.Compose([albumentations.RandomCrop(size, size)])),
            Computed(3, monai.transforms.Compose([monai.transforms.RandSpatialCrop(size)])),
            Computed(3, pandas.DataFrame({"path": ["a", "b"], "size": size})),
            headrace.datasets.Folder(
                root, headrace.ops.ImagePipeline(tv.Resize(size), cache=1 << 22)
            ),
            data.ConcatDataset([data.TensorDataset(torch.ones(size))] * 2),
        ]

    for one, same, other in zip(
        *(map(description, all_of_them(n)) for n in (4, 4, 5)), strict=True
    ):
        assert one.compare(same).value, one.compare(same).why
        assert not one.compare(other).value


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.binary(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(max_size=2), inner, max_size=2)
        | st.lists(inner, min_size=1, max_size=2).map(lambda few: few * 70)
    ),
    max_leaves=6,
)


@settings(max_examples=200)
@given(VALUES, VALUES)
def test_plain_data_has_the_same_digest_only_if_it_is_the_same(first, second):
    digests = Digests()
    for name, value in (("first", first), ("copy", eval(repr(first))), ("second", second)):
        digests.add(name, value)
    assert digests.parts["first"] == digests.parts["copy"]
    assert (digests.parts["first"] == digests.parts["second"]) == (repr(first) == repr(second))


Pair = collections.namedtuple("Pair", "key double")


def test_a_job_keeps_the_outer_type_of_its_batches_or_stays_local(daemons, caplog):
    def loaders(**options):
        return {
            "outer": DataLoader(Computed(4, lambda key: Pair(key, 2 * key)), 2, **options),
            "inner": DataLoader(Computed(4, lambda key: [Pair(key, 2 * key)]), 2, **options),
        }

    daemons.serve(loaders).urls()
    with caplog.at_level(logging.WARNING):
        outer, inner = loaders(connect=daemons.ipc).values()
        assert [batch.double.tolist() for batch in outer] == [[0, 2], [4, 6]]
        assert [batch[0].double.tolist() for batch in inner] == [[0, 2], [4, 6]]
    assert "a job of outer" in str(outer.plan())
    assert "stays local: its batches hold a Pair" in caplog.text


def test_a_daemon_without_descriptions_or_with_later_ones_matches_nothing():
    own = description(range(3))
    for served in (
        {},
        {"description": ""},
        {"description": json.dumps({"length": 3, "version": 2})},
    ):
        found = descriptions.Description.read({"length": 3, **served})
        assert (found.length, own.compare(found).value) == (3, False)

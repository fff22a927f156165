"""on_error, max_errors and loader.errors."""

import itertools
import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import Computed, Keys, Noisy, crash, flatten
from torch.utils import data
from torchvision import transforms
from torchvision.datasets import ImageFolder

from headrace import DataLoader

pytestmark = pytest.mark.usefixtures("start_method")

WAYS = {
    "samples": {"num_workers": 3, "order": "samples"},
    "strict": {"num_workers": 2},
    "collated": {"num_workers": 2, "collate_fn": list},
    "torch": {"num_workers": 2, "order": "torch"},
    "inline": {},
}


class Cursed(Keys):
    def __init__(self, count, bad, act=None):
        self.count, self.bad, self.act = count, bad, act

    def __getitem__(self, key):
        if key in self.bad:
            if self.act:
                self.act()
            raise LookupError(f"cursed {key}")
        return key


class CursedInBatches(Cursed):
    def __getitems__(self, keys):
        return [self[key] for key in keys]


@settings(max_examples=35)
@given(
    way=st.sampled_from(list(WAYS)),
    kind=st.sampled_from([Cursed, CursedInBatches]),
    on_error=st.sampled_from(["skip", "replace"]),
    batch_size=st.sampled_from([1, 4]),
    bad=st.sets(st.integers(0, 29), max_size=12),
)
def test_failed_samples_are_listed_and_all_others_delivered(way, kind, on_error, batch_size, bad):
    loader = DataLoader(kind(30, bad), batch_size, on_error=on_error, **WAYS[way])
    batches = []
    for batch in loader:
        batches.append(flatten([batch]))
        assert batches[-1] == loader.last_keys
    assert sorted(failure.key for failure in loader.errors) == sorted(bad)
    for failure in loader.errors:
        assert type(failure.error) is LookupError
        assert f"cursed {failure.key}" in str(failure.error)
    good = sorted(set(range(30)) - bad)
    if on_error == "replace":
        assert sorted(map(len, batches)) == sorted(map(len, loader.batch_sampler))
        good += [failure.replacement for failure in loader.errors]
    assert sorted(itertools.chain(*batches)) == sorted(good)
    assert all(batches)


@pytest.mark.parametrize("kind", [Cursed, CursedInBatches])
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_crash_is_subject_to_on_error(kind, on_error):
    loader = DataLoader(kind(12, {5}, crash), 4, num_workers=2, on_error=on_error)
    keys = flatten(loader)
    (failure,) = loader.errors
    assert "SIGSEGV while loading sample 5" in str(failure.error)
    assert keys == [*range(5), *[failure.replacement][: on_error == "replace"], *range(6, 12)]


def test_a_tensor_dataset_skips_a_key_that_it_lacks():
    dataset = data.TensorDataset(torch.arange(4))
    loader = DataLoader(dataset, 3, sampler=[0, 9, 3], num_workers=1, on_error="skip")
    assert [rows.tolist() for (rows,) in loader] == [[0, 3]]


@pytest.mark.parametrize("way", ["strict", "torch", "inline"])
def test_past_max_errors_it_raises_and_each_epoch_counts_anew(way):
    loader = DataLoader(Cursed(12, {1, 4, 9}), 2, on_error="skip", max_errors=2, **WAYS[way])
    for _ in range(2):
        delivered = []
        with pytest.raises(LookupError, match=r"(?s)max_errors=2.*sample 9"):
            delivered.extend(loader)
        assert flatten(delivered) == [0, 2, 3, 5, 6, 7]
        assert [failure.key for failure in loader.errors] == [1, 4]


@pytest.mark.parametrize("way", ["strict", "inline"])
def test_a_sample_that_nothing_can_replace_raises(way):
    with pytest.raises(LookupError, match="no other sample could replace"):
        list(DataLoader(Cursed(4, range(4)), 2, on_error="replace", **WAYS[way]))


@pytest.mark.parametrize(
    "drawing",
    [
        {"sampler": data.SubsetRandomSampler(range(20)), "batch_size": 2},
        {"batch_sampler": [list(range(start, start + 5)) for start in range(0, 20, 5)]},
    ],
)
def test_a_replacement_is_repeatable_and_one_of_the_samplers_keys(drawing):
    def replacements(workers):
        torch.manual_seed(0)
        dataset = Cursed(1000, {1, 2, 8, 15})
        loader = DataLoader(dataset, num_workers=workers, on_error="replace", **drawing)
        assert max(flatten(loader)) < 20
        return {failure.key: failure.replacement for failure in loader.errors}

    assert replacements(1) == replacements(3)


def test_keys_of_any_kind_are_replaced():
    dataset = Computed(4, lambda key: int(key))
    loader = DataLoader(dataset, 2, sampler=["1", "x"], num_workers=1, on_error="replace")
    assert (flatten(loader), loader.last_keys, loader.errors[0].key) == ([1, 1], ["1", "1"], "x")


def test_skipping_survives_a_resume_and_a_replay(tmp_path):
    def make(**options):
        torch.manual_seed(0)
        dataset = Cursed(20, {2, 3, 5, 15})
        return DataLoader(dataset, 2, num_workers=2, order="samples", on_error="skip", **options)

    recorded = flatten(make(record=tmp_path / "log"))
    assert flatten(make(replay=tmp_path / "log")) == recorded
    loader, resumed = make(), make()
    early = flatten(itertools.islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    assert sorted(early + flatten(resumed)) == sorted(recorded)


@pytest.mark.parametrize("native", [True, False])
def test_bad_files_are_named(tmp_path, native):
    paths = [tmp_path / "class" / os.fsdecode(b"%d \xff.jpg" % index) for index in range(10)]
    paths[0].parent.mkdir()
    for path in paths:
        Image.effect_noise((64, 64), 50).save(path)
    dataset = ImageFolder(tmp_path, transforms.ToTensor())
    paths[1].write_bytes(b"")
    paths[3].write_bytes(paths[3].read_bytes()[:900])
    paths[4].write_text("<html>")
    paths[6].unlink()
    paths[7].unlink()
    paths[7].mkdir()
    for on_error, sizes in (("skip", [2, 3]), ("replace", [5, 5])):
        loader = DataLoader(dataset, 5, num_workers=2, native=native, on_error=on_error)
        assert [images.shape for images, _ in loader] == [(size, 3, 64, 64) for size in sizes]
        assert [failure.path for failure in loader.errors] == [
            str(paths[i]) for i in (1, 3, 4, 6, 7)
        ]


@pytest.mark.parametrize(
    ("dataset", "options", "text"),
    [
        (Keys(2), {"on_error": "ignore"}, "on_error should be one of"),
        (Keys(2), {"max_errors": -1}, "max_errors should be"),
        (Noisy(2), {"on_error": "skip"}, "an IterableDataset has none"),
    ],
)
def test_wrong_options_are_refused(dataset, options, text):
    with pytest.raises(ValueError, match=text):
        DataLoader(dataset, **options)


@pytest.mark.parametrize("way", WAYS)
def test_failures_and_their_limit_carry_over_a_resume(way, tmp_path):
    def make():
        options = {**WAYS[way], "on_error": "skip", "max_errors": 2, "max_delay": 0}
        return DataLoader(Cursed(16, {1, 6, 13}), 4, **options)

    first, second = make(), make()
    list(itertools.islice(first, 2))
    torch.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    with pytest.raises(LookupError, match="more than max_errors=2"):
        list(second)
    assert [(one.key, type(one.error)) for one in second.errors] == [
        (1, LookupError),
        (6, LookupError),
    ]
    assert "cursed 6" in str(second.errors[1].error)


@pytest.mark.forked_only
def test_skipping_warns_once_where_there_are_other_ranks(recwarn):
    sampler = data.DistributedSampler(range(8), 2, 0)
    loader = DataLoader(range(8), 2, sampler=sampler, on_error="skip")
    with pytest.warns(UserWarning, match="the job may hang"):
        iter(loader)
    list(loader), list(DataLoader(range(8), on_error="skip"))
    list(DataLoader(range(8), sampler=sampler, on_error="replace"))
    assert not recwarn

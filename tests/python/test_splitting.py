"""Hugging Face's indexed datasets move by sample only where that changes no result."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same
from torch.utils import data

import datasets
from headrace import DataLoader
from headrace._plan.descriptions import is_made_whole
from headrace._plan.settings import Settings


def photos():
    images = [Image.new("L", (8, 8 + (key == 6)), key) for key in range(12)]
    columns = {"image": images, "text": ["ab"] * 6 + ["abcd"] + ["ab"] * 5}
    return datasets.Dataset.from_dict(columns)


def pixels(image):
    return torch.tensor(np.array(image))


def each_alone(batch):
    return {"pixels": [pixels(image)[:4] for image in batch["image"]]}


def augments(batch):
    return {"pixels": [one + random.random() for one in each_alone(batch)["pixels"]]}


def pads_images(batch):
    return {"pixels": torch.nn.utils.rnn.pad_sequence([*map(pixels, batch["image"])], True)}


def pads_texts(batch):
    return {"text": [text.ljust(max(map(len, batch["text"]))) for text in batch["text"]]}


def centres(batch):
    rows = torch.stack(each_alone(batch)["pixels"]).float()
    return {"pixels": rows - rows.mean()}


def draws_for_the_batch(batch):
    random.random()
    return each_alone(batch)


def plain(rows):
    return [{k: v if torch.is_tensor(v) else np.array(v) for k, v in row.items()} for row in rows]


@pytest.mark.parametrize(
    ("make", "splits"),
    [
        (photos, True),
        (lambda: data.Subset(photos().with_format("numpy"), range(1, 11)), True),
        (lambda: photos().with_transform(each_alone), True),
        (lambda: photos().with_transform(pads_images), False),
        (lambda: photos().with_transform(pads_texts), False),
        (lambda: photos().with_transform(centres), False),
        (lambda: photos().with_transform(draws_for_the_batch), False),
        (lambda: photos().select_columns("text").with_transform(pads_texts), False),
        (lambda: photos().add_column("n", [None, *range(11)]).with_format("numpy"), False),
    ],
)
def test_the_batches_are_torchs_and_the_daemon_agrees(make, splits):
    loader = DataLoader(make(), 4, num_workers=2, collate_fn=plain)
    assert_same(list(loader), list(data.DataLoader(make(), 4, collate_fn=plain)))
    assert ("whole batches" not in str(loader.plan())) == splits
    assert bool(loader.stats().slowest) == splits
    assert is_made_whole(Settings.of(loader)) != splits


def test_small_rows_are_read_by_batch():
    loader = DataLoader(photos().select_columns("text"), 4, num_workers=1)
    assert "small rows" in str(loader.plan())
    assert not is_made_whole(Settings.of(loader))


@pytest.mark.parametrize("was_whole", [False, True])
def test_an_epoch_goes_on_with_the_seeds_that_it_began_with(was_whole, tmp_path):
    def make(**options):
        return DataLoader(photos().with_transform(augments), 4, num_workers=1, **options)

    first = make(record=tmp_path / "log" if was_whole else None)
    batches = iter(first)
    next(batches)
    assert ("whole batches" in str(first.plan())) == was_whole
    second = make()
    second.load_state_dict(first.state_dict())
    assert_same(list(second), list(batches))

"""Datasets that only look samples up are not seeded. Any other one must be."""

import random

import numpy as np
import pytest
import torch
from torch.utils import data

from headrace import DataLoader
from headrace._plan.lookups import only_looks_up

TABLE = np.arange(24.0).reshape(12, 2)


class Noise:
    def __float__(self):
        return random.random()


def dataset_of(expression, **attributes):
    method = eval(f"lambda self, key: {expression}")
    dataset = type("Rows", (data.Dataset,), {"__getitem__": method, "__len__": lambda _: 12})()
    vars(dataset).update({"rows": TABLE, "transform": None, **attributes})
    return dataset


@pytest.mark.parametrize(
    "expression",
    [
        "(self.rows[key], key)",
        "torch.from_numpy(self.rows[key]).float()",
        "{'row': np.array(TABLE[key], dtype=np.float32), 'size': len(self.rows)}",
        "self.transform(self.rows[key]) if self.transform else self.rows[key]",
    ],
)
def test_a_plain_look_up_is_recognised_and_gives_torchs_batches(expression):
    dataset = data.Subset(dataset_of(expression), range(11))
    assert only_looks_up(dataset)
    batches = (list(kind(dataset, 4, num_workers=1)) for kind in (DataLoader, data.DataLoader))
    torch.testing.assert_close(*batches)


@pytest.mark.parametrize(
    ("expression", "attributes"),
    [
        ("random.random()", {}),
        ("np.random.rand()", {"random": 1, "rand": 2}),
        ("torch.rand(())", {"rand": [0]}),
        ("torch.zeros(()).normal_()", {"normal_": 0}),
        ("torch.initial_seed() % 2**31", {}),
        ("__import__('random').random()", {}),
        ("self.transform(key)", {"transform": lambda _: random.random()}),
        ("self.data()", {"data": random.random}),
        ("float(self.rows[key])", {"rows": [Noise()] * 12}),
        ("float(self.rows[key])", {"rows": np.array([Noise()] * 12)}),
        ("float(Noise())", {}),
        ("[random.random() for _ in range(1)][0]", {}),
    ],
)
def test_any_way_to_a_random_number_keeps_the_seeds(expression, attributes):
    dataset = dataset_of(expression, **attributes)
    assert not only_looks_up(dataset)
    runs = []
    for workers in (1, 2):
        torch.manual_seed(0)
        runs.append(torch.cat(list(DataLoader(dataset, 3, num_workers=workers, order="strict"))))
    assert torch.equal(*runs)
    assert len(runs[0].unique()) == 12


def test_a_transform_that_a_worker_is_given_counts():
    def add_noise(_):
        data.get_worker_info().dataset.transform = lambda row: row + np.random.rand()

    dataset = dataset_of("self.transform(self.rows[key]) if self.transform else self.rows[key]")
    runs = []
    for workers in (1, 2):
        torch.manual_seed(0)
        loader = DataLoader(dataset, 3, num_workers=workers, worker_init_fn=add_noise)
        runs.append(torch.cat(list(loader)))
    assert torch.equal(*runs)


def test_a_list_is_only_looked_up():
    assert only_looks_up(data.Subset([Noise()], [0]))

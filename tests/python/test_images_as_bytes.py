"""Floats that C has made leave a worker as bytes, and arrive as they were."""

from pathlib import Path

import numpy as np
import pytest
import torch
from daemons import free_port
from deferring import jpeg, opened
from PIL import Image
from support import Computed, assert_same
from torch.utils import data
from torch.utils._pytree import tree_map
from torchvision import transforms
from torchvision.transforms import functional

from headrace import DataLoader, _core


@pytest.mark.parametrize("collate_fn", [None, lambda samples: data.default_collate(samples)])
@pytest.mark.parametrize("network", [False, True])
def test_a_daemons_labelled_images_arrive_as_they_were_made(daemons, network, collate_fn):
    """They cross as bytes, except for the one that is no longer what C has made."""

    def make(key):
        return floats_of(key)[3 if key == 1 else 0], key

    loader = data.DataLoader(Computed(4, make), 2, collate_fn=collate_fn)
    url = f"tcp://127.0.0.1:{free_port()}" if network else None
    daemons.serve(lambda: loader, "--workers", 1, listen=url)
    assert_same(list(daemons.connect(url)), list(loader))


def floats_of(key):
    """Two views with their own means, a clip, and tensors that are nearly what C has made."""
    image = opened(jpeg()).convert("RGB").rotate(key)
    first, second = (
        transforms.Compose([transforms.ToTensor(), transforms.Normalize([mean], [0.3])])(image)
        for mean in (0.2, 0.4 + key % 2 / 10)
    )
    nudged = second.clone()
    nudged.numpy().view("i4")[key % 3, -1 - key, -1] += key % 3
    odd = second.clone()
    odd[0, 40, key] = [torch.nan, torch.inf, -0.0, 1e30][key % 4]
    views = second.flip(2), second[:, 1:], second.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    return second, first, torch.stack([second, nudged]), nudged, odd, *views


@pytest.mark.parametrize(
    "options", [{}, {"order": "torch"}, {"collate_fn": list}, {"channels_last": True}]
)
def test_floats_that_travel_as_bytes_arrive_with_every_bit(options):
    def bits(batch):
        return tree_map(lambda tensor: tensor.contiguous().view(torch.int32), batch)

    dataset, collate = Computed(12, floats_of), options.get("collate_fn")
    ours = DataLoader(dataset, 3, num_workers=1, **options)
    assert_same(bits(list(ours)), bits(list(data.DataLoader(dataset, 3, collate_fn=collate))))


@pytest.mark.parametrize("stacked", [False, True])
def test_floats_that_c_has_made_take_a_quarter_of_the_room(stacked):
    def sizes(_):
        levels = np.arange(3 * 64 * 64).astype("B").reshape(64, 64, 3)
        tensor = functional.to_tensor(Image.fromarray(levels))
        tensor = torch.stack([tensor] * 2) if stacked else tensor
        return [len(_core.encode(one, True, False)) / one.nbytes for one in (tensor, tensor + 1)]

    [shares] = DataLoader(Computed(1, sizes), None, num_workers=1)
    assert shares == pytest.approx([0.25, 1], abs=0.01)


SAMPLE_FORMS = [
    lambda parts, key: parts,
    lambda parts, key: {"name": str(key), "image": parts[0], "more": [parts[1], key]},
    lambda parts, key: [parts[0], b"bytes", parts[0][:, : 5 + key]],
    lambda parts, key: (parts[0], Path("a path")),
    lambda parts, key: (parts[0], range(key, key + 2)),
    lambda parts, key: (parts[0], key) if key % 3 else [parts[0], key],
    lambda parts, key: (parts[0] if key % 3 else parts[0].double(), str(key)),
]


@pytest.mark.parametrize("form", SAMPLE_FORMS)
def test_a_bound_worker_stacks_images_as_torch_does(form):
    def outcome(kind, **options):
        dataset = Computed(8, lambda key: form(floats_of(key * (key < 6)), key))
        try:
            batches = list(kind(dataset, 2, num_workers=1, **options))
        except (RuntimeError, TypeError) as error:
            return type(error).__name__
        tensors = filter(torch.is_tensor, torch.utils._pytree.tree_leaves(batches))
        described = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda one: one.numpy().tobytes(), batches
        )
        return described, [(one.shape, one.stride(), one.dtype) for one in tensors]

    assert outcome(DataLoader, order="torch") == outcome(data.DataLoader)

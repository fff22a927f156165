"""For tests of deferred images. The hooks are only ever installed in workers, so a function runs in
one of Headrace's and in one of torch's."""

import io
import warnings

import torch
from images import noise
from PIL import Image
from support import Computed, assert_same
from torch.utils import data

from headrace import DataLoader


def same(sample):
    return sample


def under_both(count, make, **options):
    """Headrace's loader, once it has given what torch's gives."""
    options = {"num_workers": 1, "collate_fn": same, **options}
    ours = DataLoader(Computed(count, make), None, order="torch", **options)
    results = []
    for loader in (ours, data.DataLoader(Computed(count, make), None, **options)):
        torch.manual_seed(0)
        results.append(list(loader))
    for key, pair in enumerate(zip(*results, strict=True)):
        try:
            assert_same(*pair)
        except AssertionError as error:
            raise AssertionError(f"sample {key}: {error}") from None
    return ours


def jpeg(width=97, height=83, mode="RGB", **options):
    noise(width, height, 1).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


def attempt(action, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = action(*arguments)
        except Exception as error:
            result = f"{type(error).__name__}: {str(error).partition(' at 0x')[0]}"
    return result, [str(one.message) for one in caught if one.category is not ResourceWarning]

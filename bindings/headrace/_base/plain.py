"""What may go to another program, which unpickles nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from headrace._base.transport import SCALAR_TYPES
from headrace._compat.tensors import as_plain_tensor


def plain(value: Any) -> Any:
    """With each part as its base type."""
    if isinstance(value, torch.Tensor):
        return as_plain_tensor(value)
    if isinstance(value, Mapping):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "SU" else np.asarray(value)
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or type(value) in (bool, *SCALAR_TYPES):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(
        f"the batch holds a {type(value).__name__}, which could only be sent as a pickle"
    )

"""Samples of every kind, each as a function of its key."""

import collections
import dataclasses

import numpy as np
import torch
from hypothesis import strategies as st
from torchvision import tv_tensors

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object


def labelled(key):
    tensor = torch.arange(3) + key
    tensor.length = key
    return tensor


def read_only(key):
    array = np.arange(4) + key
    array.flags.writeable = False
    return array


def nested(key, depth):
    return [nested(key, depth - 1)] if depth else str(key)


TABLE = torch.arange(64 * 6.0).reshape(64, 6)
STACKABLE = {
    "int": lambda key: key - 2**40,
    "float": lambda key: key / 3,
    "nan": lambda key: float("nan"),
    "bool": lambda key: key % 2 == 0,
    "int, then float": lambda key: key if key % 2 else key / 2,
    "text": lambda key: f"\N{SNOWMAN}\0{key}",
    "surrogate": lambda key: f"\udc80{key}",
    "bytes": bytes,
    "row": lambda key: TABLE[key],
    "column": lambda key: TABLE[:, key % 6],
    "expanded": lambda key: TABLE[key].expand(3, 6),
    "permuted": lambda key: (TABLE + key).reshape(8, 8, 6).permute(2, 0, 1),
    "scalar tensor": torch.tensor,
    "empty": lambda key: torch.zeros(0, 3),
    "eight axes": lambda key: torch.full((1,) * 7 + (2,), key),
    "nine axes": lambda key: torch.full((1,) * 8 + (2,), key),
    "mask": lambda key: torch.arange(5) > key,
    "bfloat16": lambda key: TABLE[key].bfloat16(),
    "large": lambda key: torch.full((300_000 * 5,), float(key)),
    "ndarray": lambda key: np.full((2, 3), key, np.uint16),
    "fortran": lambda key: np.asfortranarray(np.arange(6.0).reshape(2, 3) + key),
    "0-d ndarray": np.array,
    "float32": np.float32,
    "float64": np.float64,
    "numpy bool": np.bool_,
    "named tuple": lambda key: Pair(key, TABLE[key]),
    "ordered dict": lambda key: collections.OrderedDict(b=key, a="x"),
    "keys in turn": lambda key: {"a": 1, "b": key} if key % 2 else {"b": key, "a": 2},
    "no fields": lambda key: ((), [], {}),
    "deepest": lambda key: nested(key, 31),
    "deeper": lambda key: nested(key, 40),
    "subclass": lambda key: tv_tensors.Image(TABLE[key : key + 2]),
}
OTHERS = {
    "conjugate": lambda key: torch.tensor([1j * key]).conj(),
    "negated": lambda key: torch.tensor([1j * key]).conj().imag,
    "none": lambda key: None,
    "huge": lambda key: 2**70 + key,
    "ragged": lambda key: torch.arange(key),
    "attribute": labelled,
    "gradient": lambda key: torch.ones(2, requires_grad=True),
    "sparse": lambda key: torch.eye(3).to_sparse(),
    "reversed": lambda key: np.arange(5)[::-1],
    "big-endian": lambda key: np.arange(3, dtype=">i4"),
    "field": lambda key: np.ones(3, "u1,f4")["f1"],
    "dates": lambda key: np.array([key], "datetime64[s]"),
    "strings": lambda key: np.array(["a", "bc"]),
    "read-only": read_only,
    "box": lambda key: Box([TABLE[key], np.arange(key), TABLE.T]),
    "odd keys": lambda key: {(1, 2): key, None: 2.5},
}


def build(shape, key):
    if isinstance(shape, str):
        return STACKABLE[shape](key)
    if isinstance(shape, dict):
        return {name: build(part, key) for name, part in shape.items()}
    return type(shape)(build(part, key) for part in shape)


structures = st.recursive(
    st.sampled_from(["int", "float", "bool", "text", "bytes", "row", "ndarray", "float32"]),
    lambda part: (
        st.lists(part, max_size=3)
        | st.tuples(part, part)
        | st.dictionaries(st.text(max_size=2) | st.integers(), part, max_size=3)
    ),
    max_leaves=8,
)

"""The random generators that a dataset owns."""

import random
from typing import Any

import numpy as np
import torch

from headrace._plan.walk import within_reach

_MOST_GENERATORS = 4096
_KINDS = (random.Random, np.random.RandomState, np.random.BitGenerator, torch.Generator)


def generators_among(values: list[Any]) -> list[Any]:
    """Each source of numbers once. NumPy's Generator is only a view of its bit generator."""
    shared = [random.random.__self__, np.random.rand.__self__, torch.default_generator]  # type: ignore[attr-defined]
    found = {}
    for value in values:
        source = value.bit_generator if issubclass(type(value), np.random.Generator) else value
        if issubclass(type(source), _KINDS) and not isinstance(source, random.SystemRandom):
            found[id(source)] = source
    for source in (*shared, np.random.get_bit_generator()):  # type: ignore[attr-defined]
        found.pop(id(source), None)
    return list(found.values())[:_MOST_GENERATORS]


def owned_generators(*roots: object) -> list[Any]:
    """In the same order in every copy of the roots."""
    return list(filter(can_be_seeded, generators_among(within_reach(*roots))))


def can_be_seeded(generator: Any) -> bool:
    if isinstance(generator, torch.Generator):
        return generator.device.type == "cpu"
    if isinstance(generator, np.random.RandomState):
        return bool(generator.get_state(legacy=False)["bit_generator"] == "MT19937")
    if isinstance(generator, random.Random):
        return type(generator).random is random.Random.random
    return type(generator).__module__.startswith("numpy.")

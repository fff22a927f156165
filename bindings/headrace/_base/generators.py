"""Saving and restoring the global generators, in forms that a weights-only load accepts."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

Snapshot = dict[str, Any]

_WORDS = 624  # of a Mersenne Twister, which stands at their end once it is seeded


def seed_globals(seed: int) -> None:
    random.seed(seed)
    # NumPy and torch run the same generator on 32 bits of seed, so each gets its own half.
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)


def save_globals() -> tuple[Any, ...]:
    """The three global generators, in a form that is quick to take and to pickle."""
    return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()


def are_same(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    (python, numpy, torchs), (other_python, other_numpy, other_torchs) = first, second
    return bool(
        numpy[2:] == other_numpy[2:]
        and torchs.tobytes() == other_torchs.tobytes()
        and numpy[1].tobytes() == other_numpy[1].tobytes()
        and python == other_python
    )


def load_globals(saved: tuple[Any, ...]) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])
    torch.set_rng_state(torch.from_numpy(saved[2]))


def _pack(words: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(words, np.uint32).view(np.int32))


def _unpack(words: torch.Tensor) -> Any:
    return words.cpu().numpy().view(np.uint32)


def export_globals(saved: tuple[Any, ...]) -> Snapshot:
    (version, words, gauss), (name, keys, *rest), torch_state = saved
    return {
        "python": [version, _pack(words), gauss],
        "numpy": [name, _pack(keys), *rest],
        "torch": torch.from_numpy(torch_state),
    }


def import_globals(exported: Snapshot) -> None:
    """Generators that the snapshot leaves out stay as they are."""
    if "python" in exported:
        version, words, gauss = exported["python"]
        random.setstate((version, tuple(_unpack(words).tolist()), gauss))
        name, keys, *rest = exported["numpy"]
        np.random.set_state((name, _unpack(keys), *rest))
    torch.set_rng_state(exported["torch"].cpu())


def import_unless_seeded(exported: Snapshot, earlier: tuple[Any, ...]) -> None:
    """A generator that has been seeded since `earlier` stays as it is."""
    python, numpy, torchs = save_globals()
    seed = torch.initial_seed()
    is_unused = np.array_equal(torchs, torch.Generator().manual_seed(seed).get_state().numpy())
    seed_then = torch.Generator().set_state(torch.from_numpy(earlier[2])).initial_seed()
    import_globals(exported)
    if python != earlier[0] and python[1][-1] == _WORDS:
        random.setstate(python)
    if not np.array_equal(numpy[1], earlier[1][1]) and numpy[2] == _WORDS:
        np.random.set_state(numpy)
    if seed != seed_then or (is_unused and not np.array_equal(torchs, earlier[2])):
        torch.set_rng_state(torch.from_numpy(torchs))


@contextlib.contextmanager
def globals_preserved() -> Iterator[None]:
    saved = save_globals()
    try:
        yield
    finally:
        load_globals(saved)

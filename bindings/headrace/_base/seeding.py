"""Seeding every generator for each sample, so that the order of work changes nothing.

A generator that the user has seeded, or that the dataset owns, has a salt: a digest of its state in
worker 0, after worker_init_fn. Its seeds come from that salt, and not from the base seed.
"""

import contextlib
import hashlib
import json
import multiprocessing.connection
import random
import socket
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from headrace._compat.processes import when_cuda_starts

FIRST_VERSION, VERSION = 1, 2  # of the seeds; the first had no salts
# The first salts are those of random, NumPy and torch; 0 where the generator was left alone.
GLOBAL, TORCH = range(3), 2

_LARGEST_MESSAGE = 1 << 16
_SPREAD = 0x9E3779B97F4A7C15F39CC0605CEDC835  # odd, and near 2**128 over the golden ratio
_INT64 = 2**63 - 1


def _digest(state: object) -> int:
    text = json.dumps(state, default=lambda numbers: numbers.tolist())
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state() if isinstance(generator, torch.Generator) else generator.state


def global_digests() -> list[int]:
    states = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    return list(map(_digest, states))


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        random.Random.seed(generator, seed)
    elif isinstance(generator, np.random.RandomState):
        generator.seed(seed >> 32)
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed & _INT64)
    elif type(generator) is np.random.PCG64:  # the usual kind, twenty times as fast as below
        numbers: Any = {"state": seed * _SPREAD % 2**128, "inc": seed << 1 | 1}
        generator.state = {
            "bit_generator": "PCG64",
            "state": numbers,
            "has_uint32": 0,
            "uinteger": 0,
        }
    else:
        generator.state = type(generator)(seed).state


class Salts:
    """The first list that is offered stays in a socket, where any process may look at it."""

    def __init__(self, known: Sequence[int] | None = None) -> None:
        self._known = known
        self._ends: tuple[socket.socket, ...] = ()
        if known is None:
            self._ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self.__setstate__({})

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        for end in self._ends:
            end.settimeout(None)  # whatever socket.setdefaulttimeout says

    def peek(self) -> list[int] | None:
        if self._known is None:
            with contextlib.suppress(OSError):  # there is none yet, or never was
                flags = socket.MSG_PEEK | socket.MSG_DONTWAIT
                self._known = array("q", self._ends[0].recv(_LARGEST_MESSAGE, flags)) or None
        return None if self._known is None else list(self._known)

    def agree(self, own: list[int] | None) -> list[int]:
        """Worker 0 gives its own. The others wait for it, until the loader is gone."""
        if own is not None and self.peek() is None:
            self._ends[1].send(array("q", own).tobytes())
        while (found := self.peek()) is None:
            multiprocessing.connection.wait(self._ends[:1])
        return found

    def close(self) -> None:
        self.peek()
        for end in self._ends:
            end.close()


class Seeder:
    def __init__(self, version: int, salts: Sequence[int], owned: Sequence[Any]) -> None:
        self._mask = -1 if version == FIRST_VERSION else _INT64
        self._salts = [*salts, 0, 0, 0][: len(GLOBAL)]
        rest = salts[len(GLOBAL) :]
        if len(rest) != len(owned):  # this worker's dataset is not like worker 0's
            rest = owned_digests(owned)
        self._owned = list(zip(owned, rest, strict=True))
        self._torchs_seed = torch.initial_seed()
        when_cuda_starts(self._seed_gpus)

    def _seed_gpus(self) -> None:
        for generator in torch.cuda.default_generators:
            generator.manual_seed(self._torchs_seed)

    def seed(self, usual: int, fixed: int) -> None:
        python, numpy, torchs = self._salts
        random.seed(fixed ^ python if python else usual)
        # NumPy and torch run the same generator on 32 bits of seed, so each gets its own half.
        np.random.seed((fixed ^ numpy if numpy else usual) >> 32)
        self._torchs_seed = (fixed ^ torchs if torchs else usual) & self._mask
        torch.default_generator.manual_seed(self._torchs_seed)
        if torch.cuda.is_initialized():  # as it may be in a spawned worker
            self._seed_gpus()
        for generator, salt in self._owned:
            _seed(generator, fixed ^ salt)


def owned_digests(owned: Sequence[Any]) -> list[int]:
    """Generators in the same state stay in step, as those of an image and its mask must."""
    return [_digest(_state_of(generator)) for generator in owned]

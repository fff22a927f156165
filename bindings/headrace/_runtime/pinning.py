"""pin_memory=True: batches are collated straight into memory of torch's pinned allocator.

Only that allocator knows when a user's asynchronous copy has ended. The runtime's threads cannot
call it, so the trainer allocates a block ahead for each large tensor that it has just received.
"""

from __future__ import annotations

import os
import weakref
from typing import Any

import torch

from headrace import _core
from headrace._compat.loader import pin_memory

_BATCHES_IN_POOL = 8  # at most; the pool grows only while batches find none

_Blocks = dict[int, torch.Tensor]

# Of loaders whose threads were still at work when they ended.
_left_over: list[tuple[_core.BlockPool, _Blocks]] = []


def _allocate(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


def _withdraw(pool: _core.BlockPool, blocks: _Blocks, keep: int) -> None:
    while address := pool.withdraw(keep):
        del blocks[address]


def _retire(pool: _core.BlockPool, blocks: _Blocks, process: int) -> None:
    _left_over.append((pool, blocks))
    for pair in list(_left_over) if process == os.getpid() else ():
        _withdraw(*pair, 0)
        if not pair[1] and pair in _left_over:
            _left_over.remove(pair)


class Pinner:
    def __init__(self) -> None:
        self.pool = _core.BlockPool()
        self._blocks: _Blocks = {}
        self._claimed: _Blocks = {}  # by the latest batch, whose delivery may be tried again
        self._most_in_a_batch = 0
        weakref.finalize(self, _retire, self.pool, self._blocks, os.getpid()).atexit = False

    def _adopt(self, value: Any, found: list[torch.Tensor]) -> Any:
        """The runtime uses the pool only for tensors within these three kinds of container."""
        if type(value) in (list, tuple):
            return type(value)(self._adopt(part, found) for part in value)
        if type(value) is dict:
            return {key: self._adopt(part, found) for key, part in value.items()}
        if type(value) is not torch.Tensor or value.layout is not torch.strided or value.is_nested:
            return value
        if value.nbytes >= _core.SMALLEST_SUPPLIED:
            found.append(value)
        block = self._blocks.get(value.data_ptr(), self._claimed.get(value.data_ptr()))
        if block is None:
            return value
        # The user's tensor must have the allocator's own storage, or it would not be guarded.
        return value.new_empty(0).set_(block.untyped_storage(), 0, value.shape, value.stride())

    def deliver(self, batch: Any, unfinished: bytes | None = None) -> Any:
        """It leaves the given batch as it is, and may be called on it again if it fails."""
        large: list[torch.Tensor] = []
        pinned = pin_memory(self._adopt(batch, large))
        addresses = {tensor.data_ptr() for tensor in large}
        self._claimed = {at: block for at, block in self._claimed.items() if at in addresses}
        self._most_in_a_batch = max(self._most_in_a_batch, len(large))
        for tensor in large:
            # torch's allocator rounds up like this anyway, and then batches of any size fit.
            block = _allocate(1 << (tensor.nbytes - 1).bit_length())
            self._blocks[block.data_ptr()] = block
            self.pool.add(block.data_ptr(), block.nbytes)
        _withdraw(self.pool, self._blocks, _BATCHES_IN_POOL * self._most_in_a_batch)
        for address in addresses:
            self.pool.claim(address)
            if address in self._blocks:
                self._claimed[address] = self._blocks.pop(address)
        return pinned

"""device="cuda": the trainer's end of the ring in loader/device/ring.h."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from headrace import _core
from headrace._base import machine
from headrace._compat.tensors import as_plain_tensor, has_context

_PINNING: dict[int, str] = {
    _core.Pinning.REGISTERED: "pinned buffers",
    _core.Pinning.ALLOCATED: "CUDA's own pinned buffers, since this machine refuses to pin others",
    _core.Pinning.NONE: "pageable buffers, because this machine refuses to pin, or to pin more",
}
_UNFINISHED = np.dtype(_core.UNFINISHED_LAYOUT)

_has_followed_rank = False


def choose(wanted: torch.device) -> torch.device:
    """The very GPU. Plain "cuda" is the current one, unless a rank has never chosen one. That is
    judged only once, since it may later get a context on the first GPU for any reason."""
    global _has_followed_rank
    if not torch.cuda.is_available():
        has_support = torch.version.cuda or torch.version.hip
        cause = "torch finds no GPU or no driver" if has_support else "this torch has no CUDA"
        raise RuntimeError(f"device='{wanted}' needs a GPU, but {cause}; see `headrace doctor`")
    index: int | None = wanted.index
    count, rank = torch.cuda.device_count(), os.environ.get("LOCAL_RANK", "")
    if index is None:
        index = torch.cuda.current_device()
        may_follow = not index and rank.isdecimal() and 0 < int(rank) < count
        if may_follow and (_has_followed_rank or not has_context(0)):
            index, _has_followed_rank = int(rank), True
    if index >= count:
        raise RuntimeError(f"device='{wanted}', but torch sees only {count} GPU(s)")
    torch.cuda.init()
    return torch.device("cuda", index)


def torchs_runtime() -> str | None:
    """A library through which the CUDA runtime is found that torch uses, whichever others are
    loaded. None if torch has it built in."""
    path = os.path.join(os.path.dirname(torch.__file__), "lib", "libc10_cuda.so")
    with contextlib.suppress(OSError):
        return path if hasattr(ctypes.CDLL(path), "cudaMemcpyAsync") else None
    return None


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.permute(
        sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    ).is_contiguous()


def _is_only_bytes(tensor: torch.Tensor) -> bool:
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.requires_grad)
        and not (tensor.is_conj() or tensor.is_neg())
    )


def _map(move: Callable[[Any], Any], value: Any) -> Any:
    """Applies `move` to each tensor, and to each other object that has a method `to`."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind(_map(move, part) for part in value)
    if callable(getattr(kind, "to", None)):
        return move(value)
    if isinstance(value, Mapping):
        items = {key: _map(move, part) for key, part in value.items()}
        if not isinstance(value, MutableMapping):
            return items
        value = copy.copy(value)
        for key, part in items.items():
            value[key] = part
    elif isinstance(value, tuple) and hasattr(kind, "_make"):
        value = kind._make(_map(move, part) for part in value)
    elif isinstance(value, list):
        value = copy.copy(value)
        value[:] = [_map(move, part) for part in value]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for name in (field.name for field in dataclasses.fields(value)):
            if hasattr(value, name):
                object.__setattr__(value, name, _map(move, getattr(value, name)))
    return value


class _ThroughRing(TorchFunctionMode):
    """While an object moves itself, the tensors that it sends to the GPU take the outlet's way."""

    def __init__(self, outlet: DeviceOutlet) -> None:
        self._outlet = outlet

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = {name: value for name, value in (kwargs or {}).items() if name != "non_blocking"}
        given = [*args, *named.values()]
        if len(given) == 2 and named.keys() <= {"device"} and func is torch.Tensor.to:
            tensor, target = given
            if isinstance(target, torch.device) and target == self._outlet.device:
                return self._outlet.send(tensor)
        return func(*args, **(kwargs or {}))


class DeviceOutlet:
    """It lasts as long as its loader, since pinning memory is slow. ROCm has no ring."""

    def __init__(self, device: torch.device, library: str | None = None) -> None:
        self.device, self.ring = device, None
        self.node: int | None = None
        self.time_sliced = False
        self._constant = functools.cache(functools.partial(_per_channel, device))
        if torch.version.hip:
            return
        with self.current():
            self.ring = _core.Ring(library or torchs_runtime(), device.index or 0)
        bus_id = self.ring.describe().bus_id
        self.node = machine.numa_node_of(bus_id)
        self.ring.place(-1 if self.node is None else self.node)
        gpu = machine.this_machine().gpu_at(bus_id)
        self.time_sliced = gpu is not None and gpu.is_time_sliced

    def current(self) -> Any:
        """For every use of the ring. Unlike C, torch can go back to the thread's own GPU without
        making a context there."""
        return torch.cuda.device(self.device.index if self.device.type == "cuda" else -1)

    def has_failed(self) -> bool:
        return self.ring is not None and self.ring.describe().failed

    def host_bytes(self) -> int:
        return self.ring.describe().host_bytes if self.ring else 0

    def measure(self, size: int) -> float:
        """The bytes a second of the ring's copies."""
        if self.ring is None:
            raise RuntimeError("under ROCm, torch makes the copies")
        with self.current():
            return self.ring.measure(size)

    def __str__(self) -> str:
        if self.ring is None:
            return f"{self.device}, copied by torch at next(), since this is ROCm"
        state, when = self.ring.describe(), "ahead"
        if state.lacks_twins or state.is_capped:
            cause = "want of GPU memory" if state.lacks_twins else "the ring's limit on GPU memory"
            when = f"in part on the trainer's stream, for {cause},"
        place = f"; the kernel refuses to put them on NUMA node {self.node}" * state.is_misplaced
        return f"{self.device}, copied {when} from {_PINNING[state.pinning]}{place}"

    def _stream(self) -> int:
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        if not (self.ring and _is_only_bytes(tensor)) or tensor.nbytes < _core.SMALLEST_SUPPLIED:
            # CUDA has read pageable memory on return, and torch guards its own pinned memory.
            return torch.Tensor.to(tensor, self.device, non_blocking=True)
        is_plain = type(tensor) is torch.Tensor
        source = tensor if is_plain else as_plain_tensor(tensor)
        source = source if _is_dense(source) else source.contiguous()
        result = torch.empty_strided(
            source.shape, source.stride(), dtype=source.dtype, device=self.device
        )
        self.ring.receive(source.data_ptr(), source.nbytes, result.data_ptr(), self._stream())
        if not is_plain:
            result = result.as_subclass(type(tensor))
            vars(result).update(vars(tensor))
        return result

    def _move(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            return self.send(value)
        with _ThroughRing(self):
            moved = value.to(self.device)
        return value if moved is None else moved

    def _finish(self, images: torch.Tensor, samples: Any) -> torch.Tensor:
        """What workers/ops/output.c does, in the same order of operations."""
        channels, height, width = images.shape[1:]

        def constant(values: Any) -> torch.Tensor:
            return self._constant(tuple(values[:channels].tolist()))

        # By a tensor, because CUDA would multiply by a number's reciprocal.
        result = torch.div(images, constant(np.full(3, 255.0)))
        result.sub_(constant(samples["mean"][0])).div_(constant(samples["deviation"][0]))
        for index in np.flatnonzero(samples["erased_width"]).tolist():
            sample = _core.Unfinished._make(samples[index].item())
            rows = slice(sample.erased_top, sample.erased_top + sample.erased_height)
            columns = slice(sample.erased_left, sample.erased_left + sample.erased_width)
            result[index, :, rows, columns] = constant(samples["value"][index])
        padded = (samples["height"] != height) | (samples["width"] != width)
        for index in np.flatnonzero(padded).tolist():
            result[index, :, samples["height"][index] :].zero_()
            result[index, :, :, samples["width"][index] :].zero_()
        return result.half() if samples["output"][0] == _core.Output.HALVES else result

    def deliver(self, batch: Any, unfinished: bytes | None = None) -> Any:
        """The batch on the GPU, ready on the current stream. It leaves the given one as it is."""
        try:
            with self.current():
                moved = _map(self._move, batch)
        finally:
            if self.ring is not None:
                self.ring.end_batch()
        if not unfinished:
            return moved
        samples = np.frombuffer(unfinished, _UNFINISHED)
        images, *rest = moved
        if isinstance(images, list):
            images = [
                self._finish(one[None], samples[n : n + 1])[0] for n, one in enumerate(images)
            ]
        else:
            images = self._finish(images, samples)
        return type(moved)([images, *rest])


def _per_channel(device: torch.device, values: tuple[float, ...]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)


def open_outlet(wanted: torch.device, earlier: DeviceOutlet | None = None) -> DeviceOutlet:
    device = choose(wanted)
    is_good = earlier is not None and earlier.device == device and not earlier.has_failed()
    return earlier if earlier is not None and is_good else DeviceOutlet(device)

"""How long a GPU has waited for its loader. A host that runs ahead may wait while the GPU does not.

An event is queued as each wait begins, and one as it ends. A GPU that still has work reaches both
at once, so the time between them is what it has lost."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from headrace._compat.tensors import CONTEXTS, has_context

_MOST_QUEUED = 1024  # pairs; a host cannot get that many steps ahead

is_in_use: Callable[[], bool] = torch.cuda.is_initialized


def _stream(device: torch.device | None) -> Any:
    """None where an event would make a context, or could spoil a graph's capture."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_in_use() and is_main) or CONTEXTS.problem:
        return None
    if device is None and not has_context(torch.cuda.current_device()):
        return None
    with torch.cuda.device(device):
        return None if torch.cuda.is_current_stream_capturing() else torch.cuda.current_stream()


def _mark(stream: Any) -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record(stream)
    return event


class GpuClock:
    def __init__(self) -> None:
        self._queued: collections.deque[tuple[Any, Any]] = collections.deque(maxlen=_MOST_QUEUED)
        self._seconds: float | None = None
        self._device: torch.device | None = None

    def _collect(self) -> None:
        while self._queued and self._queued[0][1].query():
            start, end = self._queued.popleft()
            self._seconds = (self._seconds or 0) + start.elapsed_time(end) / 1000

    @contextlib.contextmanager
    def waiting(self, device: torch.device | None) -> Iterator[None]:
        """`device` is the loader's; None for the trainer's current one, if it has any."""
        stream = _stream(device)
        if stream is None:
            yield
            return
        start, self._device, self._seconds = _mark(stream), device, self._seconds or 0
        try:
            yield
        finally:
            self._queued.append((start, _mark(stream)))
            self._collect()

    def seconds(self) -> float | None:
        """Of the waits that the GPU has passed. None if no GPU was in use."""
        with contextlib.suppress(RuntimeError):  # the GPU has failed
            if self._queued and _stream(self._device) is not None:
                self._collect()
        return self._seconds

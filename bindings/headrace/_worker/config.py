"""What a worker process is given, and how it tells the trainer of itself."""

import contextlib
import errno
import pickle
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace._base.seeding import Salts
from headrace._ops.jpeg_index import JpegIndex
from headrace._plan.decisions import Grain

# A report is one datagram, so that processes can share the socket without a lock.
LARGEST_REPORT = 65536
SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@dataclass(frozen=True)
class TorchsOrder:
    """What more a worker must know where batches are bound to it."""

    shard: tuple[int, int]  # of a data pipe: the rank, and how many there are
    drop_last: bool
    persistent: bool
    runs_ahead: bool  # further than torch's would
    policy: Any  # an ErrorPolicy, or None for on_error="raise"


@dataclass(frozen=True)
class WorkerConfig:
    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    loop: Any  # WorkerLoop, or a subclass
    workers: int
    remote: int  # workers besides those
    base_seed: int
    batched: bool  # False with batch_size=None
    grain: Grain
    stacked: bool  # C collates the samples
    tolerant: bool  # on_error is not "raise"
    native_prefix: bool  # of an image transform, before the rest in Python
    cpus: tuple[int, ...]  # near the GPU
    profiled: bool
    seeds_version: int
    salts: Salts
    may_own_generators: bool
    defers_images: bool
    jpeg_index: JpegIndex | None = None
    torchs: "TorchsOrder | None" = None
    trusted_since: float = 0  # what was cached on disk before this must be checked
    keys_are_batches: bool = False


@dataclass(frozen=True)
class WorkerSockets:
    """One worker's ties to the trainer."""

    serial: int
    channel: socket.socket
    reports: socket.socket
    stacks: socket.socket
    dies_with_parent: bool
    parent: int | None = None  # its pid, where that is known


def report(reports: socket.socket, field: str, serial: int, detail: object) -> None:
    """Tells the trainer, if it is still there."""
    with contextlib.suppress(OSError):
        reports.send(pickle.dumps((field, serial, detail)), socket.MSG_NOSIGNAL)

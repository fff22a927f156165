"""Large batches over TCP, beside a plain socket that sends one such batch again and again."""

import socket
import statistics
import time
from typing import Any

import torch

import headrace

from .processes import Daemon, forked, serving

ROUNDS = 7
_SAMPLE_BYTES, _BATCH_SIZE, _BATCHES = 1 << 20, 16, 64


def served() -> Any:
    row = torch.ones(_SAMPLE_BYTES, dtype=torch.uint8)
    dataset: Any = [row] * (_BATCH_SIZE * _BATCHES)
    return headrace.DataLoader(dataset, _BATCH_SIZE, num_workers=1, memory_budget=2 << 30)


def _plain_socket() -> float:
    batch = memoryview(bytearray(b"x") * (_SAMPLE_BYTES * _BATCH_SIZE))
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send() -> None:
            with server.accept()[0] as connection:
                for _ in range(1 + _BATCHES):
                    connection.sendall(batch)

        with forked([send], []), socket.create_connection(server.getsockname()) as connection:
            connection.recv_into(batch, 0, socket.MSG_WAITALL)
            started = time.perf_counter()
            size = sum(connection.recv_into(batch, 0, socket.MSG_WAITALL) for _ in range(_BATCHES))
            return size / (time.perf_counter() - started)


def _job(daemon: Daemon, ready: bool) -> float:
    with headrace.connect(daemon.tcp) as job:
        if ready:  # the daemon keeps what another job has had, until this one has had it too
            with headrace.connect(daemon.ipc) as leader:
                for _ in leader:
                    pass
        started = time.perf_counter()
        size: int = sum(batch.nbytes for batch in job)
        return size / (time.perf_counter() - started)


def run() -> dict[str, Any]:
    with serving(served) as daemon:
        turns = [(_plain_socket(), _job(daemon, True), _job(daemon, False)) for _ in range(ROUNDS)]
    medians = map(statistics.median, zip(*turns, strict=True))
    return {
        "bytes_per_second": dict(zip(("socket", "ready", "made meanwhile"), medians, strict=True)),
        "ready_times_socket": statistics.median(ready / plain for plain, ready, _ in turns),
    }

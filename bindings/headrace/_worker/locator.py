"""The process that turns the runtime's orders for keys into the helper's orders for URLs.

It has a worker's copy of the dataset, since `locate` is the user's code. The helper replies to the
runtime directly. If either process ends, so does the other.
"""

import os
import socket
import struct
import threading
from typing import Any

from headrace import _core
from headrace._base.transport import restore_key
from headrace._plan.locating import requests_of
from headrace._remote.helper import Helper, Order
from headrace._remote.requests import Request
from headrace._worker.config import WorkerConfig

SLOT = -1

_ORDER = struct.Struct("".join(_core.FETCH_ORDER_LAYOUT["formats"]))
_MOST_REQUESTS = 256  # for one key


def _locate(config: WorkerConfig, order: _core.FetchOrder, name: bytes) -> list[Request | None]:
    """It is only a hint. What goes wrong here goes wrong again in a worker, which tells of it."""
    try:
        key: Any = restore_key(order.key, name)
        keys = key if config.keys_are_batches else [key]
        requests = [
            request
            for one in keys
            for request in requests_of(config.dataset, one, config.trusted_since)
        ]
    except Exception:
        return []
    return requests[:_MOST_REQUESTS] if any(requests) else []


def _end_with(helper: Helper) -> None:
    helper.process.wait()
    os._exit(0)


def serve(config: WorkerConfig, channel: socket.socket) -> None:
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    if not descriptors:
        return
    line = socket.socket(fileno=descriptors[0])
    line.setblocking(True)
    line.set_inheritable(False)
    helper = Helper(line)
    threading.Thread(target=_end_with, args=(helper,), daemon=True).start()
    received = b""
    try:
        while more := line.recv(1 << 16):
            received, at = received + more, 0
            orders: list[Order] = []
            while len(received) - at >= _ORDER.size:
                order = _core.FetchOrder._make(_ORDER.unpack_from(received, at))
                if (end := at + _ORDER.size + order.name_size) > len(received):
                    break
                name, at = received[at + _ORDER.size : end], end
                requests = None if order.cancels else _locate(config, order, name)
                orders.append(Order(order.slot, requests, order.tries, order.allowance))
            received = received[at:]
            helper.send(orders)
    except ConnectionError:  # the runtime or the helper has ended
        pass
    finally:
        helper.process.kill()
        helper.process.wait()

"""Starting the helper process of transfers.py, and giving it orders."""

import math
import os
import pickle
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from headrace._remote.requests import Request

LENGTH = struct.Struct("Q")


class Order(NamedTuple):
    slot: int
    requests: Sequence[Request | None] | None  # None cancels what that slot fetches
    tries: int = 0  # that have failed
    allowance: float = math.inf  # in bytes, for each request


# The package's own __init__ would import torch.
_PROGRAM = """
import sys, types
descriptor, package, sys.path[:] = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
sys.modules["headrace"] = types.ModuleType("headrace")
sys.modules["headrace"].__path__ = [package]
from headrace._remote.transfers import serve
serve(descriptor)
"""


class Helper:
    def __init__(self, replies: socket.socket) -> None:
        package = os.path.dirname(os.path.dirname(__file__))
        arguments = str(replies.fileno()), package, *map(os.fspath, sys.path)
        # In a session of its own, since Ctrl-C is for the trainer to answer.
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _PROGRAM, *arguments],
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=[replies.fileno()],
            start_new_session=True,
        )

    def send(self, orders: list[Order]) -> None:
        """One thread at a time. It raises OSError if the helper has ended."""
        assert self.process.stdin is not None
        content = pickle.dumps(orders)
        left = memoryview(LENGTH.pack(len(content)) + content)
        while left:
            left = left[self.process.stdin.write(left) :]

    def hang_up(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()

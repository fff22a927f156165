"""Asks a worker process where it is stuck. It answers from a signal handler, without the GIL."""

import contextlib
import faulthandler
import multiprocessing.connection
import os
import signal
import socket

# It is ignored by default, so it cannot harm a worker that has not got this far.
_SIGNAL = signal.SIGURG
_SECONDS_TO_ANSWER = 1.0
_SECONDS_OF_QUIET = 0.05
_LONGEST_ANSWER = 16384


def answer_on(end: socket.socket) -> None:
    end.setblocking(False)
    faulthandler.register(_SIGNAL, os.dup(end.fileno()), all_threads=True)


class Stacks:
    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair()
        self._ours.setblocking(False)

    def _read(self, seconds: float) -> bytes:
        text = b""
        while len(text) < _LONGEST_ANSWER and multiprocessing.connection.wait(
            [self._ours], seconds
        ):
            text += self._ours.recv(1 << 20)
            seconds = _SECONDS_OF_QUIET
        return text[:_LONGEST_ANSWER]

    def ask(self, process: int | None) -> str:
        """Lines to add to a message, if the process answers."""
        if process is not None:
            with contextlib.suppress(OSError):
                self._read(0)
                os.kill(process, _SIGNAL)
                text = self._read(_SECONDS_TO_ANSWER).decode(errors="replace").rstrip()
                return f"\n{text or '  It does not answer; it may be stopped, or in the kernel.'}"
        return ""

    def close(self) -> None:
        self._ours.close()
        self.theirs.close()

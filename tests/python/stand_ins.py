"""Builds the stand-ins for NVIDIA's libraries, and feeds a GPU that is really the CPU."""

import ctypes
import subprocess
from pathlib import Path

import torch

from headrace._runtime import device as devices

PROJECT = Path(__file__).parents[2]
INCLUDES = [f"-I{PROJECT}", f"-I{PROJECT / 'include'}"]
LIVE, FAULTS, SENT_AHEAD, FAILURES = range(4)


def build(name, folder):
    library = str(folder / f"lib{name}.so")
    # Symbolic, or a call within it would reach the real runtime that torch has loaded.
    options = ["-shared", "-fPIC", "-Wl,-Bsymbolic", *INCLUDES]
    subprocess.run(["cc", *options, PROJECT / f"tests/gpu/{name}.c", "-o", library], check=True)
    return library


class Cuda:
    def __init__(self, folder):
        self.path = build("cudart", folder)
        self._library = ctypes.CDLL(self.path)
        self._library.stand_in_read.restype = ctypes.c_long
        self.read = self._library.stand_in_read
        self._targets = []  # of queued copies

    def fail(self, prefix="", skipped=0, times=10**9):
        self._library.stand_in_fail(prefix.encode(), ctypes.c_long(skipped), ctypes.c_long(times))

    def finish(self):
        self._library.cudaStreamSynchronize(None)
        self._targets.clear()

    def install(self, monkeypatch):
        cuda = self

        class DeviceOutlet(devices.DeviceOutlet):
            def __init__(self, device):
                super().__init__(device, cuda.path)

            def _stream(self):
                return 0

            def _move(self, value):
                cuda._targets.append(super()._move(value))
                return cuda._targets[-1]

            def _finish(self, images, samples):
                cuda.finish()  # on a GPU, the stream would order the copy and the kernels
                return super()._finish(images, samples)

        monkeypatch.setattr(
            devices, "choose", lambda wanted: torch.device("cpu", wanted.index or 0)
        )
        monkeypatch.setattr(devices, "DeviceOutlet", DeviceOutlet)

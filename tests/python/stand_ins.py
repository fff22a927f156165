"""Builds the stand-ins for NVIDIA's libraries, and feeds a GPU that is really the CPU."""

import ctypes
import subprocess
from pathlib import Path

import torch

from headrace._runtime import device as devices
from headrace._runtime import gpu_clock

PROJECT = Path(__file__).parents[2]
INCLUDES = [f"-I{PROJECT}", f"-I{PROJECT / 'include'}"]
LIVE, FAULTS, SENT_AHEAD, FAILURES, ALLOCATED, CONTEXTS = range(6)


def build(name, folder):
    library = str(folder / f"lib{name}.so")
    # Symbolic, or a call within it would reach the real runtime that torch has loaded.
    options = ["-shared", "-fPIC", "-Wl,-Bsymbolic", *INCLUDES]
    subprocess.run(["cc", *options, PROJECT / f"tests/gpu/{name}.c", "-o", library], check=True)
    return library


class Event:
    """As torch's, at the moment that the current GPU's default stream has come to."""

    def __init__(self, cuda):
        self._cuda, self.time = cuda, cuda.compute(0)

    def query(self):
        return self._cuda.pass_time(0) >= self.time

    def elapsed_time(self, end):
        return 1000 * (end.time - self.time)


class Cuda:
    def __init__(self, folder):
        built = folder / "libcudart.so"
        self.path = str(built) if built.exists() else build("cudart", folder)
        self._library = library = ctypes.CDLL(self.path)
        library.stand_in_read.restype = ctypes.c_long
        for function in (library.stand_in_pass, library.stand_in_compute):
            function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double]
        self.read, self.capture = library.stand_in_read, library.stand_in_capture
        self.pass_time, self.compute = library.stand_in_pass, library.stand_in_compute
        self.forget_contexts = library.stand_in_forget_contexts
        self._targets = []  # of queued copies

    def fail(self, prefix="", skipped=0, times=10**9):
        self._library.stand_in_fail(prefix.encode(), ctypes.c_long(skipped), ctypes.c_long(times))

    def finish(self):
        """The work of the GPU that the ring has left current."""
        self._library.cudaStreamSynchronize(None)
        self._targets.clear()

    def install(self, monkeypatch, is_eager=False):
        """With `is_eager`, a batch can be read at once, as a kernel on its stream could."""
        cuda = self

        class DeviceOutlet(devices.DeviceOutlet):
            def __init__(self, device):
                super().__init__(device, cuda.path)

            def _stream(self):
                return 0

            def send(self, tensor):
                cuda._targets.append(result := super().send(tensor))
                if is_eager:
                    cuda.finish()
                return result

            def _finish(self, images, samples):
                cuda.finish()  # on a GPU, the stream would order the copy and the kernels
                return super()._finish(images, samples)

        monkeypatch.setattr(
            devices, "choose", lambda wanted: torch.device("cpu", wanted.index or 0)
        )
        monkeypatch.setattr(devices, "DeviceOutlet", DeviceOutlet)
        monkeypatch.setattr(gpu_clock, "is_in_use", lambda: True)
        monkeypatch.setattr(gpu_clock, "_stream", lambda device: 0)
        monkeypatch.setattr(gpu_clock, "_mark", lambda stream: Event(cuda))

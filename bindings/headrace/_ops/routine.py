"""What all pipelines share: running one of C's routines in the calling thread."""

import contextlib
import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from headrace import _core
from headrace._base.decision import Decision
from headrace._core import Status
from headrace._formats.place import NOWHERE, Place

COMPLETE = Decision(True)


class DeclinedError(Exception):
    """C could not make the sample."""

    def __init__(self, status: int, cause: str) -> None:
        self.status, self.cause = status, cause
        self.is_final = status == Status.LIMIT  # no other decoder should try

    def explained(self, place: Place) -> Exception:
        if self.status == Status.SYSTEM and place.path is not None:
            try:
                os.close(os.open(os.fsdecode(place.path), os.O_RDONLY | os.O_NONBLOCK))
            except OSError as error:
                return error
        kinds: dict[int, type[Exception]] = {
            Status.MEMORY: MemoryError,
            Status.SYSTEM: OSError,
            Status.LIMIT: RuntimeError,
        }
        return kinds.get(self.status, ValueError)(f"{place.name} {self.cause}")


def torchs_state() -> bytes:
    return torch.default_generator.get_state().numpy().tobytes()


def advance_torch(draws: int) -> None:
    if draws:
        torch.rand(draws, dtype=torch.float32, device="cpu")


def run(routine: _core.Routine, place: Place, detail: bytes = b"", mask: Place = NOWHERE) -> Any:
    """The sample's fields. It takes its random numbers from torch's generator, unless it fails."""
    outcome, draws = None, 0
    # The generator is read before the sample is made and advanced after it. Two threads that both
    # did so would get the same numbers, so any other thread takes a seed instead.
    if threading.current_thread() is threading.main_thread():
        with contextlib.suppress(NotImplementedError):
            outcome = routine.run(place, detail, mask, torchs_state())
            draws = outcome.draws
    if outcome is None:
        outcome = routine.run(place, detail, mask, int(torch.randint(2**32, (), device="cpu")))
    if outcome.status:
        raise DeclinedError(outcome.status, outcome.result)
    advance_torch(draws)
    return outcome.result


def run_or_raise(
    routine: _core.Routine, place: Place, detail: bytes = b"", mask: Place = NOWHERE
) -> Any:
    try:
        return run(routine, place, detail, mask)
    except DeclinedError as error:
        raise error.explained(place) from None


class Store:
    """The memory of an hr_store. It is taken from the system only as it fills, and a copy of this
    object in another process shares it for as long as the original lives."""

    def __init__(self, size: int, origin: tuple[str, int] | None = None) -> None:
        self.size = size
        self.descriptor = -1
        if not size:
            return
        with contextlib.suppress(OSError):
            if origin and os.readlink(origin[0]).startswith(f"/memfd:headrace-{origin[1]:x} "):
                self.descriptor, self._token = os.open(origin[0], os.O_RDWR), origin[1]
        if self.descriptor < 0:
            self._token = int.from_bytes(os.urandom(8), "little")
            self.descriptor = _core.create_memory_file(f"headrace-{self._token:x}")
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        os.ftruncate(self.descriptor, size)

    @property
    def file(self) -> _core.StoreFile:
        return _core.StoreFile(descriptor=self.descriptor, size=self.size)

    def __reduce__(self) -> tuple[Any, ...]:
        path = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        return Store, (self.size, (path, self._token) if self.size else None)


@dataclass(frozen=True)
class Work:
    """What C does for each sample of a dataset."""

    routine: _core.Routine
    recipe: object  # equal for routines that do the same
    names: tuple[str, ...]
    complete: Decision[bool] = COMPLETE  # no step stays in Python
    gives_pillow: bool = False
    gives_tv_image: bool = False
    pixel_level: float = 0  # one level of an image, normalised

    def __str__(self) -> str:
        rest = f", and the rest in Python: {self.complete.why}" * (not self.complete.value)
        return f"{', '.join(self.names)} in C{rest}"


class Pipeline:
    """Turns a file into a sample's first field."""

    _extensions: ClassVar[tuple[str, ...]]

    def _work(self) -> Work:
        raise NotImplementedError

    def _check_arguments(self) -> None:
        try:
            self._work()
        except (TypeError, OverflowError) as error:
            raise ValueError(f"an argument of {self} is unsuitable: {error}") from None

    def _load(self, place: Place) -> Any:
        return run_or_raise(self._work().routine, place)[0]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

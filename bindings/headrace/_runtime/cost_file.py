"""The profile: a file that keeps each key's measured cost between runs. docs/formats.md
describes it."""

import contextlib
import fcntl
import json
import math
import os
import stat
import time
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace import _core
from headrace._compat.warning import warn

_FORMAT = "headrace cost profile"
_VERSION = 1
_LONGEST_HEADER = 1 << 16
_MOST_TIME_SAVING = 0.002
_LEAST_STEPS_TIMED = 10
_SECONDS_FOR_LOCK = 10.0
_KEY, _STATE = np.dtype("<i8"), np.dtype("<u4")


@dataclass(frozen=True)
class Costs:
    dataset: str
    batch_size: int
    step: float  # the trainer's seconds for a batch
    keys: npt.NDArray[np.int64]  # of the last states; those before them are of 0, 1, 2 and so on
    states: npt.NDArray[np.uint32]  # 0 for a key that has not been seen


def seen(
    keys: npt.NDArray[np.int64], states: npt.NDArray[np.uint32]
) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint32]]:
    """From the two arrays of `Costs`, each key that has been seen, and its state."""
    every = np.concatenate([np.arange(len(states) - len(keys)), keys])
    return every[states != 0], states[states != 0]


def decode(states: npt.NDArray[np.uint32]) -> Any:
    """An array of records, with each state's "wall" and "cpu" seconds."""
    return np.frombuffer(_core.decode_costs(states.tobytes()), np.dtype(_core.COST_LAYOUT))


def _checksum(header: dict[str, Any], body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(json.dumps(header, sort_keys=True).encode()))


def encode(costs: Costs) -> bytes:
    body = costs.keys.astype(_KEY).tobytes() + costs.states.astype(_STATE).tobytes()
    header = {"format": _FORMAT, "version": _VERSION, "dataset": costs.dataset}
    header.update(
        batch_size=costs.batch_size, step=costs.step, keys=len(costs.keys), states=len(costs.states)
    )
    return json.dumps({**header, "checksum": _checksum(header, body)}).encode() + b"\n" + body


def read(path: str) -> Costs:
    """Raises a ValueError whose text goes after the file's name."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError("is not a file")
    with open(path, "rb") as file:
        try:
            header = json.loads(file.readline(_LONGEST_HEADER))
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict) or header.get("format") != _FORMAT:
            raise ValueError("is not a Headrace cost profile")
        if header.get("version") != _VERSION:
            raise ValueError(f"has version {header.get('version')!r}, which needs a newer Headrace")
        kinds = {"dataset": str, "batch_size": int, "step": float, "keys": int, "states": int}
        size = os.fstat(file.fileno()).st_size - file.tell()
        if not (
            all(type(header.get(name)) is kind for name, kind in kinds.items())
            and 0 <= header["keys"] <= header["states"]
            and 0 <= header["step"] < math.inf
            and size == header["keys"] * _KEY.itemsize + header["states"] * _STATE.itemsize
            and header.pop("checksum", None) == _checksum(header, body := file.read())
        ):
            raise ValueError("is damaged")
    keys = np.frombuffer(body, _KEY, header["keys"])
    states = np.frombuffer(body, _STATE, offset=keys.nbytes)
    return Costs(header["dataset"], header["batch_size"], header["step"], keys, states)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Where no lock can be had, another rank's update may be lost, but the file stays whole."""
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + _SECONDS_FOR_LOCK
    try:
        while time.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.005)
                continue
            except OSError:
                pass
            break
        yield
    finally:
        with contextlib.suppress(OSError):  # a child forked meanwhile would keep the lock
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _write_atomically(path: str, content: bytes) -> None:
    temporary = os.path.join(os.path.dirname(path), f".headrace-{uuid.uuid4().hex}")
    try:
        with open(temporary, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def _merge(ours: Costs, loaded: Costs | None, theirs: Costs) -> Costs:
    """Ours, except where we know nothing new and another rank or run does."""
    dense = max(len(costs.states) - len(costs.keys) for costs in (ours, theirs))
    keys = np.union1d(ours.keys, theirs.keys)

    def spread(costs: Costs | None) -> npt.NDArray[np.uint32]:
        states = np.zeros(dense + len(keys), np.uint32)
        if costs is not None:
            own_dense = len(costs.states) - len(costs.keys)
            states[: min(own_dense, dense)] = costs.states[: min(own_dense, dense)]
            known = np.isin(costs.keys, keys)
            states[dense + np.searchsorted(keys, costs.keys[known])] = costs.states[own_dense:][
                known
            ]
        return states

    mine, other = spread(ours), spread(theirs)
    return replace(
        ours, keys=keys, states=np.where((mine == spread(loaded)) & (other != 0), other, mine)
    )


class CostFile:
    """One loader's use of the file. A file that it cannot trust, it never writes to."""

    def __init__(self, path: str, dataset: str, batch_size: int, history: _core.History) -> None:
        self.given = path
        self._path = os.path.realpath(path)
        self._dataset, self._batch_size, self._history = dataset, batch_size, history
        self._usable = True
        self._saved_batches = 0
        self._next_save = 0.0
        self._known: Costs | None = None
        with self._giving_up():
            self._known = self._read()
            if self._known is not None:
                history.restore(self._known.keys.tobytes(), self._known.states.tobytes())

    @contextlib.contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            self._usable = False
            problem = f"cannot be used ({error.strerror})" if isinstance(error, OSError) else error
            message = f"the profile {self.given} {problem}; it is ignored, and left as it is"
            warn(message)

    def _read(self) -> Costs | None:
        try:
            # An empty file holds nothing to lose; mkstemp and touch make them.
            if os.path.isfile(self._path) and not os.path.getsize(self._path):
                return None
            costs = read(self._path)
        except FileNotFoundError:
            return None
        if costs.dataset != self._dataset:
            raise ValueError(
                f"is of another dataset: {costs.dataset}, not {self._dataset} (give each loader "
                "its own file, and seed any random split)"
            )
        return costs

    def save(self) -> None:
        stats = self._history.totals()
        if not self._usable or stats.batches == self._saved_batches:
            return
        self._saved_batches = stats.batches
        started = time.monotonic()
        exported = self._history.export()
        step = max(stats.elapsed_seconds - stats.wait_seconds, 0.0) / stats.batches
        ours = Costs(
            self._dataset,
            self._batch_size or round(stats.samples / stats.batches),
            step,
            np.frombuffer(exported.keys, np.int64),
            np.frombuffer(exported.states, np.uint32),
        )
        with self._giving_up():
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with _locked(os.path.dirname(self._path)):
                theirs = self._read()
                if theirs and stats.batches < _LEAST_STEPS_TIMED:
                    ours = replace(ours, batch_size=theirs.batch_size, step=theirs.step)
                _write_atomically(
                    self._path, encode(_merge(ours, self._known, theirs) if theirs else ours)
                )
            self._known = ours
        self._next_save = started + (time.monotonic() - started) / _MOST_TIME_SAVING

    def save_now_and_then(self) -> None:
        if time.monotonic() >= self._next_save:
            self.save()

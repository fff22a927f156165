"""headrace.connect."""

from __future__ import annotations

import functools
import numbers
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

from headrace import _core
from headrace._base import ranks
from headrace._base.arguments import as_bytes, parse_gpu, whole_number
from headrace._base.stalls import StallTimer
from headrace._compat import lightning
from headrace._runtime.device import DeviceOutlet, open_outlet

FORMAT = "headrace job state"
VERSION = 1

_POLL_SECONDS = 0.1  # how often a waiting trainer lets Python handle signals

_Path = str | os.PathLike[str]


def _shard(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size is None:
        world_size = ranks.world_size()
    world_size = whole_number("world_size", world_size, 1, _core.MAX_RANKS)
    if rank is None and world_size not in (1, ranks.world_size()):
        raise ValueError(f"world_size={world_size} needs a rank")
    if rank is None:
        rank = torch.distributed.get_rank() if world_size > 1 else 0
    return whole_number("rank", rank, 0, world_size - 1), world_size


def _wait(poll: Callable[[float], _core.Delivery]) -> _core.Delivery:
    timer = StallTimer(0)
    while (found := poll(_POLL_SECONDS)).status == _core.Status.AGAIN:
        timer.check(found.batch.__str__)
    return found


class Connection:
    """What `connect` returns. Each iteration is one epoch."""

    def __init__(
        self,
        start: Callable[..., _core.Client],
        shard: tuple[int | None, int | None],
        outlet: DeviceOutlet | None,
    ) -> None:
        self._start, self._outlet = start, outlet
        self._process, self._lock = os.getpid(), threading.RLock()
        self._turn = 0  # that of the one iterator which may go on
        self._is_untouched = False  # an epoch has begun, and nothing has come of it
        self._is_within_epoch = False
        self._last_keys: list[int] | None = None
        self._asked = shard
        self._join()

    def _join(self) -> None:
        rank, world_size = self._shard = _shard(*self._asked)
        self._client = self._start(rank=rank, world_size=world_size)
        self._close = weakref.finalize(self, self._client.close)
        try:
            _wait(self._client.join)
        except BaseException:
            self.close()
            raise
        self._terms = self._client.terms()

    def _exclusively(self) -> threading.RLock:
        if os.getpid() != self._process:
            raise RuntimeError("this connection is the parent process's; call connect() again")
        # A framework may start the process group only after it has been given its loader.
        with self._lock:
            if not self._turn and self._close.alive and self._shard != _shard(*self._asked):
                self.close()
                self._join()
        return self._lock

    def __len__(self) -> int:
        with self._exclusively():
            return self._terms.batches

    @property
    def batch_size(self) -> int:
        return self._terms.batch_size

    @property
    def last_keys(self) -> list[int] | None:
        """The dataset's indices for the batch just delivered; None where it has other keys."""
        return self._last_keys

    def __iter__(self) -> _Epoch:
        with self._exclusively():
            # Frameworks call iter() and drop the result, which must not cost an epoch.
            if not self._is_untouched:
                self._client.begin_epoch()
                self._turn += 1
                self._is_within_epoch = False
            self._is_untouched = True
            return _Epoch(self, self._turn)

    def _take(self, turn: int, held: list[Any]) -> None:
        with self._exclusively():
            if turn != self._turn:
                raise RuntimeError("this iterator's epoch has given way to another")
            found = _wait(self._client.peek)
            self._is_untouched, self._is_within_epoch = False, found.status != _core.Status.END
            if not self._is_within_epoch:
                raise StopIteration
            batch, keys = found.batch, found.keys
            # First, so that the batch stays for the next call if the GPU's memory is short.
            if self._outlet is not None and not found.failed:
                batch = self._outlet.deliver(batch, found.unfinished)
            self._last_keys = keys if min(keys, default=0) >= 0 else None
            held += [] if found.failed else [batch]
            self._client.accept()
        if found.failed:
            raise RuntimeError(str(batch))

    def state_dict(self) -> dict[str, Any]:
        """What this job has had of its epoch: one bit for each sample of the dataset."""
        with self._exclusively():
            states = [torch.frombuffer(self._client.save(), dtype=torch.uint8)]
        ends_epoch = False
        if not lightning.is_unknown_caller() and (trainer := lightning.saving_trainer()):
            found = ranks.of_all_ranks(states[0], lightning.name_after_exception(trainer, self))
            states = states if any(one is None for one in found) else found
            ends_epoch = lightning.ends_epoch(trainer) and self._is_within_epoch
        return {"format": FORMAT, "version": VERSION, "states": states, "ends_epoch": ends_epoch}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next iteration goes on where that state was taken."""
        if lightning.is_unknown_caller():
            return
        if not isinstance(state_dict, Mapping) or state_dict.get("format") != FORMAT:
            raise ValueError("this is not a state from headrace.connect().state_dict()")
        if (version := state_dict.get("version")) != VERSION:
            raise ValueError(
                f"the job's state has version {version!r}, and this Headrace reads version "
                f"{VERSION}; upgrade Headrace"
            )
        states = state_dict.get("states")
        if not isinstance(states, list) or not states or not all(map(torch.is_tensor, states)):
            raise ValueError("the job's state is damaged")
        with self._exclusively():
            own = states[self._shard[0] if len(states) == self._shard[1] else 0]
            self._client.restore(own.cpu().numpy().tobytes())
            self._turn += 1
            self._is_within_epoch = False
            self._is_untouched = bool(state_dict.get("ends_epoch"))
            if self._is_untouched:
                self._client.begin_epoch()  # the state's own, which the next call drops
                self._client.begin_epoch()

    def close(self) -> None:
        """Leaves the daemon. Batches stay valid."""
        self._close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Epoch:
    def __init__(self, connection: Connection, turn: int) -> None:
        self._connection, self._turn, self._ended = connection, turn, False
        self._held: list[Any] = []  # a batch, if a signal's handler has raised before its return

    def __iter__(self) -> _Epoch:
        return self

    def __len__(self) -> int:
        return len(self._connection)

    def __next__(self) -> Any:
        try:
            if not self._held and not self._ended:
                self._connection._take(self._turn, self._held)
        except StopIteration:
            self._ended = True
        if not self._held:
            raise StopIteration
        # Python runs no signal handler in these lines.
        batch = self._held[0]
        del self._held[0]
        return batch


def connect(
    url: str,
    *,
    dataset: str | None = None,
    batch_size: int | None = None,
    drop_last: bool | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    device: str | torch.device | None = None,
    timeout: float = 60,
    name: str | None = None,
    token: str | None = None,
    token_file: _Path | None = None,
    ca_file: _Path | None = None,
) -> Connection:
    """Joins a daemon, `headraced` or `headrace serve`, as one of its jobs.

    Args:
        url: ipc://PATH, tcp://HOST:PORT or tls+tcp://HOST:PORT.
        dataset: Its name in the daemon; by default the first.
        batch_size: By default the served loader's.
        drop_last: Likewise.
        rank: Which shard of each epoch this job gets; by default as in torch.distributed.
        world_size: Of how many. Give 1 for all the data in each rank.
        device: "cuda" or "cuda:N", for batches that arrive on that GPU.
        timeout: Seconds to wait for a daemon that is not there, at the start or later.
        name: The job's, in the daemon's status and log.
        token: The daemon's secret; by default that in HEADRACE_TOKEN.
        token_file: A file that holds it.
        ca_file: The certificates to trust; by default HEADRACE_CA_FILE, or the system's.
    """
    for label, text in (("url", url), ("dataset", dataset), ("name", name), ("token", token)):
        if not isinstance(text, str) and (text is not None or label == "url"):
            raise ValueError(f"{label} should be a string, but is of type {type(text).__name__}")
    if not isinstance(drop_last, bool | None):
        raise ValueError(f"drop_last should be True, False or None, but got {drop_last!r}")
    if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise ValueError(f"timeout should be a number of seconds above 0, but got {timeout!r}")
    wanted = parse_gpu(device)
    outlet = open_outlet(wanted) if wanted else None
    start = functools.partial(
        _core.Client,
        url=os.fsencode(url),
        dataset=dataset,
        name=name,
        token=token,
        token_file=as_bytes(token_file),
        ca_file=as_bytes(ca_file),
        batch_size=0
        if batch_size is None
        else whole_number("batch_size", batch_size, 1, _core.MAX_BATCH_SIZE),
        drop_last=-1 if drop_last is None else drop_last,
        timeout=timeout,
        supplier=outlet.ring if outlet else None,
    )
    return Connection(start, (rank, world_size), outlet)

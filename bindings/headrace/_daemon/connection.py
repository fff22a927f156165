"""headrace.connect."""

from __future__ import annotations

import functools
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

import torch

from headrace import _core
from headrace._base import ranks
from headrace._base.arguments import as_bytes, parse_gpu, whole_number
from headrace._base.decision import Decision
from headrace._compat import lightning
from headrace._plan.decisions import Decisions, Engine, Native, Order
from headrace._plan.descriptions import Description
from headrace._report import text
from headrace._report.findings import Findings
from headrace._report.measured import Measured
from headrace._runtime.device import DeviceOutlet, open_outlet
from headrace._runtime.job import Epoch, Job

FORMAT = "headrace job state"
VERSION = 1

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


def _served(ask: Callable[[], Any], name: str | None) -> tuple[Any, Any]:
    """The daemon's status, and its part about that dataset."""
    status = ask()
    for served in status["datasets"]:
        if served["name"] == (name or served["name"]):
            return status, served
    raise ConnectionError(f"the daemon no longer serves {name}")


def _length(ask: Callable[[], tuple[Any, Any]]) -> int:
    served = ask()[1]
    return Description.read(served).length or int(served["length"])


class _Dataset:
    """The daemon has the samples."""

    def __init__(self, count: Callable[[], int]) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count()


class _Sampler:
    def __init__(self) -> None:
        self.wanted = 0  # the next epoch's number, from 1

    def set_epoch(self, epoch: int) -> None:
        """The next iteration is that epoch, from 0, unless a loaded state is to go on."""
        self.wanted = whole_number("epoch", epoch, 0) + 1


class Connection:
    """What `connect` returns. Each iteration is one epoch.

    As with a loader, there are `len(job)`, `len(job.dataset)` and `job.sampler.set_epoch(n)`.
    """

    def __init__(
        self,
        start: Callable[..., _core.Client],
        status: Callable[[], Any],
        name: str | None,
        shard: tuple[int | None, int | None],
        outlet: DeviceOutlet | None,
    ) -> None:
        self._start, self._outlet, self._asked = start, outlet, shard
        self._served = functools.partial(_served, status, name)
        self._history, self._is_loaded = _core.History(0, True), False
        self.sampler = _Sampler()
        self.dataset = _Dataset(functools.cache(functools.partial(_length, self._served)))
        self._join()

    def _join(self) -> None:
        rank, world_size = self._shard = _shard(*self._asked)
        self._job = Job(self._start(rank=rank, world_size=world_size), self._outlet)

    def _current(self) -> Job:
        # A framework may start the process group only after it has been given its loader.
        with (job := self._job).exclusively():
            if not job.turn and job.close.alive and self._shard != _shard(*self._asked):
                job.close()
                self._join()
        return self._job

    def __len__(self) -> int:
        return self._current().terms.batches

    @property
    def batch_size(self) -> int:
        return self._job.terms.batch_size

    @property
    def last_keys(self) -> list[int] | None:
        """The dataset's indices for the batch just delivered; None where it has other keys."""
        return self._job.last_keys

    def __iter__(self) -> Epoch:
        number, self.sampler.wanted = 0 if self._is_loaded else self.sampler.wanted, 0
        self._is_loaded = False
        return self._current().begin(self._history, number)

    def report(self) -> str:
        """How long this job has waited, and what the daemon has been doing."""
        nowhere = Decision(Native.NOWHERE)
        decisions = Decisions(Decision(Engine.DAEMON), Decision(Order.STRICT), nowhere, 0)
        try:
            status, served = self._served()
            jobs = sum(job["dataset"] == served["name"] for job in status["jobs"])
            daemon = (
                f"{status['workers']} workers; {served['name']} has {jobs} job(s), "
                f"for which {served['made']} samples were made"
            )
        except OSError as error:
            daemon = str(error)
        measured, notes = Measured.of(self._history, None), {"daemon": daemon}
        return text.write(Findings(self._history, measured, decisions, None, notes=notes))

    def state_dict(self) -> dict[str, Any]:
        """What this job has had of its epoch: one bit for each sample of the dataset."""
        states, ends_epoch = [self._current().save()], False
        if not lightning.is_unknown_caller() and (trainer := lightning.saving_trainer()):
            found = ranks.of_all_ranks(states[0], lightning.name_after_exception(trainer, self))
            states = states if any(one is None for one in found) else found
            ends_epoch = lightning.ends_epoch(trainer) and self._job.is_within_epoch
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
        job = self._current()
        own = states[self._shard[0] if len(states) == self._shard[1] else 0]
        job.restore(own, bool(state_dict.get("ends_epoch")))
        self._is_loaded = True

    def close(self) -> None:
        """Leaves the daemon. Batches stay valid."""
        self._job.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
        rank: Which shard of each epoch this job gets; by default as in torch.distributed when
            the first epoch begins.
        world_size: Of how many. Give 1 for all the data in each rank.
        device: "cuda" or "cuda:N", for batches that arrive on that GPU.
        timeout: Seconds to wait for a daemon that is not there, at the start or later.
        name: The job's, in the daemon's status and log; by default its host and pid.
        token: The daemon's secret; by default that in HEADRACE_TOKEN.
        token_file: A file that holds it.
        ca_file: The certificates to trust; by default HEADRACE_CA_FILE, or the system's.
    """
    for label, given in (("url", url), ("dataset", dataset), ("name", name), ("token", token)):
        if not isinstance(given, str) and (given is not None or label == "url"):
            raise ValueError(f"{label} should be a string, but is of type {type(given).__name__}")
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
    files = as_bytes(token_file), as_bytes(ca_file)
    status = functools.partial(_core.ask_status, os.fsencode(url), *files, token)
    return Connection(start, status, dataset, (rank, world_size), outlet)

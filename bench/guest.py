"""What a virtual machine does to a loader: a shared GPU, a slow disk, and a quota on its CPU."""

import contextlib
import os
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace import _core

from . import isolation, scheduling, traces
from .context import Context
from .loaders import against_limits

TRACES = ("time-sliced", "long-tailed reads")

_TURNS = 7
_PERIOD = 100_000  # microseconds


@contextlib.contextmanager
def _group_of_one_core() -> Iterator[Path | None]:
    """A new cgroup below this process's, or None where one cannot be made."""
    with contextlib.ExitStack() as stack:
        made = None
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if made or (controllers and "cpu" not in controllers.split(",")):
                continue
            group = Path(
                f"/sys/fs/cgroup/{controllers}{own}/headrace-{random.SystemRandom().getrandbits(48):x}"
            )
            with contextlib.suppress(OSError):
                group.mkdir()
                stack.callback(_remove, group)
                if controllers:
                    (group / "cpu.cfs_quota_us").write_text(
                        (group / "cpu.cfs_period_us").read_text()
                    )
                else:
                    with (group / "cpu.max").open("r+") as limit:
                        limit.write(f"{_PERIOD} {_PERIOD}")
                made = group
        yield made


def _remove(group: Path) -> None:
    for _ in range(50):  # its last processes may still be ending
        with contextlib.suppress(OSError):
            return group.rmdir()
        time.sleep(0.1)
    return None


def _sizing_on_one_core(group: str | None, kind: str) -> dict[str, Any]:
    if group:
        Path(group, "cgroup.procs").write_text(str(os.getpid()))
    else:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    assert _core.own_cores() == 1
    if kind == "CPU-bound":
        return scheduling.sizing(scheduling.Hashing(400), 0.001, [1, 2, 4], _TURNS)
    return scheduling.sizing(scheduling.Fetching(), 0.016, [16, 24, 32], _TURNS)


def run(context: Context) -> dict[str, Any]:
    results: dict[str, Any] = {"traces": {name: traces.run(name, context) for name in TRACES}}
    sizing = results["sizing"] = {}
    with _group_of_one_core() as group:
        results["one_core_by"] = "a cgroup's quota" if group else "affinity, for want of a cgroup"
        for kind in ("CPU-bound", "storage-bound"):
            context.announce(f"worker counts on one core: {kind}")
            sizing[kind] = isolation.in_fresh_interpreter(
                _sizing_on_one_core, group and str(group), kind
            )
    return {**results, "figures": against_limits(scheduling.shortfalls(sizing))}

"""What a process and its descendants use."""

import contextlib
import os
from pathlib import Path


def family(root: int | None = None) -> list[int]:
    parents = {}
    for entry in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it has just ended
            parents[int(entry.parent.name)] = int(entry.read_bytes().rsplit(b")")[-1].split()[1])
    members = [root or os.getpid()]
    for member in members:
        members.extend(pid for pid, parent in parents.items() if parent == member)
    return members


def _read(root: int | None, name: str) -> list[bytes]:
    contents = []
    for pid in family(root):
        with contextlib.suppress(OSError):  # it has just ended
            contents.append(Path(f"/proc/{pid}/{name}").read_bytes())
    return contents


def _total(texts: list[bytes], label: bytes) -> int:
    lines = b"".join(texts).splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(label))


def total_pss(root: int | None = None) -> int:
    return _total(_read(root, "smaps_rollup"), b"Pss:")


def shared_bytes() -> int:
    return _total([Path("/proc/meminfo").read_bytes()], b"Shmem:")


def held_bytes(root: int) -> int:
    """With the whole machine's shared memory, since nobody has mapped a batch in torch's queue."""
    own = _read(root, "smaps_rollup")
    return _total(own, b"Pss:") - _total(own, b"Pss_Shmem:") + shared_bytes()


def cpu_seconds(roots: list[int]) -> float:
    """With that of the descendants that have ended."""
    fields = [stat.rsplit(b")")[-1].split() for root in roots for stat in _read(root, "stat")]
    return sum(int(ticks) for one in fields for ticks in one[11:15]) / os.sysconf("SC_CLK_TCK")

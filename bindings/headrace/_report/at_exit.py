"""The reports that `headrace run` prints at exit, when the loaders are usually gone."""

import contextlib
import io
import os
import sys
from pathlib import Path

from headrace import _core
from headrace._base.reference import LocalReference
from headrace._plan.decisions import Decisions
from headrace._report import files, page, text
from headrace._report.findings import Findings
from headrace._runtime.gpu_clock import GpuClock

_MOST = 8

# None unless they are wanted.
_latest: dict[_core.History, tuple[int, Decisions, LocalReference, GpuClock]] | None = None
_file: Path | None = None


def keep() -> None:
    global _latest
    _latest = {}


def write_also_to(file: Path) -> None:
    global _file
    _file = file


def is_wanted() -> bool:
    return _latest is not None


def note(history: _core.History, decisions: Decisions, dataset: object, clock: GpuClock) -> None:
    assert _latest is not None
    reference = LocalReference()
    with contextlib.suppress(TypeError):  # a list, say
        reference = LocalReference(dataset)
    _latest.pop(history, None)
    _latest[history] = os.getpid(), decisions, reference, clock
    if len(_latest) > _MOST:
        del _latest[next(iter(_latest))]


def _as_text(findings: Findings) -> str:
    return f"{findings.plan}\n{text.write(findings)}"


def _as_json(findings: Findings) -> str:
    files.write_json(findings, file := io.StringIO())
    return file.getvalue().rstrip()


def _save(found: list[Findings], file: Path, rank: str) -> None:
    if "{rank}" not in str(file) and rank != "0":
        file = file.with_stem(f"{file.stem}-rank-{rank}")
    with open(str(file).replace("{rank}", rank), "w", encoding="utf-8") as stream:
        if file.suffix == ".json":
            print("[", ",\n".join(map(_as_json, found)), "]", sep="\n", file=stream)
        elif file.suffix == ".html":
            page.write(max(found, key=lambda one: one.stats.wait_seconds), stream)
        else:
            print(*map(_as_text, found), sep="\n\n", file=stream)


def write() -> None:
    found = [
        Findings(history, decisions, dataset(), gpu_wait=clock.seconds())
        for history, (process, decisions, dataset, clock) in (_latest or {}).items()
        if process == os.getpid()
    ]
    rank = os.environ.get("RANK")
    for findings in found:
        print(
            "" if rank is None else f"[rank {rank}] ", _as_text(findings), sep="", file=sys.stderr
        )
    try:
        if found and _file is not None:
            _save(found, _file, rank or os.environ.get("LOCAL_RANK", "0"))
    except OSError as error:
        print(f"Headrace could not write its report to {_file}: {error.strerror}", file=sys.stderr)

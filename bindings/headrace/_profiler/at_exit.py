"""The reports that `headrace run` prints at exit, when the loaders are usually gone."""

import contextlib
import os

from headrace import _core
from headrace._inspect import LocalReference
from headrace._plan import Plan
from headrace._profiler import text
from headrace._profiler.findings import Findings
from headrace._stats import read_stats

_MOST = 8

_latest: dict[_core.History, tuple[int, Plan, LocalReference]] | None = None  # unless it is wanted


def keep() -> None:
    global _latest
    _latest = {}


def note(history: _core.History, plan: Plan, dataset: object) -> None:
    if _latest is None:
        return
    reference = LocalReference()
    with contextlib.suppress(TypeError):  # a list, say
        reference = LocalReference(dataset)
    _latest.pop(history, None)
    _latest[history] = os.getpid(), plan, reference
    if len(_latest) > _MOST:
        del _latest[next(iter(_latest))]


def reports() -> list[str]:
    return [
        f"{plan}\n{text.write(Findings(history, read_stats(history, plan), plan, dataset()))}"
        for history, (process, plan, dataset) in (_latest or {}).items()
        if process == os.getpid()
    ]

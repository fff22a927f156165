"""The reports that `headrace run` prints at exit, when the loaders are usually gone."""

import contextlib
import os

from headrace import _core
from headrace._base.reference import LocalReference
from headrace._plan.decisions import Decisions
from headrace._report import text
from headrace._report.findings import Findings

_MOST = 8

_latest: dict[_core.History, tuple[int, Decisions, LocalReference]] | None = (
    None  # unless it is wanted
)


def keep() -> None:
    global _latest
    _latest = {}


def is_wanted() -> bool:
    return _latest is not None


def note(history: _core.History, decisions: Decisions, dataset: object) -> None:
    assert _latest is not None
    reference = LocalReference()
    with contextlib.suppress(TypeError):  # a list, say
        reference = LocalReference(dataset)
    _latest.pop(history, None)
    _latest[history] = os.getpid(), decisions, reference
    if len(_latest) > _MOST:
        del _latest[next(iter(_latest))]


def reports() -> list[str]:
    found = [
        Findings(history, decisions, dataset())
        for history, (process, decisions, dataset) in (_latest or {}).items()
        if process == os.getpid()
    ]
    return [f"{findings.plan}\n{text.write(findings)}" for findings in found]

"""The reports of `headrace run`. They are printed at exit, when the loaders are usually gone, or on
SIGTERM. Meanwhile a thread keeps their file current."""

import contextlib
import functools
import io
import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from headrace import _core
from headrace._base.reference import LocalReference
from headrace._epoch.state import LoaderState
from headrace._plan import samplers
from headrace._plan.datasets import identify, path_of
from headrace._plan.decisions import Decisions
from headrace._plan.settings import Settings
from headrace._report import files, page, text
from headrace._report.findings import Findings
from headrace._report.measured import Measured
from headrace._runtime.gpu_clock import GpuClock

SCRIPT_VARIABLE = "HEADRACE_RUN_PROCESS"  # the id of the process that runs the script itself

_MOST = 16
_FIRST_SECONDS, _MOST_SECONDS = 1, 30  # between two writings of the file


@dataclass(eq=False)
class _Entry:
    """For a loader, and those whose place it has taken."""

    key: object
    name: str
    history: _core.History
    decisions: Decisions
    clock: GpuClock
    hazards: dict[str, str]
    state: LocalReference = field(default_factory=LocalReference)
    earlier: Measured | None = None
    paths: dict[Any, str | None] = field(default_factory=dict)  # of its slowest keys

    def measured(self) -> Measured:
        return Measured.of(self.history, self.clock.seconds()).after(self.earlier)

    def dataset(self) -> Any:
        return (state := self.state()) and state.farewell.dataset

    def take_over(self, other: "_Entry") -> None:
        self.earlier = other.measured().after(self.earlier)
        self.hazards |= other.hazards
        known = other.paths | self.paths
        self.paths = {one.number: known.get(one.number) for one in self.measured().slowest}

    def findings(self) -> Findings:
        state, decisions = self.state(), self.decisions
        if state is not None and state.session is not None:
            state.session.resources.look_for_hazards()
            self.hazards |= state.hazards
            decisions = state.session.decisions()
        return Findings(
            self.history,
            self.measured(),
            replace(decisions, persistent=decisions.persistent and self.earlier is None),
            self.dataset(),
            name=self.name,
            notes=self.hazards,
            paths=self.paths,
        )


class _Farewell:
    """It lives as long as a loader's state, and then notes what only the dataset can tell."""

    def __init__(self, entry: _Entry, dataset: object) -> None:
        self.entry, self.dataset, self._process = entry, dataset, os.getpid()

    def __del__(self, is_python_ending: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_python_ending() and self._process == os.getpid():
            keys = (slow.number for slow in self.entry.history.slowest() if slow.number >= 0)
            self.entry.paths |= {key: path_of(self.dataset, key) for key in keys}


class _Reports:
    """Of one process."""

    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self.left_alone: dict[tuple[str, ...], str] = {}  # by the lines that made them
        self.lock, self.is_written = threading.Lock(), False
        self.rank = os.environ.get("RANK")
        self._bell: tuple[int, int] | None = None

    def watch(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):  # then there is the report at exit
            if self._bell is None:
                self._bell = os.pipe()
                threading.Thread(target=self._run, name="headrace-report", daemon=True).start()
            _core.notice_termination(self._bell[1])  # again, as a framework may have had SIGTERM

    def _run(self) -> None:
        assert self._bell is not None
        seconds, bell = _FIRST_SECONDS, select.poll()
        bell.register(self._bell[0], select.POLLIN)
        while not bell.poll(1000 * seconds):
            seconds = min(2 * seconds, _MOST_SECONDS)
            with self.lock, contextlib.suppress(OSError):  # that is told at the end
                if _file is not None and not self.is_written:
                    _save(self.findings(), _file, is_last=False)
        try:
            write()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def findings(self) -> list[Findings]:
        merged: list[_Entry] = []
        for entry in reversed(list(self.entries)):
            heirs = [one for one in merged if one.key == entry.key]
            if heirs and (entry.state() is None or entry.dataset() is heirs[0].dataset()):
                heirs[0].take_over(entry)
            else:
                merged.append(replace(entry, hazards=dict(entry.hazards)))
        found = [entry.findings() for entry in merged]
        return sorted(found, key=lambda one: -one.stats.idleness * one.stats.elapsed_seconds)


_is_wanted = False
_file: Path | None = None


@functools.cache
def _reports(process: int) -> _Reports:
    return _Reports()


def keep() -> None:
    global _is_wanted
    _is_wanted = True


def write_also_to(file: Path) -> None:
    global _file
    _file = file


def is_wanted() -> bool:
    return _is_wanted


def note(settings: Settings, state: LoaderState) -> None:
    reports, history = _reports(os.getpid()), state.history(settings)
    name, decisions = state.name(settings.dataset), state.decisions(settings)
    size = getattr(settings.batch_sampler, "batch_size", None)
    key = state.origin, identify(settings.dataset), settings.num_workers, size
    entry = next((one for one in reports.entries if one.history is history), None) or _Entry(
        key, name, history, decisions, state.gpu_clock, state.hazards
    )
    if samplers.has_other_ranks(settings):  # as under mp.spawn, which sets no variable
        reports.rank = reports.rank or str(samplers.own_rank(settings))
    state.farewell = _Farewell(entry, settings.dataset)
    entry.decisions, entry.state = decisions, LocalReference(state)
    # A loader that is made again for each epoch leaves only its sums.
    gone = [one for one in reports.entries if one.key == key and one.state() is None]
    kept = [one for one in reports.entries if one is not entry and one not in gone]
    reports.entries = [*kept, entry][-_MOST:]
    for one in gone:
        entry.take_over(one)
    reports.left_alone.pop(state.origin, None)
    reports.watch()


def note_left_alone(origin: tuple[str, ...], which_and_why: str) -> None:
    if len((reports := _reports(os.getpid())).left_alone) < _MOST:
        reports.left_alone[origin] = which_and_why
    reports.watch()


def _as_text(findings: Findings) -> str:
    return f"{text.write(findings)}\n{findings.plan}"


def _as_json(findings: Findings) -> str:
    files.write_json(findings, file := io.StringIO())
    return file.getvalue().rstrip()


def _write_as(suffix: str, found: list[Findings], stream: TextIO) -> None:
    if suffix == ".json":
        print("[", ",\n".join(map(_as_json, found)), "]", sep="\n", file=stream)
    elif suffix == ".html":
        page.write(found[0], stream)
    else:
        print(*map(_as_text, found), sep="\n\n", file=stream)


def _save(found: list[Findings], file: Path, is_last: bool) -> None:
    rank = _reports(os.getpid()).rank or os.environ.get("LOCAL_RANK", "0")
    if "{rank}" not in str(file) and rank != "0":
        file = file.with_stem(f"{file.stem}-rank-{rank}")
    file = Path(str(file).replace("{rank}", rank))
    # A reader must never find half a file; but a pipe or a device cannot be replaced.
    is_plain = not file.is_symlink() and (file.is_file() or not file.exists())
    is_replaced = is_plain and os.access(file.parent, os.W_OK)
    if found and (is_replaced or is_last):
        draft = file.with_name(f".{file.name}.{os.getpid()}") if is_replaced else file
        with open(draft, "w", encoding="utf-8") as stream:
            _write_as(file.suffix, found, stream)
        if is_replaced:
            draft.replace(file)


def write() -> None:
    with (reports := _reports(os.getpid())).lock:
        if reports.is_written:
            return
        reports.is_written, found = True, reports.findings()
        lines = [f"Headrace left {words}." for words in reports.left_alone.values()]
        if not (found or lines) and os.environ.get(SCRIPT_VARIABLE) == str(os.getpid()):
            lines.append(
                "Headrace has no report: this process read no torch.utils.data.DataLoader."
            )
        rank = f"[rank {reports.rank}] " if reports.rank else ""
        try:
            if _file is not None:
                _save(found, _file, is_last=True)
        except OSError as error:
            lines.append(f"Headrace could not write its report to {_file}: {error.strerror}")
        for part in (*map(_as_text, found), *lines):
            print(f"{rank}{part}", file=sys.stderr, flush=True)

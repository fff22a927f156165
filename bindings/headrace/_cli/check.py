"""`headrace check`: decodes whole datasets, and lists what is wrong with them."""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from headrace import _core
from headrace._base.format import printable
from headrace._datasets.survey import FileGroup, Survey

# C takes no signals, so it gets about this much work at a time.
_SECONDS_AT_ONCE = 0.2
_FETCHED_AT_ONCE = 32

_Finding = tuple[bool, str]  # whether the file is bad, and what to say


def _retry(group: FileGroup, key: int) -> _Finding:
    try:
        return False, group.retry(key) or ""
    except Exception as error:
        name, cause = group.files.get(key)[0].name, getattr(error, "strerror", None) or str(error)
        return True, cause if name in cause else f"{name} cannot be read: {cause or repr(error)}"


def _findings(group: FileGroup, workers: int, advance: Callable[[int], None]) -> Iterator[_Finding]:
    source = group.files.open(group.routine)
    threads = max(workers, _FETCHED_AT_ONCE) if group.is_remote else workers
    first, count = 0, threads
    with ThreadPoolExecutor(threads if group.retries_in_parallel else 1) as pool:
        while count := min(count, len(group.files) - first):
            started = time.monotonic()
            statuses = source.check(first, count, workers)
            declined = [key for key, status in enumerate(statuses, first) if status]
            yield from pool.map(partial(_retry, group), declined)
            advance(count)
            first += count
            is_quick = time.monotonic() - started < _SECONDS_AT_ONCE
            count = 2 * count if is_quick else max(count * 3 // 4, 4 * threads)


def _check(paths: Sequence[str], survey: Survey, workers: int) -> bool:
    """Whether all is well. Findings go to standard output, one to a line."""
    warnings.filterwarnings("ignore", module="PIL")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        task = progress.add_task("", total=None)
        for path in paths:
            survey.add(path)
        for fault in (*survey.faults, *survey.remarks):
            print(printable(fault), flush=True)
        total, bad = sum(len(group.files) for group in survey.groups), 0
        progress.update(task, total=total)
        for group in survey.groups:
            for is_bad, message in _findings(group, workers, partial(progress.advance, task)):
                bad += is_bad
                if message:
                    print(printable(message), flush=True)
    others = f"; faulty lists, shards or annotations: {len(survey.faults)}" * bool(survey.faults)
    console.print(f"Files checked: {total:,}; bad: {bad:,}{others}")
    return not bad and not survey.faults


def run(options: argparse.Namespace) -> int:
    survey = Survey(options.root, options.path_column, options.label_column)
    try:
        return int(not _check(options.paths, survey, options.workers or _core.own_cores()))
    except BrokenPipeError:
        raise
    except (OSError, ImportError) as error:  # 1 is for bad files
        raise ValueError(error) from None

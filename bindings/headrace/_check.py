"""`headrace check`: decodes whole datasets, and lists what is wrong with them."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from headrace._format import printable
from headrace._native.survey import Lot, Survey

# C takes no signals, so it gets about this much work at a time.
_SECONDS_AT_ONCE = 0.2

_Finding = tuple[bool, str]  # whether the file is bad, and what to say


def _retry(lot: Lot, key: int) -> _Finding:
    try:
        return False, lot.retry(key) or ""
    except Exception as error:
        name, cause = lot.files.get(key)[0].name, getattr(error, "strerror", None) or str(error)
        return True, cause if name in cause else f"{name} cannot be read: {cause or repr(error)}"


def _findings(lot: Lot, workers: int, advance: Callable[[int], None]) -> Iterator[_Finding]:
    source = lot.files.open(lot.routine)
    first, count = 0, workers
    with ThreadPoolExecutor(workers if lot.retries_in_parallel else 1) as pool:
        while count := min(count, len(lot.files) - first):
            started = time.monotonic()
            statuses = source.check(first, count, workers)
            declined = [key for key, status in enumerate(statuses, first) if status]
            yield from pool.map(partial(_retry, lot), declined)
            advance(count)
            first += count
            is_quick = time.monotonic() - started < _SECONDS_AT_ONCE
            count = 2 * count if is_quick else max(count * 3 // 4, 4 * workers)


def check(paths: Sequence[str], survey: Survey, workers: int) -> bool:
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
        for fault in survey.faults:
            print(printable(fault), flush=True)
        total, bad = sum(len(lot.files) for lot in survey.lots), 0
        progress.update(task, total=total)
        for lot in survey.lots:
            for is_bad, message in _findings(lot, workers, partial(progress.advance, task)):
                bad += is_bad
                if message:
                    print(printable(message), flush=True)
    others = f"; faulty lists, shards or annotations: {len(survey.faults)}" * bool(survey.faults)
    console.print(f"Files checked: {total:,}; bad: {bad:,}{others}")
    return not bad and not survey.faults

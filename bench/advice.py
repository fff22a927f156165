"""How near a report's advice comes to a real run that follows it."""

import ast
import functools
import json
import re
import statistics
import time
from typing import Any

import headrace

from .context import Context

_EPOCHS = 3
_OPTION = re.compile(r"(num_workers|persistent_workers|order)=([\w\"]+)")


class _Samples:
    def __init__(self, count: int, awake: float = 0, asleep: float = 0, rare: float = 0) -> None:
        self.count, self.awake, self.asleep, self.rare = count, awake, asleep, rare

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, key: int) -> int:
        end = time.thread_time() + self.awake
        while time.thread_time() < end:
            pass
        time.sleep(self.rare if self.rare and key % 100 == 0 else self.asleep)
        return key


_kept: Any = functools.partial(dict, persistent_workers=True)
# Each with its loader's arguments and the trainer's step.
_CASES: dict[str, tuple[_Samples, dict[str, Any], float]] = {
    "CPU, no workers": (_Samples(240, awake=0.003), {"num_workers": 0}, 0.02),
    "CPU, one worker": (_Samples(320, awake=0.003), _kept(num_workers=1), 0.008),
    "latency, one worker": (_Samples(160, asleep=0.01), _kept(num_workers=1), 0.01),
    "latency, four workers": (_Samples(640, asleep=0.01), _kept(num_workers=4), 0.012),
    "short epochs": (_Samples(48, asleep=0.002), {"num_workers": 4}, 0.02),
}


def _train(dataset: Any, options: dict[str, Any], step: float) -> tuple[float, Any]:
    loader = headrace.DataLoader(dataset, 8, shuffle=True, **options)
    started = time.perf_counter()
    for _ in range(_EPOCHS):
        for _ in loader:
            time.sleep(step)
    return time.perf_counter() - started, loader


def _follow(case: tuple[_Samples, dict[str, Any], float], context: Context) -> Any:
    """The first advice that is only a change of the loader's arguments."""
    dataset, options, step = case
    before, loader = _train(dataset, options, step)
    loader.report(json=(file := context.scratch / "report.json"))
    del loader
    for advice in json.loads(file.read_text())["advice"]:
        if (found := _OPTION.search(advice["change"])) and "cores" not in advice["change"]:
            after, _ = _train(dataset, {**options, found[1]: ast.literal_eval(found[2])}, step)
            return found[0], advice["speed"], before / after
    return None


def run(context: Context) -> dict[str, Any]:
    rows = {}
    for name, case in _CASES.items():
        context.announce(f"following the advice: {name}")
        if runs := list(
            filter(None, (_follow(case, context) for _ in range(context.options.repeats)))
        ):
            changes, foretold, measured = zip(*runs, strict=True)
            rows[name] = {
                "change": statistics.mode(changes),
                "foretold": statistics.median(foretold),
                "measured": statistics.median(measured),
            }
    return rows

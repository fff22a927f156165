"""What has been counted for a loader, or for several that are reported as one."""

import collections
from typing import Any, NamedTuple, TypeVar

from headrace import _core

_Figures = TypeVar("_Figures", _core.Totals, _core.Effort, _core.Fetches)

_GREATEST = {"longest_delay", "peak_bytes", "most_in_flight"}
_LATEST = ("_cost", "_latency")


def _add(earlier: _Figures, later: _Figures) -> _Figures:
    def add(name: str, old: Any, new: Any) -> Any:
        if name in _GREATEST:
            return max(old, new)
        return (new or old) if name.endswith(_LATEST) else old + new

    return type(earlier)(*map(add, earlier._fields, earlier, later))


def _add_by_name(*lists: list[_core.StepTime]) -> list[_core.StepTime]:
    sums = collections.defaultdict[str, float](float)
    for times in lists:
        for one in times:
            sums[one.name] += one.seconds
    return [_core.StepTime(*pair) for pair in sums.items()]


class Measured(NamedTuple):
    totals: _core.Totals
    journal: _core.Journal
    slowest: list[_core.SlowKey]
    fetches: _core.Fetches
    gpu_wait: float | None

    @classmethod
    def of(cls, history: _core.History, gpu_wait: float | None) -> "Measured":
        totals, journal = history.totals(), history.journal()
        return cls(totals, journal, history.slowest(), history.fetches(), gpu_wait)

    def after(self, earlier: "Measured | None") -> "Measured":
        if earlier is None:
            return self
        old, new = earlier.journal, self.journal
        journal = _core.Journal(
            tuple(map(sum, zip(old.waits, new.waits, strict=True))),
            _add(old.effort, new.effort),
            _add_by_name(old.steps, new.steps),
            _add_by_name(old.images, new.images),
        )
        by_cost = sorted([*earlier.slowest, *self.slowest], key=lambda one: one.seconds)
        worst = {(one.number, one.name): one for one in by_cost}.values()
        count = max(len(earlier.slowest), len(self.slowest))
        waits = [one for one in (earlier.gpu_wait, self.gpu_wait) if one is not None]
        return Measured(
            _add(earlier.totals, self.totals),
            journal,
            sorted(worst, key=lambda one: -one.seconds)[:count],
            _add(earlier.fetches, self.fetches),
            sum(waits) if waits else None,
        )

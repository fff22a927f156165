"""All that a report tells, in whatever form."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace import _core, _inspect
from headrace._plan import Plan
from headrace._profiler import advice
from headrace._profiler.waits import Journal
from headrace._stats import Stats

NEGLIGIBLE = 0.05


@dataclass(frozen=True)
class Findings:
    history: _core.History
    stats: Stats
    plan: Plan
    dataset: Any

    @functools.cached_property
    def journal(self) -> Journal:
        return Journal.of(self.history)

    @functools.cached_property
    def costs(self) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint32]]:
        """Each key that has been seen, and its state."""
        sparse, packed = self.history.export()
        states = np.frombuffer(b"" if self.plan._loads_in_collation else packed, np.uint32)
        seen = np.flatnonzero(states)
        dense, keys = len(states) - len(sparse) // 8, seen.copy()
        keys[seen >= dense] = np.frombuffer(sparse, np.int64)[seen[seen >= dense] - dense]
        return keys, states[seen]

    def seconds(self, most: int | None = None) -> npt.NDArray[np.float64]:
        """Each key's wall time and CPU time; or those of a fair choice of keys."""
        states = self.costs[1]
        if most is not None and len(states) > most:
            states = np.random.default_rng(0).choice(states, most)
        return np.frombuffer(_core.decode_costs(states.tobytes())).reshape(-1, 2)

    def path(self, key: Any) -> str | None:
        return _inspect.path_of(self.dataset, key)

    @property
    def bottleneck(self) -> str | None:
        matters = self.stats.samples and self.stats.idleness >= NEGLIGIBLE
        return next(iter(self.stats.waits)) if matters else None

    @functools.cached_property
    def advice(self) -> list[advice.Advice]:
        if self.bottleneck is None:
            return []
        wall, cpu = self.seconds(advice.MOST_KEYS).T
        work = self.journal.divide_work(vars(self.stats), self.plan)
        return advice.advise(self.stats, self.plan, wall, cpu, work, self.journal.queued)

"""All that a report tells, in whatever form."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from headrace import _core
from headrace._deferred.work import IN_C
from headrace._plan.datasets import path_of
from headrace._plan.decisions import Decisions
from headrace._report import advice
from headrace._report.measured import Measured
from headrace._report.plan import explain
from headrace._report.stats import make_stats
from headrace._report.waits import Wait, divide_waiting, divide_work
from headrace._runtime import cost_file

NEGLIGIBLE = 0.05


def images_of(journal: _core.Journal) -> dict[str, int]:
    return {one.name: int(one.seconds) for one in journal.images}


class Findings:
    def __init__(
        self,
        history: _core.History,
        measured: Measured,
        decisions: Decisions,
        dataset: Any,
        working_set: int = 0,
        device: object = None,
        *,
        name: str = "",
        notes: Mapping[str, str] | None = None,
        paths: Mapping[Any, str | None] | None = None,
    ) -> None:
        """`notes` are further rows. `paths` are for when the dataset is gone."""
        self.name, self.notes, self._paths = name, dict(notes or {}), paths or {}
        self.history, self.decisions, self.dataset = history, decisions, dataset
        totals, self.journal, gpu_wait = measured.totals, measured.journal, measured.gpu_wait
        self.images = images_of(self.journal)
        self.plan = explain(decisions, device, self.images)
        self.work = divide_work(self.journal.effort, totals, decisions)
        self.waits = divide_waiting(self.journal, totals, self.work)
        slowest = measured.slowest if decisions.times_samples else []
        self.stats = make_stats(totals, self.waits, self.journal.steps, slowest, working_set)
        self.stats = dataclasses.replace(
            self.stats,
            fetches=measured.fetches._asdict() if decisions.fetches_ahead is not None else {},
            gpu_wait_seconds=gpu_wait and min(gpu_wait, self.stats.elapsed_seconds),
            images_in_c=self.images.get(IN_C, 0),
            images_in_pillow={
                cause: count for cause, count in self.images.items() if cause != IN_C
            },
        )

    @functools.cached_property
    def costs(self) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint32]]:
        """Each key that has been seen, and its state."""
        exported = self.history.export()
        if not self.decisions.times_samples:
            exported = _core.CostStates(b"", b"")
        keys, states = (
            np.frombuffer(exported.keys, np.int64),
            np.frombuffer(exported.states, np.uint32),
        )
        return cost_file.seen(keys, states)

    def seconds(self, most: int | None = None) -> Any:
        """Each key's "wall" and "cpu" time; or those of a fair choice of keys."""
        states = self.costs[1]
        if most is not None and len(states) > most:
            states = np.random.default_rng(0).choice(states, most)
        return cost_file.decode(states)

    def path(self, key: Any) -> str | None:
        return path_of(self.dataset, key) or self._paths.get(key if type(key) is int else None)

    @property
    def bottleneck(self) -> Wait | None:
        matters = self.stats.samples and self.stats.idleness >= NEGLIGIBLE
        return next(iter(self.waits)) if matters else None

    @functools.cached_property
    def advice(self) -> list[advice.Advice]:
        if self.bottleneck is None:
            return []
        seconds, queued = self.seconds(advice.MOST_KEYS), self.journal.effort.queued
        return advice.advise(self.stats, self.decisions, seconds, self.waits, self.work, queued)

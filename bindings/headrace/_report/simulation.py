"""Measured costs, replayed through the scheduler and through models of other loaders."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from headrace import _core
from headrace._core import Policy

POLICIES = {
    Policy.HEADRACE: "Headrace",
    Policy.HEADRACE_STRICT: "in order",
    Policy.TORCH: "torch",
    Policy.MINATO: "MinatoLoader",
}

ENOUGH = 0.025
EPOCHS = 4


@dataclass(frozen=True)
class Workload:
    costs: npt.NDArray[np.float64]
    batch_size: int
    step: float

    def idleness(self, policy: Policy, workers: int, seed: int = 0, first: bool = False) -> float:
        """Of the epochs after the first; or of the first, for which nothing was prepared."""
        scenario = _core.Scenario(
            policy=policy,
            batch_size=self.batch_size,
            workers=workers,
            epochs=EPOCHS,
            step=self.step,
            seed=seed,
        )
        idleness = _core.simulate(scenario, self.costs.tobytes())
        return idleness.first if first else idleness.later

    def least_workers(self) -> int:
        return max(
            math.floor(min(self.costs.mean() * self.batch_size / self.step, _core.MAX_WORKERS)), 1
        )

    def workers_needed(self, policy: Policy) -> int | None:
        low, high = self.least_workers() - 1, self.least_workers()
        while self.idleness(policy, high) > ENOUGH:
            if high >= min(16 * self.least_workers(), _core.MAX_WORKERS):
                return None
            low, high = high, min(2 * high, _core.MAX_WORKERS)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.idleness(policy, middle) > ENOUGH else (low, middle)
        return high

"""`headrace simulate`: how many workers, and cores, does a profiled job need?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from headrace import _core, _profile

# By the values of hr_policy.
POLICIES = ("Headrace", "in order", "torch", "MinatoLoader")

_ENOUGH = 0.025
EPOCHS = 4
_MOST_KEYS = 200_000
_MOST_WORKERS = 4096


@dataclass(frozen=True)
class Job:
    costs: npt.NDArray[np.float64]
    batch_size: int
    step: float

    def idleness(self, policy: str, workers: int, seed: int = 0, first: bool = False) -> float:
        """Of the epochs after the first; or of the first, for which nothing was prepared."""
        arguments = (self.batch_size, workers, EPOCHS, self.step, seed)
        return _core.simulate(POLICIES.index(policy), self.costs.tobytes(), *arguments)[not first]

    def least_workers(self) -> int:
        return max(
            math.floor(min(self.costs.mean() * self.batch_size / self.step, _MOST_WORKERS)), 1
        )

    def workers_needed(self, policy: str) -> int | None:
        low, high = self.least_workers() - 1, self.least_workers()
        while self.idleness(policy, high) > _ENOUGH:
            if high >= min(16 * self.least_workers(), _MOST_WORKERS):
                return None
            low, high = high, min(2 * high, _MOST_WORKERS)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.idleness(policy, middle) > _ENOUGH else (low, middle)
        return high


def answer(path: str, batch_size: int | None, step: float | None, counts: Sequence[int]) -> str:
    try:
        profile = _profile.read(path)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    except OSError as error:
        raise ValueError(error) from None
    _, states = profile.seen()
    if not len(states):
        raise ValueError(f"{path} holds no costs")
    if len(states) > _MOST_KEYS:
        states = np.random.default_rng(0).choice(states, _MOST_KEYS, replace=False)
    wall, cpu = np.frombuffer(_core.decode_costs(states.tobytes())).reshape(-1, 2).T
    batch_size = batch_size or profile.batch_size
    # A step grows with the batch, unless the user knows better.
    step = step or profile.step * batch_size / max(profile.batch_size, 1)
    if step <= 0 or batch_size <= 0:
        raise ValueError(f"{path} does not tell the job's pace; give --batch-size and --step")
    job = Job(wall.copy(), batch_size, step)
    needed = {policy: job.workers_needed(policy) for policy in POLICIES}
    counts = sorted(set(counts or [job.least_workers(), *filter(None, needed.values())]))
    cores = cpu.mean() * batch_size / step
    lines = [
        f"{profile.dataset}: {wall.mean() * 1e3:.3g} ms a sample, batches of {batch_size}, "
        f"steps of {step * 1e3:,.1f} ms",
        "",
        "Simulated idleness, with persistent workers and a core for each",
        "".join(f"{name:>14}" for name in ("workers", *POLICIES)),
        *(
            f"{count:>14}" + "".join(f"{job.idleness(policy, count):>14.1%}" for policy in POLICIES)
            for count in counts
        ),
        f"{f'for {_ENOUGH:.1%}':>14}"
        + "".join(f"{count or 'out of reach':>14}" for count in needed.values()),
        "",
        "Out of reach: the wait at each epoch's start, or for a single sample, is more than that.\n"
        * (None in needed.values())
        + f"The samples keep {cores:.1f} cores busy, besides the trainer's own.",
    ]
    return "\n".join(lines)

"""`headrace simulate`: how many workers, and cores, does a profiled job need?"""

import argparse
from collections.abc import Sequence

import numpy as np

from headrace._report.simulation import ENOUGH, POLICIES, Workload
from headrace._runtime import cost_file

_MOST_KEYS = 200_000


def _answer(path: str, batch_size: int | None, step: float | None, counts: Sequence[int]) -> str:
    try:
        profile = cost_file.read(path)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    except OSError as error:
        raise ValueError(error) from None
    _, states = cost_file.seen(profile.keys, profile.states)
    if not len(states):
        raise ValueError(f"{path} holds no costs")
    if len(states) > _MOST_KEYS:
        states = np.random.default_rng(0).choice(states, _MOST_KEYS, replace=False)
    wall, cpu = (cost_file.decode(states)[kind] for kind in ("wall", "cpu"))
    batch_size = batch_size or profile.batch_size
    # A step grows with the batch, unless the user knows better.
    step = step or profile.step * batch_size / max(profile.batch_size, 1)
    if step <= 0 or batch_size <= 0:
        raise ValueError(f"{path} does not tell the job's pace; give --batch-size and --step")
    workload = Workload(wall.copy(), batch_size, step)
    needed = {policy: workload.workers_needed(policy) for policy in POLICIES}
    counts = sorted(set(counts or [workload.least_workers(), *filter(None, needed.values())]))
    cores = cpu.mean() * batch_size / step
    lines = [
        f"{profile.dataset}: {wall.mean() * 1e3:.3g} ms a sample, batches of {batch_size}, "
        f"steps of {step * 1e3:,.1f} ms",
        "",
        "Simulated idleness, with persistent workers and a core for each",
        "".join(f"{name:>14}" for name in ("workers", *POLICIES.values())),
        *(
            f"{count:>14}"
            + "".join(f"{workload.idleness(policy, count):>14.1%}" for policy in POLICIES)
            for count in counts
        ),
        f"{f'for {ENOUGH:.1%}':>14}"
        + "".join(f"{count or 'out of reach':>14}" for count in needed.values()),
        "",
        "Out of reach: the wait at each epoch's start, or for a single sample, is more than that.\n"
        * (None in needed.values())
        + f"The samples keep {cores:.1f} cores busy, besides the trainer's own.",
    ]
    return "\n".join(lines)


def run(options: argparse.Namespace) -> None:
    print(_answer(options.profile, options.batch_size, options.step, options.workers))

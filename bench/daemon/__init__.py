"""The daemon's figures, with real processes on loopback; and how far remote workers carry."""

from collections.abc import Callable
from typing import Any

from .. import isolation
from ..loaders import against_limits
from . import fairness, reach, sharing, storm, transfer, unedited


def run(paths: list[str], seed: int, announce: Callable[[str], None]) -> dict[str, Any]:
    def measure(text: str, function: Callable[..., Any], *arguments: Any) -> Any:
        announce(f"daemon: {text}")
        return isolation.in_fresh_interpreter(function, *arguments)

    results = {
        "sharing": measure("one job and four", sharing.run, paths),
        "transfer": measure("large batches over TCP", transfer.run),
        "fairness": measure("two datasets", fairness.run),
        "storm": measure("32 jobs that die", storm.run, seed),
        "reach": measure("remote workers", reach.run, seed),
    }
    shared, sent, fair, stormy, reached = results.values()
    own = measure("four jobs of an ordinary dataset", sharing.run, paths, True)
    three = measure("one unedited run and three", unedited.run, paths)
    least = {
        "four jobs' images a second, times four loaders'": (shared["four_times_loaders"], 3),
        "the same for the own_class habit": (own["four_times_loaders"], 3),
        "one job's rate over ipc, % of a loader's": (100 * shared["one_times_loader"], 90),
        "ready batches over TCP, % of a plain socket": (100 * sent["ready_times_socket"], 60),
    }
    most = {
        "four jobs' CPU with the daemon's, times one's": (shared["four_cpu_times_one"], 1.3),
        "three unedited runs' preprocessing, times one's": (three, 1.3),
        "worker time off its weight, %": (100 * fair["worst_deviation"], 5),
        "throughput lost to sharing the workers, %": (100 * fair["worst_loss"], 2),
        "jobs that lost or repeated a sample": (stormy["faulty_jobs"], 0),
        "growth of the daemon's memory, %": (100 * stormy["memory_growth"], 5),
        "growth of its descriptors": (stormy["descriptor_growth"], 0),
    }
    if small := reached.get("150 kB"):
        most["the trainer's CPU for 150 kB from Ray, ms"] = 1e3 * small["relay_seconds"], 0.25
        most[f"idleness with {reach.MANY} actors, % (simulated)"] = 100 * small["idleness"], 2.5
    return {**results, "figures": {**against_limits(least, at_least=True), **against_limits(most)}}

"""Detection, speech and volumes: Headrace's pipeline beside a competently written torch dataset
that does the same work. Each takes real data, or makes some up."""

import importlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from .. import contest
from ..context import Context
from ..loaders import (
    HEADRACE,
    TORCH,
    TORCH_TUNED,
    BenchError,
    MissingError,
    against_limits,
    epoch_of,
    make_loader,
)
from ..photos import WORKERS
from ..turns import Target, compare

TARGETS = {"detection": 2, "speech": 2, "volumes": 3}
LOAD = 0.8
MOST_IDLENESS = 3  # in percent, at that load


def load(name: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise MissingError(f"{name} needs {error.name}: pip install 'headrace[bench]'") from None


def feed(
    title: str,
    openers: Mapping[str, contest.Opener],
    rates: dict[str, Any],
    batch_size: int,
    context: Context,
) -> dict[str, Any]:
    """With an accelerator that asks for a little less than the fastest of them has given."""
    best = max(
        row["samples_per_second"] for name, row in rates["loaders"].items() if name in openers
    )
    accelerator = contest.Accelerator(batch_size / best / LOAD)
    trials = {
        name: partial(contest.trial, opener, accelerator, rates["samples"], 1)
        for name, opener in openers.items()
    }
    return contest.run(title, trials, context)


def run(name: str, given: Path | None, context: Context) -> dict[str, Any]:
    workload = load(name)
    context.announce(f"{name}: preparing the data")
    (context.scratch / name).mkdir()
    try:
        theirs, ours = workload.datasets(given, context.scratch / name)
    except ValueError as error:
        raise BenchError(str(error)) from None
    size, collate = workload.BATCH_SIZE, workload.COLLATE
    datasets = {TORCH: theirs, TORCH_TUNED: theirs, HEADRACE: ours}
    epochs = {
        loader: epoch_of(make_loader(loader, datasets[loader], size, WORKERS, True, collate))
        for loader in (TORCH, HEADRACE)
    }
    targets = [Target(HEADRACE, TARGETS[name], [TORCH])]
    result = compare(name, epochs, len(ours), targets, context.announce)
    epochs.clear()
    openers = {
        loader: partial(contest.open_loader, loader, (dataset, size, WORKERS), collate_fn=collate)
        for loader, dataset in datasets.items()
    }
    fed = feed(name, openers, result, size, context)
    ours, theirs = ({n: one["median"] for n, one in fed[way].items()} for way in (HEADRACE, TORCH))
    most = {"idleness, %": (100 * ours["idleness"], MOST_IDLENESS)}
    if name == "detection":
        most["memory, times torch's"] = ours["memory_bytes"] / theirs["memory_bytes"], 1
    data = "made up" if given is None else "real"
    return {**result, "data": data, "fed": fed, "figures": against_limits(most)}

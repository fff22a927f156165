"""Detection, speech and volumes: Headrace's pipeline beside a competently written torch dataset
that does the same work. Each takes real data, or makes some up."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..loaders import HEADRACE, TORCH, BenchError, make_loader
from ..photos import WORKERS
from ..turns import Target, compare, epoch_of

TARGETS = {"detection": 2, "speech": 2, "volumes": 3}


def load(name: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise BenchError(f"{name} needs {error.name}: pip install 'headrace[bench]'") from None


def run(
    name: str, given: Path | None, scratch: Path, announce: Callable[[str], None]
) -> dict[str, Any]:
    workload = load(name)
    (scratch / name).mkdir()
    try:
        theirs, ours = workload.datasets(given, scratch / name)
    except ValueError as error:
        raise BenchError(str(error)) from None
    epochs = {
        loader: epoch_of(
            make_loader(loader, dataset, workload.BATCH_SIZE, WORKERS, True, workload.COLLATE)
        )
        for loader, dataset in ((TORCH, theirs), (HEADRACE, ours))
    }
    result = compare(name, epochs, len(ours), [Target(HEADRACE, TARGETS[name], [TORCH])], announce)
    return {**result, "data": "made up" if given is None else ascii(str(given))}

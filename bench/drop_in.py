"""What changing the import gains, on datasets that nobody has edited."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils import data

import headrace

from . import habits
from .context import Context
from .loaders import HEADRACE, TORCH, Epoch, against_limits
from .photos import BATCH_SIZE, WORKERS
from .turns import Target, compare

_Make = Callable[[list[str], Path], habits.Habit]

# Times torch's rate.
TARGETS: dict[_Make, float] = {
    habits.own_class: 3.0,
    habits.hugging_face: 2.6,
    habits.web_dataset: 2.4,
    habits.timm_recipe: 2.0,
    habits.multi_crop: 1.8,
    habits.tensor_v2: 1.5,
    habits.opencv: 1.0,
}
MEAN_TARGET = 2.0
# Nothing was tuned on these.
OTHERS: dict[_Make, float] = dict.fromkeys(
    (
        habits.database,
        habits.exif_handling,
        habits.folder_subclass,
        habits.by_hand,
        habits.with_a_mask,
    ),
    2.2,
)


def _epoch(kind: Any, habit: habits.Habit, **options: Any) -> Epoch:
    options = {"shuffle": True, "num_workers": WORKERS, **habit[1], **options}
    loader = kind(habit[0], BATCH_SIZE, persistent_workers=True, **options)
    return lambda: ((batch[-1].tolist(), batch) for batch in loader)


def _measure(make: _Make, target: float, context: Context) -> dict[str, Any]:
    folder = context.scratch / make.__name__
    folder.mkdir()
    habit = make(context.photos, folder)
    epochs = {
        TORCH: _epoch(data.DataLoader, habit),
        HEADRACE: _epoch(headrace.DataLoader, habit, work_ahead=False),
    }
    targets = [Target(HEADRACE, target, [TORCH])]
    return compare(make.__name__, epochs, len(context.photos), targets, context.announce)


def run(context: Context) -> dict[str, Any]:
    found, missing = {}, {}
    for make, target in (TARGETS | OTHERS).items():
        try:
            found[make.__name__] = _measure(make, target, context)
        except ImportError as error:
            missing[make.__name__] = f"it needs {error.name}"
    listed = [found.get(make.__name__) for make in TARGETS]
    figures = {}
    if all(listed):
        mean = statistics.geometric_mean(one["targets"][0]["times"] for one in listed if one)
        figures = against_limits(
            {"the geometric mean of the first seven": (mean, MEAN_TARGET)}, True
        )
    return {"habits": found, "figures": figures, "not_run": missing, "data": context.photos_used}

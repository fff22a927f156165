"""What changing the import gains, on datasets that nobody has edited."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils import data

import headrace

from . import habits
from .context import Context
from .isolation import in_fresh_interpreter
from .loaders import HEADRACE, HEADRACE_PYTHON, TORCH, Epoch, against_limits
from .photos import BATCH_SIZE, WORKERS
from .processes import held_bytes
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
LEAST_WITHOUT_GAIN = 0.98  # times the rate with native=False
WEIGHED = (habits.own_class, habits.hugging_face, habits.web_dataset)  # for their memory

_SLOWER = 1.5  # the trainer's step, times what a batch takes under torch
_LOOK_SECONDS = 0.03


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


def _without_gain(context: Context) -> float:
    habit = habits.thumbnails(context.photos, context.scratch)
    epochs = {
        name: _epoch(headrace.DataLoader, habit, work_ahead=False, native=native)
        for name, native in ((HEADRACE_PYTHON, False), (HEADRACE, "auto"))
    }
    targets = [Target(HEADRACE, LEAST_WITHOUT_GAIN, [HEADRACE_PYTHON])]
    found = compare("thumbnails", epochs, len(habit[0]), targets, context.announce)
    return float(found["targets"][0]["times"])


def _peak_bytes(name: str, habit_name: str, paths: list[str], folder: str, step: float) -> int:
    """What the loader adds. The trainer is the slower, so the queues are full."""
    habit = getattr(habits, habit_name)(paths, Path(folder))
    before, peak = held_bytes(os.getpid()), 0
    is_torch = name == TORCH
    options = {} if is_torch else {"work_ahead": False}
    epoch = _epoch(data.DataLoader if is_torch else headrace.DataLoader, habit, **options)
    batches = (batch for _ in range(3) for batch in epoch())
    for _batch in batches:
        step_ends = time.monotonic() + step
        while (now := time.monotonic()) < step_ends - _LOOK_SECONDS:
            peak = max(peak, held_bytes(os.getpid()) - before)
            time.sleep(max(now + _LOOK_SECONDS - time.monotonic(), 0))
        time.sleep(max(step_ends - time.monotonic(), 0))
    return peak


def _memory_share(make: _Make, rates: dict[str, Any], context: Context) -> float:
    context.announce(f"{make.__name__}: memory")
    step = _SLOWER * BATCH_SIZE / rates[TORCH]["samples_per_second"]
    arguments = make.__name__, context.photos, str(context.scratch / make.__name__), step
    ours, theirs = (in_fresh_interpreter(_peak_bytes, one, *arguments) for one in (HEADRACE, TORCH))
    return float(ours / theirs)


def run(context: Context) -> dict[str, Any]:
    found, missing = {}, {}
    for make, target in (TARGETS | OTHERS).items():
        try:
            found[make.__name__] = _measure(make, target, context)
        except ImportError as error:
            missing[make.__name__] = f"it needs {error.name}"
    listed = [found.get(make.__name__) for make in TARGETS]
    least = {}
    if all(listed):
        mean = statistics.geometric_mean(one["targets"][0]["times"] for one in listed if one)
        least["the geometric mean of the first seven"] = mean, MEAN_TARGET
    if habits.own_class.__name__ in found:
        title = "32 x 32 images of which nothing is deferred, times native=False"
        least[title] = _without_gain(context), LEAST_WITHOUT_GAIN
    most = {
        f"memory for {make.__name__}, times torch's": (
            _memory_share(make, found[make.__name__]["loaders"], context),
            1.0,
        )
        for make in WEIGHED
        if make.__name__ in found
    }
    figures = against_limits(least, True) | against_limits(most)
    return {"habits": found, "figures": figures, "not_run": missing, "data": context.photos_used}

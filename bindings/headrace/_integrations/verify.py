"""headrace.verify: does Headrace give, on this dataset, what torch's loader gives?"""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils import data

from headrace._base import seeding
from headrace._base.differences import NATIVE_LEVELS, differences
from headrace._epoch import sampler_state
from headrace._epoch.state import state_of
from headrace._loader import DataLoader, loader_with
from headrace._plan.datasets import fetches_batches
from headrace._plan.decide import engine_for_dataset, require_engine
from headrace._plan.decisions import Decisions, Engine, Native
from headrace._plan.options import Options
from headrace._plan.randomness import owned_generators
from headrace._plan.settings import Settings

_MOST_DIFFERENCES = 10
_UNSEEN = (
    "It cannot see later batches, later epochs or other ranks, nor whether your program counts on "
    "the order. Outside torch's order, both loaders were seeded for each sample, as Headrace is."
)


class _Raised(str):
    """It stands in the place of a batch."""


@dataclasses.dataclass(frozen=True)
class Verification:
    """What `verify` returns. It is true if batches were compared, and nothing differs."""

    batches: int
    differences: list[str]
    _failed: int = dataclasses.field(default=0, repr=False)  # of the batches, under both loaders

    def __bool__(self) -> bool:
        return not self.differences and self.batches > self._failed

    def __str__(self) -> str:
        if not self.differences:
            failed = f" {self._failed} batches raised the same error under both." * bool(
                self._failed
            )
            if not self:
                return f"Nothing was compared.{failed or ' The loader gives no batch.'}"
            count = self.batches - self._failed
            same = f"Headrace gave what torch gives, in all {count} batches compared."
            return f"{same}{failed}\n{_UNSEEN}"
        return "\n  ".join(
            [
                f"Headrace and torch differ, within {self.batches} batches:",
                *self.differences,
                "The usual cause is state that the dataset or collate_fn keeps from one sample to "
                'the next. order="torch" keeps it as under torch.',
            ]
        )


def _batch_differences(ours: Any, theirs: Any, decisions: Decisions) -> Iterator[str]:
    """Native pixels are a sample's first field, unless a collate_fn has moved them."""
    tolerance = decisions.pixel_level * NATIVE_LEVELS
    has_fields = isinstance(ours, list | tuple) and type(ours) is type(theirs)
    if decisions.python_collation or not has_fields or len(ours) != len(theirs):
        yield from differences(ours, theirs, "batch", tolerance)
        return
    for index, pair in enumerate(zip(ours, theirs, strict=True)):
        yield from differences(pair[0], pair[1], f"batch[{index}]", 0 if index else tolerance)


class _Seeded(data.Dataset[Any]):
    """Makes a batch in one worker as torch does, but with the seeds that Headrace gives."""

    salts: list[int]
    seeder: seeding.Seeder

    def __init__(self, settings: Settings) -> None:
        self.dataset, self.collate_fn = settings.dataset, settings.collate_fn
        self.worker_init_fn, self.batched = settings.worker_init_fn, settings.batched

    def __getitem__(self, task: Any) -> Any:
        original, keys, seeds, collate_seeds = task
        samples = []
        fetches = self.batched and fetches_batches(self.dataset)
        for key, seed in () if fetches else zip(keys, seeds, strict=True):
            self.seeder.seed(*seed)
            samples.append(self.dataset[key])
        self.seeder.seed(*collate_seeds)
        if fetches:
            samples = self.dataset.__getitems__(original)
        return self.collate_fn(samples if self.batched else samples[0])


def _show_users_dataset(worker: int) -> None:
    info: Any = data.get_worker_info()
    seeded = info.dataset
    object.__setattr__(info, "dataset", seeded.dataset)
    if seeded.worker_init_fn is not None:
        seeded.worker_init_fn(worker)
    owned = owned_generators(seeded.dataset, seeded.collate_fn)
    seeded.seeder = seeding.Seeder(seeding.VERSION, seeded.salts, owned)


def _unchanged(batch: Any) -> Any:
    return batch


def _outcomes(loader: Any, count: int) -> Iterator[Any]:
    """Batches, with the type of an error in the place of a batch that raises."""
    iterator = iter(loader)
    for _ in range(count):
        try:
            yield next(iterator)
        except StopIteration:
            return
        except Exception as error:
            yield _Raised(f"<{type(error).__name__} raised>")


def _runtime_pair(settings: Settings, count: int) -> tuple[Any, Any, Sequence[Any]]:
    drawn = list(itertools.islice(settings.index_sampler, count))
    settings = settings.replace(order="strict", index_sampler=drawn)
    ours = loader_with(settings)
    # The seeds come from a first epoch, which is then run again with the same base seed.
    start = sampler_state.save_start(settings)
    with sampler_state.back_at(settings, start):
        iterator = iter(ours)
    runtime = iterator.runtime
    runtime.begin_epoch(iterator.base_seed, 1)
    tasks = []
    for number, original in enumerate(drawn):
        keys = list(original) if settings.batched else [original]
        seeds = [(one.seed, one.fixed_seed) for one in runtime.draw(keys)]
        tasks.append((original, keys, seeds, runtime.collate_seeds(number)))
    del iterator
    sampler_state.load_samplers(settings, start["samplers"])
    theirs = settings.replace(
        dataset=_Seeded(settings),
        batched=False,
        index_sampler=tasks,
        collate_fn=_unchanged,
        worker_init_fn=_show_users_dataset,
    )
    return ours, theirs.stock_loader(), drawn


def _with_own_dataset(settings: Settings) -> Settings:
    """Reading a stream may change it, and without workers no copy stands between."""
    if settings.is_stream and not settings.num_workers:
        with contextlib.suppress(TypeError):
            return settings.replace(dataset=copy.deepcopy(settings.dataset))
    return settings


def _compare(settings: Settings, batches: int, on_runtime: bool) -> tuple[Verification, Decisions]:
    before = sampler_state.save_start(settings)
    with sampler_state.back_at(settings, before):
        try:
            drawn: Sequence[Any] = ()
            if on_runtime:
                ours, theirs, drawn = _runtime_pair(settings, batches)
            else:
                ours = loader_with(_with_own_dataset(settings))
                theirs = _with_own_dataset(settings).stock_loader()
            start = sampler_state.save_start(settings)
            with sampler_state.back_at(settings, start):
                made = list(_outcomes(ours, batches))
            if on_runtime and (session := state_of(ours).session):
                theirs.dataset.salts = session.resources.salts.peek() or []
            with sampler_state.back_at(settings, start):
                expected = list(_outcomes(theirs, batches))
        finally:
            sampler_state.load_samplers(settings, before["samplers"])
    decisions = state_of(ours).decisions(Settings.of(ours))
    found = [] if len(made) == len(expected) else ["the numbers of batches differ"]
    for number, pair in enumerate(zip(made, expected, strict=False)):
        keys = f" (keys {drawn[number]!r:.80})" if drawn else ""
        for text in _batch_differences(pair[0], pair[1], decisions):
            found.append(f"batch {number}{keys}: {text}")
    failed = sum(isinstance(batch, _Raised) for batch in made)
    return Verification(len(made), found[:_MOST_DIFFERENCES], failed), decisions


def verify(loader: DataLoader[Any], batches: int = 8) -> Verification:
    """Makes the first batches with Headrace and with torch's loader, and compares them.

    Both get the same keys and the same seed for each sample, so random augmentation is compared
    too. The loader, its sampler's generator and the caller's random state are left as they were.
    """
    if not isinstance(loader, data.DataLoader) or getattr(type(loader), "plan", None) is None:
        raise TypeError(f"verify() takes a headrace.DataLoader, not {type(loader).__name__}")
    given = Settings.of(loader)
    require_engine(given, "verify()")
    on_runtime = engine_for_dataset(given)[0].value is Engine.RUNTIME
    settings = given.replace(
        options=Options(order="torch", native=given.options.native),
        num_workers=int(given.num_workers),
        persistent_workers=False,
        in_order=True,
        profiled=False,
    )
    result, decisions = _compare(settings, batches, on_runtime)
    has_python = decisions.python_collation or decisions.native.value is Native.PROCESSES
    if result and decisions.pixel_level and has_python:
        # The tolerance must not hide what Python's steps do differently.
        result, _ = _compare(settings.replace(native=False), batches, on_runtime)
    return result

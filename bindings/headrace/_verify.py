"""headrace.verify: does Headrace give, on this dataset, what torch's loader gives?"""

import contextlib
import copy
import dataclasses
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils.data.dataloader import DataLoader as StockLoader

from headrace import _inspect, _randomness
from headrace._loader import DataLoader, copy_of
from headrace._plan import torch_reason

_MOST_DIFFERENCES = 10
_NATIVE_LEVELS = 2


@dataclasses.dataclass(frozen=True)
class Verification:
    """What `verify` returns. It is true if nothing differs."""

    batches: int
    differences: list[str]

    def __bool__(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        if self:
            return f"Headrace gave what torch gives, in all {self.batches} batches compared."
        return "\n  ".join(
            [
                f"Headrace and torch differ, within {self.batches} batches:",
                *self.differences,
                "The usual cause is a generator or other state that the dataset or collate_fn "
                'owns. order="torch" keeps it as under torch.',
            ]
        )


def _array_differences(ours: Any, theirs: Any, tolerance: float) -> Iterator[str]:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        yield f"is {ours.dtype} {tuple(ours.shape)}, not {theirs.dtype} {tuple(theirs.shape)}"
        return
    levels = {torch.float32: tolerance, torch.uint8: _NATIVE_LEVELS * bool(tolerance)}
    try:
        if isinstance(ours, torch.Tensor):
            atol = levels.get(ours.dtype, 0)
            torch.testing.assert_close(ours, theirs, rtol=0, atol=atol, equal_nan=True)
        else:
            np.testing.assert_array_equal(ours, theirs)
    except AssertionError as error:
        lines = [line for line in str(error).splitlines() if "lements" in line or "bsolute" in line]
        yield "has other values: " + "; ".join(lines)


def _differences(ours: Any, theirs: Any, where: str, tolerance: float) -> Iterator[str]:
    if type(ours) is not type(theirs):
        yield f"{where} is {type(ours).__name__}, not {type(theirs).__name__}"
    elif isinstance(ours, torch.Tensor | np.ndarray | np.generic):
        yield from (f"{where} {text}" for text in _array_differences(ours, theirs, tolerance))
    elif isinstance(ours, Mapping) and list(ours) == list(theirs):
        for name in ours:
            yield from _differences(ours[name], theirs[name], f"{where}[{name!r}]", tolerance)
    elif isinstance(ours, list | tuple) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _differences(pair[0], pair[1], f"{where}[{index}]", tolerance)
    elif isinstance(ours, Mapping | list | tuple):
        yield f"{where} has other keys or another length"
    elif hasattr(ours, "__dict__") and (
        dataclasses.is_dataclass(ours) or inspect.getattr_static(ours, "__eq__") is object.__eq__
    ):
        yield from _differences(vars(ours), vars(theirs), f"vars({where})", tolerance)
    elif ours != theirs and repr(ours) != repr(theirs):
        yield f"{where} is {ours!r:.80}, not {theirs!r:.80}"


class _Seeded(data.Dataset[Any]):
    """Makes a batch in one worker as torch does, but with the seeds that Headrace gives."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset, self.collate_fn = loader.dataset, loader.collate_fn
        self.worker_init_fn, self.batched = loader.worker_init_fn, loader.batch_sampler is not None

    def __getitem__(self, task: Any) -> Any:
        original, keys, seeds, collate_seed = task
        samples = []
        fetches = self.batched and _inspect.fetches_batches(self.dataset)
        for key, seed in () if fetches else zip(keys, seeds, strict=True):
            _randomness.seed_globals(seed)
            samples.append(self.dataset[key])
        _randomness.seed_globals(collate_seed)
        if fetches:
            samples = self.dataset.__getitems__(original)  # type: ignore[attr-defined]
        return self.collate_fn(samples if self.batched else samples[0])


def _show_users_dataset(worker: int) -> None:
    info: Any = data.get_worker_info()
    seeded = info.dataset
    object.__setattr__(info, "dataset", seeded.dataset)
    if seeded.worker_init_fn is not None:
        seeded.worker_init_fn(worker)


def _unchanged(batch: Any) -> Any:
    return batch


def _stock_loader(loader: Any, **changes: Any) -> Any:
    """A stock loader, even after patch()."""
    stock = object.__new__(StockLoader)
    stock.__init__(**{"multiprocessing_context": loader.multiprocessing_context, **changes})  # type: ignore[misc]
    return stock


def _outcomes(loader: Any, count: int) -> Iterator[Any]:
    """Batches, with the type of an error in the place of a batch that raises."""
    iterator = iter(loader)
    for _ in range(count):
        try:
            yield next(iterator)
        except StopIteration:
            return
        except Exception as error:
            yield f"<{type(error).__name__} raised>"


def _copy(loader: DataLoader[Any]) -> DataLoader[Any]:
    ours = copy_of(loader)
    vars(ours).update(order=loader.order, native=loader.native, num_workers=int(loader.num_workers))
    return ours


def _runtime_pair(loader: DataLoader[Any], count: int) -> tuple[Any, Any, Sequence[Any]]:
    drawn = list(itertools.islice(loader._index_sampler, count))
    batched = loader.batch_sampler is not None
    ours = _copy(loader)
    vars(ours).update(order="strict", persistent_workers=False)
    vars(ours).update({"batch_sampler" if batched else "sampler": drawn})
    # The seeds come from a first epoch, which is then run again with the same base seed.
    start = _randomness.save_start(ours)
    with _randomness.back_at(ours, start):
        iterator: Any = iter(ours)
    runtime = iterator._runtime
    runtime.begin_epoch(iterator._base_seed, 1)
    tasks = []
    for number, original in enumerate(drawn):
        keys = list(original) if batched else [original]
        seeds = [seed for _, seed in runtime.draw(keys)]
        tasks.append((original, keys, seeds, runtime.collate_seed(number)))
    del iterator
    _randomness.load_samplers(ours, start["samplers"])
    theirs = _stock_loader(
        loader,
        dataset=_Seeded(loader),
        batch_size=None,
        sampler=tasks,
        num_workers=loader.num_workers,
        collate_fn=_unchanged,
        worker_init_fn=_show_users_dataset,
        generator=loader.generator,
    )
    return ours, theirs, drawn


def _torch_pair(loader: DataLoader[Any]) -> tuple[Any, Any]:
    ours = _copy(loader)
    vars(ours).update(persistent_workers=False, in_order=True)
    theirs = object.__new__(StockLoader)
    vars(theirs).update(vars(ours))
    if not loader.num_workers and isinstance(loader.dataset, data.IterableDataset):
        # Reading it may change it, and no worker's copy stands between.
        for contender in (ours, theirs):
            with contextlib.suppress(TypeError):
                vars(contender).update(dataset=copy.deepcopy(loader.dataset))
    return ours, theirs


def verify(loader: DataLoader[Any], batches: int = 8) -> Verification:
    """Makes the first batches with Headrace and with torch's loader, and compares them.

    Both get the same keys and the same seed for each sample, so random augmentation is compared
    too. The loader, its sampler's generator and the caller's random state are left as they were.
    """
    if not isinstance(loader, DataLoader):
        raise TypeError(f"verify() takes a headrace.DataLoader, not {type(loader).__name__}")
    before = _randomness.save_start(loader)
    with _randomness.back_at(loader, before):
        try:
            drawn: Sequence[Any] = ()
            if torch_reason(loader):
                ours, theirs = _torch_pair(loader)
            else:
                ours, theirs, drawn = _runtime_pair(loader, batches)
            start = _randomness.save_start(loader)
            results = []
            for contender in (ours, theirs):
                with _randomness.back_at(loader, start):
                    results.append(list(_outcomes(contender, batches)))
        finally:
            _randomness.load_samplers(loader, before["samplers"])
    tolerance = ours.plan()._pixel_level * _NATIVE_LEVELS
    found = [] if len(results[0]) == len(results[1]) else ["the numbers of batches differ"]
    for number, pair in enumerate(zip(*results, strict=False)):
        keys = f" (keys {drawn[number]!r:.80})" if drawn else ""
        for text in _differences(pair[0], pair[1], "batch", tolerance):
            found.append(f"batch {number}{keys}: {text}")
    return Verification(len(results[0]), found[:_MOST_DIFFERENCES])

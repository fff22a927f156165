"""A sample's error on its way to the user, and what takes the sample's place under on_error."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace._base.arguments import length
from headrace._base.transport import key_number
from headrace._compat.processes import wrap_exception
from headrace._plan import datasets, samplers
from headrace._plan.settings import Settings
from headrace._worker.makers import BatchedMaker, IndexedMaker

_MOST_REPLACEMENTS = 32


def as_exception(problem: Any, keys: Sequence[Any]) -> Exception:
    """From a worker's exception, from one of unpickling, or from the runtime's own words."""
    if isinstance(problem, str):
        return RuntimeError(problem)
    if isinstance(problem, Exception):
        error = RuntimeError(
            f"what a worker made of the keys {keys!r} cannot be unpickled: {problem!r}"
        )
        error.__cause__ = problem
        return error
    try:
        problem.reraise()
    except Exception as raised:
        return raised.with_traceback(None)
    raise AssertionError("ExceptionWrapper.reraise returned")


@dataclass
class PendingFailure:
    """A failed sample whose batch has not yet been delivered."""

    key: Any
    problem: Any
    replacement: tuple[Any, ...] = ()  # the key that stands in, if one does
    candidates: Iterator[Any] = field(default_factory=lambda: iter(()))

    def try_next(self) -> bool:
        self.replacement = next(((key,) for key in self.candidates), ())
        return bool(self.replacement)


class ErrorPolicy:
    """It is the same in the trainer and in a worker."""

    def __init__(self, settings: Settings) -> None:
        self.replaces = settings.options.on_error == "replace"
        self.population = samplers.population(settings) if self.replaces else None
        self._indices = range(length(settings.dataset) or 0)

    def _candidates(self, key: Any, seed: int, batch: Sequence[Any]) -> Iterator[Any]:
        rng = random.Random(seed)
        pools = [self.population] if self.population is not None else [batch]
        if self.population is None and isinstance(key, int):
            pools.append(self._indices)
        for pool in pools:
            for index in rng.sample(range(len(pool)), min(len(pool), _MOST_REPLACEMENTS)):
                if key_number(pool[index]) != key_number(key):
                    yield pool[index]

    def open(self, key: Any, problem: Any, seed: int, batch: Sequence[Any]) -> PendingFailure:
        candidates = self._candidates(key, seed, batch) if self.replaces else iter(())
        return PendingFailure(key, problem, candidates=candidates)


class TolerantFetcher:
    """on_error in torch's order. It gives a batch, or None, and an entry for each key."""

    def __init__(
        self,
        dataset: Any,
        collate_fn: Any,
        batched: bool,
        policy: ErrorPolicy,
        seed: int,
        where: str,
        load: Callable[[Any], Any] | None = None,
    ) -> None:
        fetches = batched and datasets.fetches_batches(dataset, as_torch=True)
        self._maker = (BatchedMaker if fetches else IndexedMaker)(dataset, collate_fn, batched)
        self._maker.load = load or self._maker.load
        self._policy, self._seed, self._where = policy, seed, where

    def _load(
        self, key: Any, batch: Sequence[Any], load: Callable[[Any], Any]
    ) -> tuple[list[Any], PendingFailure | None]:
        try:
            return [load(key)], None
        except Exception:
            where = f"{self._where} while loading {datasets.name_sample(self._maker.dataset, key)}"
            failure = self._policy.open(
                key, wrap_exception(where), self._seed + key_number(key), batch
            )
        samples: list[Any] = []
        while not samples and failure.try_next():
            try:
                samples.append(load(*failure.replacement))
            except Exception:
                continue
        failure.candidates = iter(())  # so that it can be pickled
        return samples, failure

    def _fetch_whole(self, keys: list[Any]) -> tuple[list[Any], Any, list[PendingFailure | None]]:
        try:
            return keys, self._maker.fetch(keys), [None] * len(keys)
        except Exception:
            tried = [self._load(key, keys, self._probe) for key in keys]
        good = [key for found, _ in tried for key in found]
        return good, good and self._maker.fetch(good), [failure for _, failure in tried]

    def _probe(self, key: Any) -> Any:
        self._maker.fetch([key])
        return key

    def fetch(self, index: Any) -> tuple[Any, list[PendingFailure | None]]:
        keys = list(index) if self._maker.batched else [index]
        if isinstance(self._maker, BatchedMaker):
            good, samples, failures = self._fetch_whole(keys)
        else:
            tried = [self._load(key, keys, self._maker.load) for key in keys]
            good = samples = [sample for found, _ in tried for sample in found]
            failures = [failure for _, failure in tried]
        if keys and not good:
            return None, failures
        return self._maker.collate(samples), failures

"""on_error: what takes a failed sample's place, and the list of those that have failed."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch._utils import ExceptionWrapper
from torch.utils import data

from headrace import _inspect
from headrace._transport import key_number

if TYPE_CHECKING:
    from headrace._loader import DataLoader

_MOST_REPLACEMENTS = 32


def wrap_exception(where: str) -> ExceptionWrapper:
    """The exception being handled, in a form that is sure to reach the user."""
    wrapper: Any = ExceptionWrapper(where=where)
    try:
        pickle.dumps(wrapper.exc_type)
    except Exception:
        wrapper.exc_type = RuntimeError
    # Raised in the trainer's loop, it would end the epoch without a word.
    if issubclass(wrapper.exc_type, StopIteration):
        wrapper.exc_type = RuntimeError
    return wrapper  # type: ignore[no-any-return]


def as_exception(problem: ExceptionWrapper | Exception | str, keys: Sequence[Any]) -> Exception:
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


@dataclass(frozen=True)
class Failure:
    """An entry of `DataLoader.errors`."""

    key: Any
    path: str | None
    error: Exception
    replacement: Any = None


@dataclass
class Incident:
    """A failed sample whose batch has not yet been delivered."""

    key: Any
    problem: Any
    replacement: tuple[Any, ...] = ()  # the key that stands in, if one does
    candidates: Iterator[Any] = field(default_factory=lambda: iter(()))

    def try_next(self) -> bool:
        self.replacement = next(((key,) for key in self.candidates), ())
        return bool(self.replacement)


def _population(loader: DataLoader[Any]) -> Sequence[Any] | None:
    """The keys that the sampler draws from, where that is known."""
    sampler = _inspect.key_sampler(loader)
    if type(sampler) in (data.RandomSampler, data.SequentialSampler):
        return range(len(sampler.data_source))
    if type(sampler) is data.DistributedSampler:
        return range(len(sampler.dataset))  # type: ignore[arg-type]
    if type(sampler) is data.SubsetRandomSampler:
        return sampler.indices
    return (
        sampler if isinstance(sampler, list | tuple | range) and sampler is loader.sampler else None
    )


class Policy:
    """It is the same in the trainer and in torch's workers."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.replaces = loader.on_error == "replace"
        self.population = _population(loader) if self.replaces else None
        self._indices = range(_inspect.length(loader.dataset) or 0)

    def _candidates(self, key: Any, seed: int, batch: Sequence[Any]) -> Iterator[Any]:
        rng = random.Random(seed)
        pools = [self.population] if self.population is not None else [batch]
        if self.population is None and isinstance(key, int):
            pools.append(self._indices)
        for pool in pools:
            for index in rng.sample(range(len(pool)), min(len(pool), _MOST_REPLACEMENTS)):
                if key_number(pool[index]) != key_number(key):
                    yield pool[index]

    def open(self, key: Any, problem: Any, seed: int, batch: Sequence[Any]) -> Incident:
        candidates = self._candidates(key, seed, batch) if self.replaces else iter(())
        return Incident(key, problem, candidates=candidates)


def _reworded(error: Exception, text: str) -> Exception:
    try:
        return type(error)(f"{text}: {error}")
    except Exception:
        return RuntimeError(f"{text}: {error}")


class Ledger:
    """One epoch's failures. They count as their batches are delivered, so timing plays no part."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.policy = Policy(loader)
        self.failures: list[Failure] = []
        self._dataset, self._most = loader.dataset, loader.max_errors

    def enter(self, keys: Sequence[Any], incidents: Sequence[Incident | None]) -> list[Any]:
        """Lists a batch's failures, and returns the keys that it really holds."""
        held: list[Any] = []
        objection = None
        for key, incident in zip(keys, incidents, strict=True):
            held += (key,) if incident is None else incident.replacement
            if incident is None:
                continue
            error = as_exception(incident.problem, [key])
            if len(self.failures) >= self._most:
                text = f"more than max_errors={self._most} samples have failed in this epoch"
                objection = objection or _reworded(error, text)
                continue
            path = _inspect.path_of(self._dataset, key)
            self.failures.append(Failure(key, path, error, *incident.replacement))
            if self.policy.replaces and not incident.replacement:
                objection = objection or _reworded(error, "no other sample could replace this one")
        if objection is not None:
            raise objection
        return held


class TolerantFetcher:
    """on_error for torch's own iterators. It gives a batch, or None, and an entry for each key."""

    def __init__(self, fetcher: Any, policy: Policy, seed: int, where: str) -> None:
        self.dataset, self._collate = fetcher.dataset, fetcher.collate_fn
        self._batched, self._policy, self._seed, self._where = (
            fetcher.auto_collation,
            policy,
            seed,
            where,
        )

    def _load(
        self, key: Any, batch: Sequence[Any], load: Callable[[Any], Any]
    ) -> tuple[list[Any], Incident | None]:
        try:
            return [load(key)], None
        except Exception:
            where = f"{self._where} while loading {_inspect.name_sample(self.dataset, key)}"
            incident = self._policy.open(
                key, wrap_exception(where), self._seed + key_number(key), batch
            )
        samples: list[Any] = []
        while not samples and incident.try_next():
            try:
                samples.append(load(*incident.replacement))
            except Exception:
                continue
        incident.candidates = iter(())  # so that it can be pickled
        return samples, incident

    def _fetch_whole(self, keys: list[Any]) -> tuple[list[Any], Any, list[Incident | None]]:
        try:
            return keys, self.dataset.__getitems__(keys), [None] * len(keys)
        except Exception:
            tried = [self._load(key, keys, self._probe) for key in keys]
        good = [key for found, _ in tried for key in found]
        return good, good and self.dataset.__getitems__(good), [incident for _, incident in tried]

    def _probe(self, key: Any) -> Any:
        self.dataset.__getitems__([key])
        return key

    def fetch(self, index: Any) -> tuple[Any, list[Incident | None]]:
        keys = list(index) if self._batched else [index]
        if self._batched and _inspect.fetches_batches(self.dataset):
            good, samples, incidents = self._fetch_whole(keys)
        else:
            tried = [self._load(key, keys, self.dataset.__getitem__) for key in keys]
            good = samples = [sample for found, _ in tried for sample in found]
            incidents = [incident for _, incident in tried]
        if keys and not good:
            return None, incidents
        return self._collate(samples if self._batched else samples[0]), incidents

"""Whether a sample is the same each time that it is made with the same seeds.

It is not if the dataset makes or seeds a generator as it goes, and keeps that for later samples."""

import contextlib
import multiprocessing
import random
import weakref
from typing import Any

import numpy as np
import torch

from headrace._base import child, seeding
from headrace._base.arguments import length
from headrace._base.differences import differences
from headrace._compat import processes
from headrace._plan.randomness import owned_generators
from headrace._plan.settings import Settings

_SECONDS = 5.0
_KEYS_TRIED = 3
_SEEDS_TRIED = 8
_SEED = 0x5EED_1234_5678

_verdicts: list[tuple[list[weakref.ref[Any]], bool]] = []


def _become_worker(dataset: Any, number: int) -> None:
    seed = _SEED + number
    processes.publish_worker_info(id=number, num_workers=2, seed=seed, dataset=dataset)


def _repeats(dataset: Any, collate_fn: Any, key: int, seeder: seeding.Seeder, moves: bool) -> bool:
    """With `moves`, the last time is as if in another worker."""
    results = []
    for worker in (0, 0, int(moves)):
        _become_worker(dataset, worker)
        seeder.seed(_SEED, _SEED)
        made = [dataset[key], None]
        with contextlib.suppress(Exception):  # it may need other samples
            made[1] = collate_fn and collate_fn([made[0]] * 2)
        # A generator that is made anew for each sample is in the same state after each.
        states = (
            seeding.global_digests(),
            seeding.owned_digests(owned_generators(dataset, collate_fn)),
        )
        results.append((made, states))
    with contextlib.suppress(Exception):  # they cannot be compared
        return not any(any(differences(results[0], one, "")) for one in results[1:])
    return all(states == results[0][1] for _, states in results)


def _try(dataset: Any, collate_fn: Any, worker_init_fn: Any, moves: bool) -> bool:
    # A generator that each sample makes from entropy owes nothing to the earlier samples.
    vars(np.random.bit_generator)["randbits"] = lambda _: _SEED
    _become_worker(dataset, 0)
    random.seed(_SEED)
    np.random.seed(_SEED >> 32)
    torch.manual_seed(_SEED)
    if worker_init_fn is not None:
        worker_init_fn(0)
    seeder = seeding.Seeder(seeding.VERSION, [], owned_generators(dataset, collate_fn))
    count = length(dataset) or 1
    *others, last = ((count // 2 + step) % count for step in range(_KEYS_TRIED))
    for key in others:
        with contextlib.suppress(Exception):  # one sample may be bad
            return _repeats(dataset, collate_fn, key, seeder, moves)
    return _repeats(dataset, collate_fn, last, seeder, moves)


def samples_repeat(settings: Settings, with_collation: bool, moves: bool) -> bool:
    """It is tried once for a dataset. One that is too slow to try has the benefit of the doubt."""
    parts = [settings.dataset, settings.collate_fn]
    _verdicts[:] = [one for one in _verdicts if all(known() is not None for known in one[0])]
    for references, verdict in _verdicts:
        if all(known() is part for known, part in zip(references, parts, strict=True)):
            return verdict
    arguments = parts[0], parts[1] if with_collation else None, settings.worker_init_fn, moves
    try:
        context = settings.multiprocessing_context
        verdict = bool(child.ask(_try, *arguments, context=context, seconds=_SECONDS))
    except TimeoutError:
        verdict = True
    with contextlib.suppress(TypeError):  # a list, say
        _verdicts.append((list(map(weakref.ref, parts)), verdict))
    return verdict


def one_batch(settings: Settings, seed: int = _SEED) -> Any:
    """Of one sample, twice. This process becomes a worker."""
    dataset, count = settings.dataset, length(settings.dataset) or 1
    _become_worker(dataset, 0)
    if settings.worker_init_fn is not None:
        settings.worker_init_fn(0)
    owned = owned_generators(dataset, settings.collate_fn)
    seeding.Seeder(seeding.VERSION, [], owned).seed(seed, seed)

    def make(key: int) -> Any:
        if settings.batched and (fetch := getattr(dataset, "__getitems__", None)):
            return settings.collate_fn(fetch([key] * 2))
        return settings.collate_fn([dataset[key]] * 2 if settings.batched else dataset[key])

    for key in (0, count // 2):
        with contextlib.suppress(Exception):  # one sample may be bad
            return make(key)
    return make(count - 1)


def _varies(settings: Settings) -> bool:
    first, *others = (one_batch(settings, _SEED + step) for step in range(_SEEDS_TRIED))
    return any(any(differences(first, one, "")) for one in others)


def is_seen_to_be_random(settings: Settings, with_collation: bool) -> bool:
    with contextlib.suppress(TimeoutError):
        tried = settings if with_collation else settings.replace(collate_fn=lambda samples: samples)
        context = multiprocessing.get_context("fork")
        return bool(child.ask(_varies, tried, context=context, seconds=_SECONDS))
    return False

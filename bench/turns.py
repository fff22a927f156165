"""Contenders take turns, an epoch each, so that a noisy machine affects them alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .loaders import Epoch, check_exactly_once

ROUNDS = 9


class Target(NamedTuple):
    contender: str
    times: float
    rivals: Sequence[str]  # of which the fastest counts


def rate_of(name: str, epoch: Epoch, count: int) -> float:
    started = time.perf_counter()
    keys = [key for delivered, _ in epoch() for key in delivered]
    seconds = time.perf_counter() - started
    check_exactly_once(name, [torch.tensor(keys)], count)
    return count / seconds


def _judge(target: Target, rates: Mapping[str, list[float]]) -> dict[str, Any]:
    rival = max(target.rivals, key=lambda name: statistics.median(rates[name][1:]))
    pairs = zip(rates[target.contender][1:], rates[rival][1:], strict=True)
    ratios = [ours / theirs for ours, theirs in pairs]
    return {
        "contender": target.contender,
        "rival": rival,
        "times": statistics.median(ratios),
        "range": [min(ratios), max(ratios)],
        "target": target.times,
        "met": statistics.median(ratios) >= target.times,
    }


def compare(
    title: str,
    epochs: Mapping[str, Epoch],
    count: int,
    targets: Sequence[Target],
    announce: Callable[[str], None],
) -> dict[str, Any]:
    """The first epoch, with its start-up, is kept apart."""
    rates: dict[str, list[float]] = {name: [] for name in epochs}
    for turn in range(1 + ROUNDS):
        announce(f"{title}: round {turn} of {ROUNDS}")
        for name, epoch in epochs.items():
            rates[name].append(rate_of(name, epoch, count))
    return {
        "samples": count,
        "rounds": ROUNDS,
        "loaders": {
            name: {"samples_per_second": statistics.median(rest), "in_first_epoch": first}
            for name, (first, *rest) in rates.items()
        },
        "targets": [_judge(target, rates) for target in targets],
    }

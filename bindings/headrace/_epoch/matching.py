"""Whether a daemon serves the very dataset that a loader has, so that the loader can be its job."""

import contextlib
import os
import time
from dataclasses import dataclass
from typing import Any

from headrace import _core
from headrace._base import ranks
from headrace._base.arguments import length
from headrace._base.decision import Decision
from headrace._plan import descriptions, samplers
from headrace._plan.decide import decide
from headrace._plan.decisions import Engine, Order
from headrace._plan.descriptions import Description
from headrace._plan.options import NEEDING_KEYS
from headrace._plan.settings import Settings

_SECONDS_TO_APPEAR = 10  # for a daemon that was started together with the script

_awaited: set[str] = set()
_kinds: dict[str, Decision[type | None]] = {}  # by alias
_agreed: set[str] = set()


class NoMatchError(Exception):
    """With the reason."""


@dataclass(frozen=True)
class Match:
    name: str
    alias: str
    order: Order
    kind: type  # of a batch
    shard: tuple[int, int]
    shares_shuffle: bool  # with other ranks, whose epochs must then have the same numbers


def _served_at(url: str) -> list[dict[str, Any]]:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR * (url not in _awaited)
    _awaited.add(url)
    while True:
        try:
            return list(_core.ask_status(os.fsencode(url), None, None)["datasets"])
        except ConnectionError as error:
            if time.monotonic() >= deadline:
                raise NoMatchError(str(error)) from None
        time.sleep(0.1)


def _wanted_order(settings: Settings) -> Order:
    for name in NEEDING_KEYS:
        if getattr(settings.options, name) is not None:
            raise NoMatchError(f"{name}= is for a loader with workers of its own")
    decisions, _ = decide(settings.replace(num_workers=settings.num_workers or 1))
    if decisions.engine.value is not Engine.RUNTIME:
        raise NoMatchError(f"its batches are to be torch's own: {decisions.engine.why}")
    return decisions.order.value


def _check_ranks(settings: Settings) -> bool:
    """Whether the ranks' shards are those of one shuffle."""
    try:
        way = descriptions.way_of_drawing(settings)[0]
    except ValueError as error:
        raise NoMatchError(str(error)) from None
    if samplers.shard(settings)[1] == 1:
        if samplers.ranks_may_share(settings) and way != descriptions.IN_ORDER:
            raise NoMatchError("it cannot be told whether the ranks are to get the same batches")
        return False
    is_dealt = settings.batch_sampler is not samplers.batch_sampler(settings)
    if way != descriptions.SHUFFLED and (is_dealt or descriptions.is_made_whole(settings)):
        raise NoMatchError("a daemon would divide its samples among the ranks in another way")
    if getattr(settings.batch_sampler, "split_batches", False):
        raise NoMatchError("its batches are split among the ranks")
    return bool(way == descriptions.SHUFFLED)


def _choose(settings: Settings, url: str, order: Order) -> tuple[dict[str, Any], Description]:
    count, served = length(settings.dataset), _served_at(url)
    alike = [(one, found) for one in served if (found := Description.read(one)).length == count]
    if not alike:
        raise NoMatchError(f"the daemon has no dataset of {count} samples")
    own, reasons = descriptions.description_of(settings), []
    for one, description in alike:
        same = own.compare(description)
        if same.value and one["free_order"] and order is not Order.SAMPLES:
            same = Decision(False, "this loader keeps its order, and that one does not")
        if same.value:
            return one, description
        reasons.append(f"beside the daemon's {one['name']}, {same.why}")
    raise NoMatchError("; ".join(reasons))


def _match(settings: Settings, url: str, order: Order, shares_shuffle: bool) -> Match:
    served, description = _choose(settings, url, order)
    if (alias := description.alias(served["free_order"])) not in _kinds:
        _kinds[alias] = descriptions.kind_of_batch(settings)
    if (kind := _kinds[alias]).value is None:
        raise NoMatchError(kind.why)
    order = Order.SAMPLES if served["free_order"] else Order.STRICT
    return Match(served["name"], alias, order, kind.value, samplers.shard(settings), shares_shuffle)


def find(settings: Settings, url: str) -> Match:
    order = _wanted_order(settings)
    shares_shuffle = _check_ranks(settings)
    subject = f"{url} {length(settings.dataset)}"
    if not shares_shuffle or subject in _agreed:
        return _match(settings, url, order, shares_shuffle)
    # The daemon's shards are not the sampler's, so all ranks take theirs from it, or none does.
    name = f"{subject} {getattr(samplers.key_sampler(settings), 'epoch', 0)}"
    with contextlib.ExitStack() as failure:
        failure.callback(ranks.all_agree, name, "")
        found = _match(settings, url, order, shares_shuffle)
        failure.pop_all()
    if not ranks.all_agree(name, found.alias):
        raise NoMatchError("another rank's loader does not match, or has not begun this epoch")
    _agreed.add(subject)
    return found

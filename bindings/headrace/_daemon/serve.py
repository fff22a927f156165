"""`headrace serve`: runs the daemon for Python's loaders, and draws their keys for it."""

import argparse
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Mapping
from typing import Any

from headrace import _core, _target
from headrace._daemon.connection import as_bytes
from headrace._daemon.offer import NO_KEYS, Offer
from headrace._plan import AutoWorkers

_POLL_SECONDS = 0.05
_ENDINGS = (signal.SIGTERM, signal.SIGINT)


def _leave(*_: object) -> None:
    for number in _ENDINGS:  # a second one must not interrupt the clean-up
        signal.signal(number, lambda *_: None)
    sys.exit(0)


def _create(options: argparse.Namespace, memory_budget: int) -> _core.Daemon:
    return _core.Daemon(
        urls=tuple(map(os.fsencode, options.listen)),
        token_file=as_bytes(options.token_file),
        certificate_file=as_bytes(options.tls_cert),
        key_file=as_bytes(options.tls_key),
        without_tls=options.without_tls,
        wait_for=options.wait_for,
        max_jobs=options.max_jobs,
        memory_budget=options.memory_budget or min(memory_budget, 2**62),
        seed=options.seed % 2**64,
    )


def _workers_of(loader: Any) -> int:
    count = getattr(loader, "num_workers", 0)
    return count if count and not isinstance(count, AutoWorkers) else _core.own_cores()


def _answer(daemon: _core.Daemon, offer: Offer, request: tuple[int, int]) -> None:
    try:
        keys, problem = offer.draw(request[1]), None
    except Exception as error:
        keys, problem = NO_KEYS, ascii(error)
    daemon.give(request, keys, problem)


def _open(
    options: argparse.Namespace, stack: contextlib.ExitStack
) -> tuple[_core.Daemon, list[Offer]]:
    _create(options, 0).close()  # so that a mistake shows before a dataset takes minutes to load
    result = _target.call(options.target)
    name = options.target.rpartition(":")[2].encode()[:63].decode(errors="ignore")
    loaders = dict(result) if isinstance(result, Mapping) else {name: result}
    weights = dict(options.weight)
    if unknown := weights.keys() - map(str, loaders):
        raise ValueError(f"--weight names {min(unknown)}, but the datasets are {list(loaders)}")
    workers = options.workers or max(map(_workers_of, loaders.values()), default=1)
    budgets = [getattr(loader, "memory_budget", None) or 0 for loader in loaders.values()]
    sessions = stack.enter_context(contextlib.ExitStack())  # they must outlive the daemon
    daemon = _create(options, sum(budgets) if all(budgets) else 0)
    stack.callback(daemon.close)
    offers = []
    for name, loader in loaders.items():
        try:
            offers.append(Offer(loader, workers, options.seed % 2**64))
            sessions.callback(offers[-1].session.resources.close)
            offers[-1].add_to(daemon, str(name), weights.get(str(name), 1))
        except ValueError as error:
            raise ValueError(f"{name} cannot be served: {error}") from None
        except Exception as error:
            raise RuntimeError(f"{name} cannot be served: {_target.describe(error)}") from None
    return daemon, offers


def _tend(offers: list[Offer]) -> None:
    try:
        for offer in offers:
            offer.session.check_processes()
            offer.session.tend()
    except Exception as error:
        raise RuntimeError(f"the workers cannot go on: {_target.describe(error)}") from None


def serve(options: argparse.Namespace) -> None:
    """SIGTERM and Ctrl-C end it by SystemExit, even within a sampler."""
    logging.basicConfig(format="%(name)s: %(message)s")
    for number in _ENDINGS:
        signal.signal(number, _leave)
    with contextlib.ExitStack() as stack:
        daemon, offers = _open(options, stack)
        daemon.start()
        while True:
            _tend(offers)
            if request := daemon.wait(_POLL_SECONDS):
                _answer(daemon, offers[request[0]], request)

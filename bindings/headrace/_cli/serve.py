"""`headrace serve`: runs the daemon for Python's loaders."""

import argparse
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Mapping
from typing import Any

from headrace import _core
from headrace._base.arguments import as_bytes
from headrace._cli import target
from headrace._daemon.served_dataset import ServedDataset
from headrace._plan.options import AutoWorkers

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


def _open(
    options: argparse.Namespace, stack: contextlib.ExitStack
) -> tuple[_core.Daemon, list[ServedDataset]]:
    _create(options, 0).close()  # so that a mistake shows before a dataset takes minutes to load
    result = target.call(options.target)
    name = (
        options.target.rpartition(":")[2].encode()[: _core.NAME_BYTES - 1].decode(errors="ignore")
    )
    loaders = dict(result) if isinstance(result, Mapping) else {name: result}
    weights = dict(options.weight)
    for flag, names in (("--weight", weights), ("--keep", options.keep)):
        if unknown := set(names) - set(map(str, loaders)):
            raise ValueError(f"{flag} names {min(unknown)}, but the datasets are {list(loaders)}")
    workers = options.workers or max(map(_workers_of, loaders.values()), default=1)
    budgets = [getattr(loader, "memory_budget", None) or 0 for loader in loaders.values()]
    sessions = stack.enter_context(contextlib.ExitStack())  # they must outlive the daemon
    daemon = _create(options, sum(budgets) if all(budgets) else 0)
    stack.callback(daemon.close)
    served = []
    for name, loader in loaders.items():
        try:
            settings, keep = target.settings_of(loader), str(name) in options.keep
            served.append(ServedDataset(settings, workers, options.seed % 2**64, keep))
            sessions.callback(served[-1].close)
            served[-1].add_to(daemon, str(name), weights.get(str(name), 1))
        except ValueError as error:
            raise ValueError(f"{name} cannot be served: {error}") from None
        except Exception as error:
            raise RuntimeError(f"{name} cannot be served: {target.describe(error)}") from None
    return daemon, served


def _supervise(served: list[ServedDataset]) -> None:
    try:
        for dataset in served:
            dataset.session.check_processes()
            dataset.session.supervise()
    except Exception as error:
        raise RuntimeError(f"the workers cannot go on: {target.describe(error)}") from None


def run(options: argparse.Namespace) -> None:
    """SIGTERM and Ctrl-C end it by SystemExit."""
    logging.basicConfig(format="%(name)s: %(message)s")
    for number in _ENDINGS:
        signal.signal(number, _leave)
    with contextlib.ExitStack() as stack:
        daemon, served = _open(options, stack)
        daemon.start()
        while True:
            _supervise(served)
            if (request := daemon.wait(_POLL_SECONDS)) and (one := served[request.dataset].drawer):
                one.ask(request)

"""A worker of the runtime, in a process or in a Ray actor."""

import contextlib
import os
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from headrace import _core
from headrace._base import seeding
from headrace._base.transport import restore_key
from headrace._compat import processes
from headrace._compat.loader import collates_as_written, collation_table
from headrace._compat.warning import warn
from headrace._deferred.start import defer_images
from headrace._ops.steps import NotNativeError
from headrace._plan.datasets import fetches_batches, name_sample
from headrace._plan.decisions import Grain
from headrace._plan.lookups import only_looks_up
from headrace._plan.randomness import owned_generators
from headrace._plan.recognise import recognise, with_native_prefix
from headrace._remote import reading
from headrace._worker.config import WorkerConfig
from headrace._worker.makers import BatchedMaker, GatheredMaker, IndexedMaker, SplitMaker

_MAKERS = {Grain.FETCHED: BatchedMaker, Grain.GATHERED: GatheredMaker}

_Function = Callable[[Any], Any]


def _private_storage(kind: Any, size: int, *, device: Any = "cpu") -> Any:
    """In a worker, torch collates into /dev/shm for its own transport, which is not used here."""
    return kind(size, device=device)


def _recognised(dataset: object) -> object:
    try:
        return recognise(dataset, True).fingerprint()
    except NotNativeError:
        return None


class WorkerLoop:
    """Does the assignments that come through a port."""

    takes_batches_as_keys = False

    def __init__(self, config: WorkerConfig, slot: int) -> None:
        self.config = config
        # The spare's slot follows the local workers'. It stands in for worker 0, since user code
        # expects an id below num_workers.
        self.id = slot - 1 if slot > config.workers else slot % config.workers
        self.where = f"in DataLoader worker process {self.id}"
        self.warn: Callable[[str], None] = warn

    def initialise(self) -> bool:
        """Sets the process up as torch would. False if worker_init_fn changed a native recipe."""
        config = self.config
        with contextlib.suppress(OSError):  # it refuses an empty set
            os.sched_setaffinity(0, config.cpus)
        torch.set_num_threads(1)
        processes.replace_shared_storage(_private_storage)
        seed, count = config.base_seed + self.id, config.workers + config.remote
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(processes.numpy_seed(config.base_seed, self.id))
        processes.publish_worker_info(
            id=self.id, num_workers=count, seed=seed, dataset=config.dataset
        )
        self._table, self._stock_table = collation_table(), dict(collation_table())
        kept, globals_salts = True, [0] * len(seeding.GLOBAL)
        if config.worker_init_fn is not None:
            before, digests = _recognised(config.dataset), seeding.global_digests()
            config.worker_init_fn(self.id)
            kept = _recognised(config.dataset) == before and self._table == self._stock_table
            pairs = zip(seeding.global_digests(), digests, strict=True)
            globals_salts = [0 if now == then else now for now, then in pairs]
        if config.jpeg_index is not None:
            config.jpeg_index.open()
        defer_images(config.defers_images, self.warn)
        _core.send_images_as_bytes(config.defers_images)
        self._may_stack = not config.stacked or collates_as_written(())
        if not config.stacked:
            self._stock_table = dict(self._table)
        self._seed_all = self._open_seeder(globals_salts).seed
        self._only_looks_up = only_looks_up(config.dataset)
        maker = self._open_maker()
        self._kind = type(maker)
        self._load, self._fetch = maker.load, maker.fetch
        self._collate, self._make = maker.collate, maker.make
        return kept

    def _open_seeder(self, globals_salts: list[int]) -> seeding.Seeder:
        config = self.config
        roots = (config.dataset, config.collate_fn) if config.may_own_generators else ()
        owned = owned_generators(*roots)
        own = None if self.id else globals_salts + seeding.owned_digests(owned)
        return seeding.Seeder(config.seeds_version, config.salts.agree(own), owned)

    def _must_collate_here(self) -> bool:
        """Neither C nor another worker knows what has been done to torch's collation here."""
        return not self._may_stack or self._table != self._stock_table

    def _collate_fn(self) -> _Function:
        return self.config.collate_fn

    def _open_maker(self) -> IndexedMaker:
        config = self.config
        kind = _MAKERS.get(config.grain, IndexedMaker) if config.batched else IndexedMaker
        if kind is GatheredMaker and self._must_collate_here():
            kind = IndexedMaker
        if config.grain is Grain.SAMPLES and fetches_batches(config.dataset):
            kind = SplitMaker
        maker = kind(config.dataset, self._collate_fn(), config.batched)
        if config.native_prefix:
            maker.load = with_native_prefix(config.dataset)
        return maker

    def time_steps(self, timed: Callable[[_Function], _Function]) -> None:
        functions = self._load, self._fetch, self._collate, self._make
        self._load, self._fetch, self._collate, self._make = map(timed, functions)  # type: ignore[assignment]

    def do(self, port: _core.Port, assignment: _core.Assignment) -> None:
        reading.forget()
        if not assignment.collates:
            self._make_samples(port)
        elif self._kind is GatheredMaker and not assignment.probes:
            self._gather_rows(port)
        else:
            self._make_batch(port, assignment)

    def _wrap(self, where: str, collating: bool = False) -> object:
        problem = processes.wrap_exception(where)
        problem.is_of_collation = collating
        return problem

    def _failure(self, key: object) -> object:
        return self._wrap(f"{self.where} while loading {name_sample(self.config.dataset, key)}")

    def _cannot_pickle(self, port: _core.Port, key: object) -> None:
        """It may still pickle once it is collated. If not, the user hears of it then."""
        port.keep()

    def _make_samples(self, port: _core.Port) -> None:
        may_stay = not self._only_looks_up or self._must_collate_here()
        while task := port.claim():
            key = task.number
            try:
                if task.name:
                    key = restore_key(key, task.name)
                if task.fetched:
                    reading.forget()
                    reading.hand_over(task.fetched)
                if task.name or not self._only_looks_up:
                    self._seed_all(task.seed, task.fixed_seed)
                sample = self._load(key)
            except Exception:
                port.put(self._failure(key), True)
                continue
            if may_stay and self._must_collate_here():
                port.keep()
                continue
            try:
                port.put(sample, False)
            except _core.TooLargeError:
                port.put(self._failure(key), True)
            except Exception:
                self._cannot_pickle(port, key)
            del sample
        port.finish(None, False)

    def _gather_rows(self, port: _core.Port) -> None:
        keys = [restore_key(task.number, task.name) for task in iter(port.claim, None)]
        try:
            port.finish(self._make(keys), False)
        except Exception:
            self._fail_batch(port, "loading", keys, may_probe=True)

    def _fail_batch(self, port: _core.Port, doing: str, keys: list[Any], may_probe: bool) -> None:
        if may_probe and self.config.tolerant:
            port.retry()
        else:
            port.finish(
                self._wrap(f"{self.where} while {doing} the keys {keys!r}", doing == "collating"),
                True,
            )

    def _make_batch(self, port: _core.Port, assignment: _core.Assignment) -> None:
        fetches = self._kind is BatchedMaker
        keys: list[Any] = []
        samples = []
        while task := port.claim():
            key = task.number
            try:
                if task.name:
                    key = restore_key(key, task.name)
                if task.fetched:
                    reading.hand_over(task.fetched)
                if task.made:
                    samples.append(port.load())
                elif not fetches:
                    if task.name or not self._only_looks_up:
                        self._seed_all(task.seed, task.fixed_seed)
                    samples.append(self._load(key))
                elif assignment.probes:
                    self._seed_all(task.seed, task.fixed_seed)
                    # Unless samples may be skipped, only a crash is looked for.
                    with contextlib.suppress(*(() if self.config.tolerant else (Exception,))):
                        self._fetch([key])
            except Exception:
                port.finish(self._failure(key), True)
                return
            keys.append(key)
            port.keep()
        doing, may_probe = "loading", not assignment.probes
        try:
            self._seed_all(assignment.seed, assignment.fixed_seed)
            samples = self._fetch(keys) if fetches else samples
            doing, may_probe = "collating", False
            batch = self._collate(samples)
            doing = "pickling"
            port.finish(batch, False)
        except Exception:
            self._fail_batch(port, doing, keys, may_probe)

"""The rules that turn settings into decisions."""

import multiprocessing
import os
import threading
from dataclasses import replace
from typing import Any

import torch
from torch.utils import data

from headrace import _core
from headrace._base.arguments import is_stateful
from headrace._base.decision import Decision
from headrace._base.ranks import world_size
from headrace._compat import hugging_face, iterators, loader, pillow, processes
from headrace._compat.probe import Probe
from headrace._compat.warning import warn
from headrace._ops.collation import native_collation
from headrace._ops.steps import NotNativeError
from headrace._plan import datasets, history, locating, randomness, samplers, splitting
from headrace._plan.changeable import may_change
from headrace._plan.decisions import Decisions, Engine, Grain, Native, Order
from headrace._plan.options import NEEDING_KEYS, AutoWorkers, InOrder, Options
from headrace._plan.recognise import NativeDataset, recognise
from headrace._plan.settings import Settings
from headrace._plan.walk import within_reach

_FORESEEABLE = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)
# A lead takes the whole epoch's keys into memory, and one batch's wait is nothing to such an epoch.
_MOST_KEYS_FORESEEN = 1 << 20

_PROBES = {
    Engine.RUNTIME: (loader.LOADER, processes.WORKERS),
    Engine.INLINE: (loader.LOADER, iterators.INLINE),
    Engine.BOUND: (loader.LOADER, processes.WORKERS),
    Engine.STOCK: (),
}
# They only say how fast batches come, or allow an order that torch's is one of.
_HARMLESS_WITH_TORCH = {"order", "max_errors", "max_delay", "work_ahead", "connect"}


def _wanted_engine(settings: Settings) -> Decision[Engine]:
    if settings.has_own_iterator:
        return Decision(Engine.STOCK, "its class makes its own iterators")
    if settings.num_workers == 0:
        return Decision(Engine.INLINE, "num_workers=0 keeps everything in the calling thread")
    process = getattr(settings.multiprocessing_context, "Process", None)
    if isinstance(process, type) and issubclass(process, threading.Thread):
        return Decision(Engine.STOCK, "its workers are threads, so torch's own iterator serves it")
    if settings.options.order == "torch":
        return Decision(Engine.BOUND, "as asked")
    if settings.is_stream:
        return Decision(Engine.BOUND, "an IterableDataset has no keys to schedule")
    if isinstance(settings.dataset, data.MapDataPipe):
        return Decision(Engine.BOUND, "torch shards a DataPipe among its own workers")
    return Decision(Engine.RUNTIME)


def _failed_probe(engine: Engine) -> Probe | None:
    return next((probe for probe in _PROBES[engine] if probe.problem is not None), None)


def require_engine(settings: Settings, feature: str) -> None:
    """For what torch's own loader cannot do."""
    wanted = _wanted_engine(settings)
    if wanted.value is Engine.STOCK:
        raise ValueError(f"{feature} cannot work with this loader: {wanted.why}")
    if probe := _failed_probe(wanted.value):
        probe.require(feature)


def choose_engine(settings: Settings) -> Decision[Engine]:
    wanted = _wanted_engine(settings)
    probe = _failed_probe(wanted.value)
    if probe is None and wanted.value is not Engine.STOCK:
        return wanted
    options = replace(settings.options, native=settings.options.native or "auto")
    for name in sorted(options.differences(Options()) - _HARMLESS_WITH_TORCH):
        require_engine(settings, f"{name}={getattr(options, name)!r}")
    if probe is None:
        return wanted
    probe.passes()
    return Decision(Engine.STOCK, str(probe.problem))


def engine_for_dataset(settings: Settings) -> tuple[Decision[Engine], int]:
    """`choose_engine` after a look through the dataset, and how many generators that owns."""
    engine = choose_engine(settings)
    if engine.value is not Engine.RUNTIME:
        return engine, 0
    values = within_reach(settings.dataset, settings.collate_fn)
    owned, options = len(randomness.generators_among(values)), settings.options
    if options.order != "auto" or settings.is_served or settings.has_first_seeds:
        return engine, owned
    if (is_free := history.is_free_of_history(settings, values)).value:
        return engine, owned
    needing_keys = [name for name in NEEDING_KEYS if getattr(options, name) is not None]
    if needing_keys and not settings.keeps_state:
        warn(
            f"{needing_keys[0]}= rules out torch's order, so samples may depend on the workers' "
            f"timing: {is_free.why}"
        )
    stays = needing_keys or options.native is True
    return engine if stays else Decision(Engine.BOUND, is_free.why), owned


def _choose_order(settings: Settings) -> Decision[Order]:
    options, own_generator = settings.options, settings.own_generator
    if options.replay is not None:
        return Decision(Order.STRICT, f"the batches are those of {os.fspath(options.replay)!r}")
    if options.order != "auto":
        return Decision(Order(options.order), "as asked")
    if settings.resumes_itself or loader.skips_by_count(settings.stock):
        return Decision(Order.STRICT, "its class may resume by skipping the sampler's batches")
    choice = _core.choose_order(
        shuffled=samplers.has_stock_batches(settings)
        and samplers.only_shuffles(samplers.key_sampler(settings)),
        in_order=bool(settings.in_order) and settings.in_order is not InOrder.DEFAULT,
        out_of_order=not settings.in_order,
        own_generator=samplers.has_generator(settings) if own_generator is None else own_generator,
        deterministic=torch.are_deterministic_algorithms_enabled(),
        ranks_may_share=samplers.ranks_may_share(settings),
    )
    return Decision(Order[_core.Order(choice.order).name], choice.why)


def choose_grain(settings: Settings) -> Decision[Grain]:
    if not settings.batched:
        return Decision(Grain.BATCHES, "batch_size is None")
    if datasets.is_plain_table(settings.dataset):
        collation = native_collation(settings.collate_fn)
        if collation is not None and collation.kind == _core.CollationKind.STACKED:
            return Decision(Grain.GATHERED, "a TensorDataset is gathered by batch")
    if settings.whole_batches or settings.keeps_state:
        grain = Grain.FETCHED if datasets.fetches_batches(settings.dataset) else Grain.BATCHES
        return Decision(grain, "a batch could not be collated from several workers' samples")
    if (table := splitting.table_of(settings.dataset)) is not None:
        if not splitting.gains_by_splitting(table):
            return Decision(Grain.FETCHED, "the dataset's __getitems__ reads small rows faster")
        if not (split := splitting.may_split(table, settings)).value:
            return Decision(Grain.FETCHED, split.why)
    elif datasets.fetches_batches(settings.dataset):
        return Decision(Grain.FETCHED, "the dataset has a __getitems__")
    return Decision(Grain.SAMPLES)


def _choose_work_ahead(settings: Settings) -> Decision[bool]:
    batches: Any = settings.batch_sampler
    if not settings.options.work_ahead:
        return Decision(False, "work_ahead=False")
    if not settings.persistent_workers:
        return Decision(False, "the workers are not persistent")
    if settings.options.replay is not None:
        return Decision(False, "the run is replayed")
    if type(batches) is not data.BatchSampler or type(batches.sampler) not in _FORESEEABLE:
        return Decision(False, "the sampler cannot be foreseen")
    if len(batches) * batches.batch_size > _MOST_KEYS_FORESEEN:
        return Decision(False, "an epoch is too long to gain by it")
    return _stays_the_same(settings, within_epoch=False)


def _stays_the_same(settings: Settings, within_epoch: bool) -> Decision[bool]:
    context = settings.multiprocessing_context or multiprocessing
    method = context.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    roots = (settings.dataset, settings.collate_fn, settings.worker_init_fn)
    changes = may_change(*roots, pickled=method != "fork", within_epoch=within_epoch)
    if changes.value:
        return Decision(False, f"the dataset may change, since {changes.why}")
    return Decision(True)


def _choose_deepening(settings: Settings) -> Decision[bool]:
    is_known = settings.is_stream or samplers.is_stock(samplers.key_sampler(settings))
    return Decision(is_known, "" if is_known else "the sampler may react to training")


def _choose_bound_deepening(settings: Settings) -> Decision[bool]:
    """Whether nobody can tell that workers have run further ahead than torch's would."""
    if samplers.draws_as_it_goes(samplers.key_sampler(settings)):
        return Decision(False, "the sampler draws from its generator as it goes")
    dataset = settings.dataset
    keeps_place = is_stateful(dataset) and not hugging_face.is_stream(dataset)
    if settings.is_stream and settings.persistent_workers and keeps_place:
        return Decision(False, "the stream's state may outlast an epoch")
    known = _choose_deepening(settings)
    return _stays_the_same(settings, within_epoch=True) if known.value else known


def _add_bound(decisions: Decisions, settings: Settings) -> Decisions:
    grain = Decision(Grain.BATCHES, "that is torch's order")
    if settings.is_stream:
        grain = Decision(Grain.STREAMED, "each reads its own copy of the stream")
    elif not settings.batched or datasets.fetches_batches(settings.dataset, as_torch=True):
        grain = replace(grain, value=Grain.FETCHED)
    decisions = replace(
        decisions,
        grain=grain,
        python_collation=True,
        work_ahead=Decision(False, "that is torch's order"),
        window=(settings.prefetch_factor or 2) * decisions.workers,
        deepen=_choose_bound_deepening(settings),
        overtakes=not settings.in_order,
        memory_budget=settings.options.memory_budget or _core.default_budget(),
    )
    return without_native(decisions, settings, "the batches are torch's, bit for bit")


def _choose_deferral(options: Options) -> Decision[bool]:
    if options.native is False:
        return Decision(False, "native=False")
    return Decision(pillow.IMAGES.passes(), pillow.IMAGES.problem or "")


def without_native(decisions: Decisions, settings: Settings, why: str) -> Decisions:
    if settings.options.native is True:
        raise ValueError(f"native=True, but this loader cannot run in C: {why}")
    return replace(decisions, native=Decision(Native.NOWHERE, why), native_steps=(), pixel_level=0)


def _add_native(decisions: Decisions, settings: Settings) -> tuple[Decisions, NativeDataset | None]:
    if settings.options.native is False:
        return without_native(decisions, settings, "native=False"), None
    is_listed = decisions.collation.kind == _core.CollationKind.LISTED
    try:
        found = recognise(settings.dataset, not decisions.python_collation and not is_listed)
    except NotNativeError as error:
        return without_native(decisions, settings, str(error)), None
    if not found.complete.value and settings.options.native is True:
        return without_native(decisions, settings, found.complete.why), None
    native = found.where
    if native.value is Native.THREADS and decisions.grain.value is not Grain.SAMPLES:
        native = Decision(Native.PROCESSES, decisions.grain.why)
    elif native.value is Native.THREADS and decisions.remote:
        native = Decision(Native.PROCESSES, "Ray's actors take part")
    level = max(work.pixel_level for work in found.works)
    decisions = replace(decisions, native=native, native_steps=found.step_names, pixel_level=level)
    return decisions, found if native.value is Native.THREADS else None


def decide(settings: Settings) -> tuple[Decisions, NativeDataset | None]:
    """The second is for the runtime's threads, if they are to make the samples."""
    _core.note_world_size(world_size())
    (engine, owned), options = engine_for_dataset(settings), settings.options
    remote = options.remote.count if options.remote else 0
    decisions = Decisions(
        engine,
        Decision(Order.TORCH, engine.why),
        Decision(Native.NOWHERE),
        int(settings.num_workers),
        bool(settings.num_workers) or not datasets.has_own_workers(settings.dataset),
        persistent=settings.persistent_workers,
    )
    if locating.can_locate(settings.dataset):
        ahead = Decision(engine.value is Engine.RUNTIME, engine.why)
        decisions = replace(decisions, fetches_ahead=ahead)
    if engine.value in (Engine.RUNTIME, Engine.BOUND):
        decisions = replace(decisions, defers_images=_choose_deferral(options))
    if engine.value is not Engine.RUNTIME:
        if remote:
            raise ValueError(f"this loader cannot have remote workers: {engine.why}")
        if engine.value is Engine.BOUND:
            return _add_bound(decisions, settings), None
        return without_native(decisions, settings, "torch's own iterator serves it"), None
    order, collation = _choose_order(settings), native_collation(settings.collate_fn)
    sizes_itself = isinstance(settings.num_workers, AutoWorkers) and not remote
    decisions = replace(
        decisions,
        order=order,
        grain=choose_grain(settings),
        work_ahead=_choose_work_ahead(settings),
        collation=(collation or _core.Collation())._replace(channels_last=options.channels_last),
        python_collation=collation is None,
        owned_generators=owned,
        remote=remote,
        cores=_core.own_cores() if sizes_itself else 0,
        window=(settings.prefetch_factor or 2) * (settings.num_workers + remote),
        deepen=_choose_deepening(settings),
        max_delay=0 if order.value is Order.STRICT else options.max_delay,
        memory_budget=options.memory_budget or _core.default_budget(),
    )
    return _add_native(decisions, settings)

"""Makes the iterator that a loader's settings call for."""

from headrace._compat.warning import warn
from headrace._epoch import checkpoint
from headrace._epoch.bound_iterator import BoundIterator
from headrace._epoch.cursor import UnresumableError
from headrace._epoch.inline_iterator import InlineIterator
from headrace._epoch.job_iterator import JobIterator, open_job
from headrace._epoch.keyed_iterator import KeyedIterator
from headrace._epoch.resumable import Resumable
from headrace._epoch.state import LoaderState
from headrace._plan.decide import decide
from headrace._plan.decisions import Engine
from headrace._plan.settings import Settings


def open_iterator(settings: Settings, state: LoaderState) -> Resumable | JobIterator | None:
    """None where torch's own iterator must serve. A loaded state stays the loader's until an
    iterator has it whole, so that Ctrl-C does not lose it, nor a handler save half of it."""
    try:
        iterator = _open(settings, state)
    except UnresumableError:
        state.loaded, state.is_newly_loaded = None, False
        raise
    state.loaded, state.is_newly_loaded = None, False
    return iterator


def _open(settings: Settings, state: LoaderState) -> Resumable | JobIterator | None:
    settings = checkpoint.as_loaded(settings, state.loaded)
    state.keeps_state |= settings.keeps_state
    settings = settings.replace(keeps_state=state.keeps_state)
    decisions, native = decide(settings)
    engine, options = decisions.engine, settings.options
    if state.loaded is not None:
        state.loaded = checkpoint.before_iterating(settings, state.loaded)
    if engine.value is not Engine.STOCK and (job := open_job(settings, state)) is not None:
        return job
    is_on_runtime = engine.value in (Engine.RUNTIME, Engine.BOUND)
    if is_on_runtime and settings.prefetch_factor is not None and settings.prefetch_factor <= 0:
        raise AssertionError(
            "prefetch_factor must be greater than 0 for MultiProcessingDataLoaderIter"
        )
    if engine.value is Engine.RUNTIME:
        return KeyedIterator(settings, state, decisions, native)
    if options.record is not None or options.replay is not None:
        raise ValueError(f"there is no order to record or replay: {engine.why}")
    if options.profile is not None:
        warn(f"no profile is kept, because of the order 'torch': {engine.why}")
    if engine.value is Engine.BOUND:
        return BoundIterator(settings, state, decisions, None)
    state.session = None
    return InlineIterator(settings, state) if engine.value is Engine.INLINE else None

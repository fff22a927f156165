"""What a daemon tells of a dataset that it serves, and whether a loader is the same."""

import contextlib
import functools
import hashlib
import json
import multiprocessing
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from torch.utils import data

from headrace._base import child
from headrace._base.arguments import length
from headrace._base.decision import Decision
from headrace._base.plain import plain
from headrace._compat import hugging_face
from headrace._plan import datasets, samplers, splitting
from headrace._plan.digest import Digests
from headrace._plan.settings import Settings
from headrace._plan.trial import one_batch

SHUFFLED, IN_ORDER = "shuffled", "in order"

_VERSION = 1
_SECONDS = 120
# Frameworks add these, with each rank's own arguments. They only seed, and a daemon does that.
_SEEDING = {"transformers.trainer_utils", "lightning.fabric.utilities.seed"}
_SEEDING |= {"lightning_fabric.utilities.seed"}
_MOST_NAMED = 3


@dataclass(frozen=True)
class Description:
    length: int | None  # of the dataset
    parts: dict[str, str] = field(default_factory=dict)  # digests, by what they are of
    folder: str = ""  # the digest of the working directory
    has_relative_paths: bool = False
    problem: str = ""  # why it has no parts
    version: int = _VERSION

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    def alias(self, free_order: bool) -> str:
        """A name for the dataset that holds only while the daemon serves this very one."""
        folder = self.has_relative_paths and self.folder
        text = json.dumps([sorted(self.parts.items()), folder, free_order])
        return f"#{hashlib.sha256(text.encode()).hexdigest()[:40]}" if self.parts else ""

    @classmethod
    def read(cls, served: Mapping[str, Any]) -> "Description":
        """From a dataset in a daemon's status."""
        with contextlib.suppress(ValueError, TypeError):
            description = cls(**json.loads(served.get("description", "")))
            if description.version == _VERSION:
                return description
        return cls(served["length"], problem="only `headrace serve` of this release can be matched")

    def compare(self, other: "Description") -> Decision[bool]:
        if problem := self.problem or other.problem:
            return Decision(False, problem)
        names = [n for n in self.parts | other.parts if self.parts.get(n) != other.parts.get(n)]
        if self.folder != other.folder and (self.has_relative_paths or other.has_relative_paths):
            names.append("the working directory")
        listed = ", ".join(names[:_MOST_NAMED]) + " and more" * (len(names) > _MOST_NAMED)
        return Decision(not names, f"it differs in {listed}")


def is_made_whole(settings: Settings) -> bool:
    """Unless a __getitems__, if there is one, is known to give a list of samples."""
    if not samplers.has_stock_batches(settings):
        return True
    if (table := splitting.table_of(settings.dataset)) is not None:
        return not splitting.may_split(table, settings).value
    is_listed = settings.collate_fn is data.default_collate
    return not is_listed and datasets.fetches_batches(settings.dataset)


def way_of_drawing(settings: Settings) -> tuple[Any, ...]:
    """Equal for samplers that draw alike, over all ranks."""
    sampler = samplers.key_sampler(settings)
    if type(sampler) is data.DistributedSampler:
        return SHUFFLED if sampler.shuffle else IN_ORDER, length(sampler.dataset)
    if type(sampler) is data.SequentialSampler:
        return IN_ORDER, len(sampler)
    is_listed = type(sampler) in (list, tuple, range)
    if not (samplers.is_stock(sampler) or is_listed) or (
        settings.batched and not samplers.has_stock_batches(settings)
    ):
        raise ValueError(f"a {type(sampler).__name__} may depend on the training")
    if isinstance(sampler, data.RandomSampler):
        count = len(sampler.data_source)
        is_whole = len(sampler) == count and not sampler.replacement
        return (SHUFFLED, count) if is_whole else ("some", count, len(sampler), sampler.replacement)
    return type(sampler), sampler if is_listed else {**vars(sampler), "generator": None}


def _worker_init_fn(settings: Settings) -> Any:
    given = settings.worker_init_fn
    function = given.func if isinstance(given, functools.partial) else given
    return None if getattr(function, "__module__", None) in _SEEDING else given


def _describe(settings: Settings) -> Description:
    dataset, options, digests = settings.dataset, settings.options, Digests()
    if (table := splitting.table_of(dataset)) is not None:
        hugging_face.forget_fingerprint(table)
    try:
        digests.add("the sampler", way_of_drawing(settings))
        digests.add_dataset("dataset", dataset)
        digests.add("collate_fn", (settings.collate_fn, settings.batched))
        digests.add("worker_init_fn", _worker_init_fn(settings))
        digests.add("native", options.native is False)
        digests.add("channels_last", options.channels_last)
        digests.add("on_error", options.tolerant and (options.on_error, options.max_errors))
        digests.finish()
    except ValueError as error:
        return Description(length(dataset), problem=str(error))
    folder = hashlib.sha256(os.getcwdb()).hexdigest()[:32]
    return Description(length(dataset), digests.parts, folder, digests.has_relative_paths)


def _ask(function: Any, settings: Settings) -> Any:
    with contextlib.suppress(TimeoutError):
        context = multiprocessing.get_context("fork")
        return child.ask(function, settings, context=context, seconds=_SECONDS)
    return None


def description_of(settings: Settings) -> Description:
    failed = Description(length(settings.dataset), problem="the dataset could not be examined")
    return _ask(_describe, settings) or failed


def _kinds(value: Any) -> Iterator[type]:
    yield type(value)
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _kinds(part)


def as_kind(kind: type, batch: Any) -> Any:
    if type(batch) is kind or not isinstance(batch, dict | list | tuple):
        return batch
    return kind(*batch) if hasattr(kind, "_fields") else kind(batch)


def _try_batch(settings: Settings) -> Decision[type | None]:
    batch = one_batch(settings)
    try:
        arrived = as_kind(type(batch), plain(batch))
    except TypeError as error:
        return Decision(None, str(error))
    for kind, other in zip(_kinds(batch), _kinds(arrived), strict=True):
        if kind is not other:
            return Decision(None, f"its batches hold a {kind.__name__}, which would not arrive so")
    return Decision(type(batch))


def kind_of_batch(settings: Settings) -> Decision[type | None]:
    """A daemon sends only plain types. A job restores the outermost, and must lose no other."""
    found = _ask(_try_batch, settings)
    return Decision(None, "a batch could not be made to try it") if found is None else found

"""Hugging Face's streams and its Trainer."""

import sys
from collections.abc import Callable
from typing import Any

from headrace._compat.probe import Probe

STREAMS = Probe(
    "",
    {
        "datasets.iterable_dataset": "self._starting_state_dict self._ex_iterable "
        "self.ex_iterable self.ex_iterables self.buffer_size"
    },
)
TABLES = Probe(
    "a Hugging Face dataset with a transform may not match a daemon's",
    {"datasets.arrow_dataset": "self._fingerprint"},
)
TRAINER = Probe(
    "the Trainer's loaders keep their order, and resume by skipping batches",
    {"transformers.trainer": "Trainer._save_rng_state"},
)


def is_stream(dataset: object) -> bool:
    return isinstance(dataset, getattr(sys.modules.get("datasets"), "IterableDataset", ()))


def leaves_out_buffer(dataset: Any) -> bool:
    """Whether it is a stream whose state lacks the samples that it holds for shuffling."""
    stages = [dataset._ex_iterable] if is_stream(dataset) and not STREAMS.problem else []
    for stage in stages:
        stages += getattr(stage, "ex_iterables", None) or filter(
            None, [getattr(stage, "ex_iterable", None)]
        )
    return any(hasattr(stage, "buffer_size") for stage in stages)


def check_resumable(dataset: object) -> None:
    if is_stream(dataset):
        STREAMS.require("resuming a Hugging Face stream")


def unpin_state(dataset: Any) -> None:
    """Once it has resumed. Such a stream would start every later epoch there too."""
    if is_stream(dataset):
        dataset._starting_state_dict = None


def forget_fingerprint(table: Any) -> None:
    """It is of its functions' pickles, which differ between a script and a module."""
    if TABLES.passes():
        table._fingerprint = None


def after_each_ranks_checkpoint(trainer: Any, action: Callable[[str], None]) -> None:
    """The generators' states are the one part of a checkpoint that every rank writes."""
    original = trainer._save_rng_state

    def save_rng_state(folder: str) -> None:
        original(folder)
        action(folder)

    trainer._save_rng_state = save_rng_state

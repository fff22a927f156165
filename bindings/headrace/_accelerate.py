"""headrace.attach: accelerate, and the Hugging Face Trainer above it.

accelerate builds a stock loader around its own sharding sampler. That wrapper stays, so sharding,
device placement and gather_for_metrics are accelerate's; only the loader within is replaced.
"""

import functools
import inspect
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import data

from headrace import _checkpoint, _inspect
from headrace._loader import OPTIONS, DataLoader, InOrder

_SETTINGS = [
    name
    for name in inspect.signature(data.DataLoader).parameters
    if name not in ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "in_order")
]


class _Prepared(DataLoader[Any]):
    """accelerate fetches a batch ahead, and asks for the state at the moment that is the user's."""

    users_state: dict[str, Any] | None = None
    # From a checkpoint. As with a stock loader, its epoch goes on only if batches are skipped.
    interrupted: dict[str, Any] | None = None

    def _get_iterator(self) -> Any:
        self.interrupted = None
        return super()._get_iterator()

    def state_dict(self) -> dict[str, Any]:
        self.users_state = super().state_dict()
        return self.users_state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.users_state = self._loaded_state


class _Remainder:
    """What skip_first_batches gets: the loader itself, resumed from its loaded state."""

    def __init__(self, loader: _Prepared, skipped: int) -> None:
        self._loader, self._skipped = loader, skipped

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return len(self._loader) - self._skipped

    def __iter__(self) -> Any:
        return iter(self._loader)


def _rebuild(stock: Any, **options: Any) -> _Prepared:
    settings = {name: getattr(stock, name) for name in _SETTINGS}
    if stock.batch_sampler is None:
        settings.update(sampler=stock.sampler, batch_size=None)
    else:
        settings.update(batch_sampler=stock.batch_sampler)
    return _Prepared(**settings, **options)


def _replace_base(wrapper: Any, base: Any) -> None:
    wrapper.base_dataloader = base
    wrapper.dl_state_dict = base.state_dict()


def _resume_instead_of_skipping(wrapper: Any) -> None:
    """Skipping N of the sampler's batches is not skipping the N that were delivered."""
    stock = wrapper.base_dataloader
    skipper = stock._index_sampler
    skipped = getattr(skipper, "skip_batches", None)
    owner = getattr(getattr(skipper, "batch_sampler", None), "_headrace_loader", None)
    if skipped is None or owner is None or (loader := owner()) is None:
        return
    states = filter(None, (loader.interrupted, loader._loaded_state))
    state = next((s for s in states if s["epoch"] and not s["epoch"]["finished"]), None)
    resumes = state is not None and state["epoch"]["batches"] == skipped
    if resumes:
        loader.load_state_dict(state)
    if resumes or not skipped:
        _replace_base(wrapper, _Remainder(loader, skipped))
        return
    if skipped < len(loader) and loader.plan().order in ("samples", "batches"):
        warnings.warn(
            f"no loader state for batch {skipped} was loaded, so the sampler's first batches are "
            "skipped; if that epoch was reordered, some samples are repeated and others left out",
            stacklevel=4,
        )
    if state is not None:
        loader._loaded_state = None
    kept = ("native", "channels_last", "device", "on_error", "max_errors")
    options = {name: getattr(loader, name) for name in kept}
    _replace_base(wrapper, _rebuild(stock, in_order=True, **options))


@functools.cache
def _watch_for_skipping() -> None:
    """skip_first_batches is imported by name, so what it builds is the only place to meet it."""
    from accelerate.data_loader import DataLoaderShard

    original = DataLoaderShard.__init__

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        _resume_instead_of_skipping(self)

    DataLoaderShard.__init__ = initialise


class _Attachment:
    def __init__(self, accelerator: Any, options: dict[str, Any]) -> None:
        self.options = options
        self.in_trainer = False
        self.prepared: list[Any] = []
        self.training: Any = None
        self.checkpoint: str | None = None
        self._process = accelerator.process_index
        self._prepare = accelerator.prepare_data_loader
        accelerator.prepare_data_loader = self.prepare
        accelerator.register_save_state_pre_hook(lambda _, __, folder: self.save(folder))
        accelerator.register_load_state_pre_hook(lambda _, folder: self.load(folder))

    def prepare(self, loader: Any, *arguments: Any, **keywords: Any) -> Any:
        # accelerate gives the sampler a generator of its own, so look first.
        own_generator = _inspect.has_generator(loader)
        wrapper = self._prepare(loader, *arguments, **keywords)
        stock = getattr(wrapper, "base_dataloader", None)
        if wrapper is loader or stock is None or isinstance(stock.dataset, data.IterableDataset):
            return wrapper
        # Another class may mean anything by such a name as `device`.
        options = {
            name: getattr(loader, name) for name in OPTIONS if isinstance(loader, DataLoader)
        }
        # A stock loader cannot tell its default from a choice, and the Trainer always passes one.
        chosen = isinstance(loader, DataLoader) and not self.in_trainer
        options["in_order"] = loader.in_order if chosen or not loader.in_order else InOrder.DEFAULT
        options.update(self.options)
        if type(wrapper).__name__ != "DataLoaderShard":
            # One rank reads for all the others, which have no state to save.
            options.update(order="strict")
        base = _rebuild(stock, **options)
        base._own_generator = own_generator
        # gather_for_metrics cuts the padding off the end of the last batch.
        base._firm_last_batch = _inspect.world_size() > 1
        if type(wrapper).__name__ == "DataLoaderShard":
            if hasattr(base._index_sampler, "__dict__"):
                base._index_sampler._headrace_loader = _inspect.LocalReference(base)
            self.prepared.append(_inspect.LocalReference(wrapper))
        _replace_base(wrapper, base)
        return wrapper

    def _files(self, folder: str) -> list[tuple[Any, Path]]:
        wrappers = [self.training] if self.in_trainer else [ref() for ref in self.prepared]
        return [
            (wrapper, Path(folder, f"headrace_loader_{index}_rank_{self._process}.pt"))
            for index, wrapper in enumerate(wrappers)
            if isinstance(getattr(wrapper, "base_dataloader", None), _Prepared)
        ]

    def save(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        for wrapper, path in self._files(folder):
            state = wrapper.base_dataloader.users_state
            torch.save({**state, "accelerate_iteration": wrapper.iteration}, path)

    def load(self, folder: str) -> None:
        for wrapper, path in self._files(folder):
            if not path.exists():
                continue
            loader = wrapper.base_dataloader
            try:
                state = _checkpoint.accept(loader, torch.load(path, weights_only=True))
            except ValueError:
                continue  # the program has changed; skipping batches will warn of it
            stateful = getattr(wrapper, "use_stateful_dataloader", False)
            loader.load_state_dict(state if stateful else _checkpoint.as_finished(state))
            loader.interrupted = state
            wrapper.dl_state_dict = loader.state_dict()
            wrapper.iteration = state["accelerate_iteration"]


def _attach_trainer(trainer: Any, attachment: _Attachment) -> None:
    from transformers.trainer_utils import get_last_checkpoint

    attachment.in_trainer = True
    train, get_loader, save = trainer.train, trainer.get_train_dataloader, trainer._save_rng_state

    def train_from(resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(trainer.args.output_dir)
        attachment.checkpoint = None if trainer.args.ignore_data_skip else folder
        return train(resume_from_checkpoint, *arguments, **keywords)

    def get_train_dataloader() -> Any:
        attachment.training = get_loader()
        if attachment.checkpoint:
            attachment.load(attachment.checkpoint)
        return attachment.training

    # It is the one part of a checkpoint that every rank writes.
    def save_rng_state(folder: str) -> None:
        save(folder)
        attachment.save(folder)

    trainer.train, trainer.get_train_dataloader = train_from, get_train_dataloader
    trainer._save_rng_state = save_rng_state


def attach(target: Any, **options: Any) -> None:
    """Has Headrace serve the loaders that an Accelerator, or a Hugging Face Trainer, prepares.

    Every rank's loader state then goes into the framework's checkpoints. `options` are Headrace's
    own DataLoader arguments, and `in_order`; they override those of the loaders.
    """
    if unknown := options.keys() - {*OPTIONS, "in_order"}:
        raise TypeError(f"attach() got an unexpected keyword argument {unknown.pop()!r}")
    accelerator = getattr(target, "accelerator", target)
    if not hasattr(accelerator, "prepare_data_loader"):
        raise TypeError(
            f"attach() takes an Accelerator or a transformers.Trainer, not {type(target).__name__}"
        )
    _watch_for_skipping()
    attachment = getattr(accelerator.prepare_data_loader, "__self__", None)
    if not isinstance(attachment, _Attachment):
        attachment = _Attachment(accelerator, {})
    attachment.options.update(options)
    if target is not accelerator and not attachment.in_trainer:
        _attach_trainer(target, attachment)

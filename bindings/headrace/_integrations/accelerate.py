"""headrace.attach: accelerate, and the Hugging Face Trainer above it.

accelerate builds a stock loader around its own sharding sampler. That wrapper stays, so sharding,
device placement and gather_for_metrics are accelerate's; only the loader within is replaced.
"""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import data

from headrace._base import origin
from headrace._base.ranks import world_size
from headrace._base.reference import LocalReference
from headrace._compat import hugging_face
from headrace._compat.loader import index_sampler
from headrace._compat.warning import warn
from headrace._epoch import checkpoint, notices
from headrace._epoch.state import state_of
from headrace._loader import DataLoader, loader_with
from headrace._plan import samplers
from headrace._plan.decide import choose_engine
from headrace._plan.decisions import Engine
from headrace._plan.options import OPTIONS, InOrder
from headrace._plan.settings import Settings

# All ranks write a stateful loader's state to one file at once, so it must be the same in each.
_IN_OTHER_FILES = {"format": "see headrace_loader_*.pt"}


class PreparedLoader(DataLoader[Any]):
    """accelerate fetches a batch ahead, and asks for the state at the moment that is the user's."""

    users_state: dict[str, Any] | None = None
    # From a checkpoint. As with a stock loader, its epoch goes on only if batches are skipped.
    interrupted: dict[str, Any] | None = None
    has_own_state = False  # so the one that accelerate is about to load for all ranks is not needed

    def _takes_any_ranks_state(self) -> bool:
        return True  # accelerate's users save one rank's, and give it to all

    def _headrace_iterator(self) -> Any:
        self.interrupted, self.has_own_state = None, False
        return super()._headrace_iterator()

    def state_dict(self) -> dict[str, Any]:
        self.users_state = super().state_dict()
        return self.users_state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self.has_own_state or state_dict == _IN_OTHER_FILES:
            self.has_own_state = False
            return
        super().load_state_dict(state_dict)
        self.users_state = state_of(self).loaded


class _Remainder:
    """What skip_first_batches gets: the loader itself, resumed from its loaded state."""

    def __init__(self, loader: PreparedLoader, skipped: int) -> None:
        self._loader, self._skipped = loader, skipped

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return len(self._loader) - self._skipped

    def __iter__(self) -> Any:
        return iter(self._loader)


def _replace_base(wrapper: Any, base: Any) -> None:
    wrapper.base_dataloader = base
    wrapper.dl_state_dict = base.state_dict()


def _in_order(order: object) -> dict[str, Any]:
    return {"in_order": True, "order": order if order in ("strict", "torch") else "auto"}


def _resume_instead_of_skipping(wrapper: Any) -> None:
    """Skipping N of the sampler's batches is not skipping the N that were delivered."""
    stock = wrapper.base_dataloader
    skipper = index_sampler(stock)
    skipped = getattr(skipper, "skip_batches", None)
    owner = getattr(getattr(skipper, "batch_sampler", None), "_headrace_loader", None)
    if skipped is None or owner is None or (loader := owner()) is None:
        return
    states = filter(None, (loader.interrupted, state_of(loader).loaded))
    places = ((state, checkpoint.progress(state)) for state in states)
    state, place = next((one for one in places if one[1] and not one[1]["finished"]), (None, None))
    resumes = place is not None and place["batches"] == skipped
    if resumes:
        loader.load_state_dict(state)
    if resumes or not skipped:
        _replace_base(wrapper, _Remainder(loader, skipped))
        return
    may_differ = loader.replay is not None or loader.plan().order in ("samples", "batches")
    if skipped < len(loader) and may_differ:
        warn(
            f"no loader state for batch {skipped} was loaded, so the sampler's first batches are "
            "skipped; if that epoch was reordered, some samples are repeated and others left out"
        )
    if state is not None:
        state_of(loader).loaded = None
    settings = Settings.of(stock).replace(
        options=Settings.of(loader).options, replay=None, **_in_order(loader.order)
    )
    _replace_base(wrapper, loader_with(settings, PreparedLoader))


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


def _point_to_files_once(wrapper: Any) -> None:
    def state_dict() -> dict[str, str]:
        del wrapper.state_dict
        return _IN_OTHER_FILES

    wrapper.state_dict = state_dict


class _Attachment:
    def __init__(self, accelerator: Any) -> None:
        self.options: dict[str, Any] = {}
        self.in_trainer = False
        self.prepared: list[Any] = []
        self.training: Any = None
        self.prepares_training = False
        self.checkpoint: str | None = None
        self._process = accelerator.process_index
        self._prepare = accelerator.prepare_data_loader
        accelerator.prepare_data_loader = self.prepare
        accelerator.register_save_state_pre_hook(lambda _, __, folder: self.save(folder))
        accelerator.register_load_state_pre_hook(lambda _, folder: self.load(folder))

    def prepare(self, loader: Any, *arguments: Any, **keywords: Any) -> Any:
        # accelerate gives the sampler a generator of its own, so look first.
        own_generator = samplers.has_generator(loader)
        wrapper = self._prepare(loader, *arguments, **keywords)
        stock = getattr(wrapper, "base_dataloader", None)
        if wrapper is loader or stock is None or isinstance(stock.dataset, data.IterableDataset):
            return wrapper
        # A stock loader cannot tell its default from a choice, and the Trainer always passes one.
        chosen = isinstance(loader, DataLoader) and not self.in_trainer
        changes = {
            "options": Settings.of(loader).options,
            "in_order": loader.in_order if chosen or not loader.in_order else InOrder.DEFAULT,
            "own_generator": own_generator,
            "has_own_iterator": False,
            # gather_for_metrics cuts the padding off the end of the last batch.
            "firm_last_batch": world_size() > 1,
            **self.options,
        }
        if self.in_trainer and not self.prepares_training:
            # The Trainer pairs predictions with its samples by their places.
            order = changes.get("order", changes["options"].order)
            changes |= {**_in_order(order), "on_error": "raise", "record": None, "replay": None}
        is_sharded = type(wrapper).__name__ == "DataLoaderShard"
        if not is_sharded:  # one rank reads for all the others, which have no state to save
            changes["order"] = "strict"
        settings = Settings.of(stock).replace(**changes)
        if choose_engine(settings).value is Engine.STOCK:
            return wrapper
        base = loader_with(settings, PreparedLoader)
        state_of(base).origin = state_of(loader).origin or origin.find()
        if is_sharded:
            if hasattr(settings.index_sampler, "__dict__"):
                settings.index_sampler._headrace_loader = LocalReference(base)
            self.prepared.append(LocalReference(wrapper))
        _replace_base(wrapper, base)
        return wrapper

    def _files(self, folder: str) -> list[tuple[Any, Path]]:
        wrappers = [self.training] if self.in_trainer else [ref() for ref in self.prepared]
        return [
            (wrapper, Path(folder, f"headrace_loader_{index}_rank_{self._process}.pt"))
            for index, wrapper in enumerate(wrappers)
            if isinstance(getattr(wrapper, "base_dataloader", None), PreparedLoader)
        ]

    def save(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        for wrapper, path in self._files(folder):
            state = wrapper.base_dataloader.users_state
            torch.save({**state, "accelerate_iteration": wrapper.iteration}, path)
            if getattr(wrapper, "use_stateful_dataloader", False) and world_size() > 1:
                _point_to_files_once(wrapper)

    def load(self, folder: str) -> None:
        for wrapper, path in self._files(folder):
            stateful = getattr(wrapper, "use_stateful_dataloader", False)
            firsts = path.with_name(f"{path.name.rpartition('_')[0]}_0.pt")
            source = firsts if stateful and not path.exists() else path
            if not source.exists():
                continue
            loader = wrapper.base_dataloader
            settings = Settings.of(loader)
            try:
                saved = torch.load(source, weights_only=True)
                state = checkpoint.accept(settings, saved, any_rank=stateful)
            except ValueError:
                if stateful:
                    raise
                continue  # the program has changed; skipping batches will warn of it
            loader.has_own_state = False
            loader.load_state_dict(state if stateful else checkpoint.as_finished(state))
            loader.interrupted, loader.has_own_state = state, stateful and not self.in_trainer
            wrapper.dl_state_dict = loader.state_dict()
            wrapper.iteration = state["accelerate_iteration"]


def _attachment_of(accelerator: Any) -> _Attachment:
    _watch_for_skipping()
    found = getattr(accelerator.prepare_data_loader, "__self__", None)
    return found if isinstance(found, _Attachment) else _Attachment(accelerator)


def _attach_trainer(trainer: Any) -> None:
    from transformers.trainer_utils import get_last_checkpoint

    train, get_loader = trainer.train, trainer.get_train_dataloader

    def train_from(resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(trainer.args.output_dir)
        attachment = _attachment_of(trainer.accelerator)
        attachment.checkpoint = None if trainer.args.ignore_data_skip else folder
        return train(resume_from_checkpoint, *arguments, **keywords)

    def get_train_dataloader() -> Any:
        attachment = _attachment_of(trainer.accelerator)
        attachment.prepares_training = True
        try:
            attachment.training = get_loader()
        finally:
            attachment.prepares_training = False
        if attachment.checkpoint:
            attachment.load(attachment.checkpoint)
        return attachment.training

    trainer.train, trainer.get_train_dataloader = train_from, get_train_dataloader
    hugging_face.after_each_ranks_checkpoint(
        trainer, lambda folder: _attachment_of(trainer.accelerator).save(folder)
    )


def _follow_accelerators(trainer: Any) -> None:
    """A hyperparameter search makes a new one for each trial."""
    create = trainer.create_accelerator_and_postprocess

    def create_and_attach() -> None:
        old = _attachment_of(trainer.accelerator)
        create()
        new = _attachment_of(trainer.accelerator)
        new.options, new.in_trainer, new.checkpoint = old.options, old.in_trainer, old.checkpoint

    trainer.create_accelerator_and_postprocess = create_and_attach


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
    attachment = _attachment_of(accelerator)
    notices.name_way_to_keep_order("pass in_order=True to attach()")
    attachment.options.update(options)
    if target is accelerator or attachment.in_trainer:
        return
    _follow_accelerators(target)
    if hugging_face.TRAINER.passes():
        attachment.in_trainer = True
        _attach_trainer(target)
    else:
        attachment.options.update(
            _in_order("torch" if options.get("order") == "torch" else "strict")
        )

"""A loader's settings at one moment. They are all that the layers above know of a loader."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data

from headrace._compat import loader as torch_loader
from headrace._ops.collation import ChannelsLast
from headrace._plan.attributes import options_of
from headrace._plan.options import OPTIONS, InOrder, Options, worker_count

_HINTS = ("own_generator", "firm_last_batch", "profiled")


def check_together(options: Options, in_order: object, dataset: object) -> None:
    if options.order in ("samples", "batches") and in_order is True:
        raise ValueError(f"order={options.order!r} is mutually exclusive with in_order=True")
    if options.tolerant and isinstance(dataset, data.IterableDataset):
        raise ValueError(
            f"on_error={options.on_error!r} needs keys, and an IterableDataset has none"
        )


@dataclass(frozen=True, eq=False)
class Settings:
    options: Options
    index_sampler: Any  # the batch sampler, or with batch_size=None the sampler
    batched: bool
    stock: Mapping[str, Any]  # all that torch's loader holds, with what has no field here

    dataset: Any
    sampler: Any
    batch_sampler: Any
    num_workers: int
    collate_fn: Callable[[Any], Any]
    timeout: float
    worker_init_fn: Callable[[int], None] | None
    multiprocessing_context: Any
    generator: torch.Generator | None
    drop_last: bool
    prefetch_factor: int | None
    persistent_workers: bool
    in_order: bool | InOrder

    # Hints, which a loader holds under these names with an underscore before them.
    own_generator: bool | None = None  # where a framework has since added one of its own
    firm_last_batch: bool = False  # it is padded, so it keeps its samples and its place
    profiled: bool = True

    # Of its class, and so not of a copy.
    resumes_itself: bool = False
    has_own_iterator: bool = False

    seeds_batches: bool = False  # a loaded epoch has had its __getitems__ seeded for each batch
    has_first_seeds: bool = False  # a loaded epoch is from the first release
    whole_batches: bool = False  # in this epoch, one could not be collated from its samples
    keeps_state: bool = False  # and it could be once one worker had made them all
    is_served: bool = False  # by the daemon

    @classmethod
    def of(cls, loader: Any) -> "Settings":
        """Of any kind of loader. Another class may mean anything by such a name as `device`."""
        is_ours = isinstance(loader, torch_loader.LoaderBase)
        stock = torch_loader.stock_attributes(loader)
        fields = {name: stock[name] for name in _FIELDS if name in stock}
        fields["num_workers"] = worker_count(loader.num_workers)
        fields["multiprocessing_context"] = loader.multiprocessing_context
        for name in _HINTS if is_ours else ():
            fields[name] = getattr(loader, f"_{name}", getattr(cls, name))
        fields["resumes_itself"] = torch_loader.replaces(loader, "load_state_dict")
        fields["has_own_iterator"] = torch_loader.has_own_iterator(loader)
        options = options_of(loader, is_ours)
        sampler, batched = torch_loader.index_sampler(loader), torch_loader.is_batched(loader)
        return cls(options, sampler, batched, stock, **fields)

    def __post_init__(self) -> None:
        check_together(self.options, self.in_order, self.dataset)

    def replace(self, **changes: Any) -> "Settings":
        """The names are those of fields, or of options."""
        options = {name: changes.pop(name) for name in OPTIONS if name in changes}
        changes["options"] = dataclasses.replace(changes.get("options", self.options), **options)
        if "index_sampler" in changes:
            batched = changes.get("batched", self.batched)
            changes["batch_sampler" if batched else "sampler"] = changes["index_sampler"]
        return dataclasses.replace(self, **changes)

    def _stock_attributes(self) -> dict[str, Any]:
        return {**self.stock, **{name: getattr(self, name) for name in _FIELDS & self.stock.keys()}}

    def attributes(self) -> dict[str, Any]:
        """What a Headrace loader with these settings holds."""
        hints = {f"_{name}": getattr(self, name) for name in _HINTS}
        return {**self._stock_attributes(), **vars(self.options), **hints}

    def stock_loader(self) -> data.DataLoader[Any]:
        """torch's loader with these settings. It knows nothing of the options."""
        return torch_loader.stock_loader(self._stock_attributes(), self.index_sampler, self.batched)

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    @property
    def collation(self) -> Callable[[Any], Any]:
        """The collate_fn, with what the options add."""
        return ChannelsLast(self.collate_fn) if self.options.channels_last else self.collate_fn


_FIELDS = {field.name for field in dataclasses.fields(Settings)}

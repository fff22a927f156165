"""What Headrace's loader takes beyond torch's arguments."""

import enum
import os
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

import torch

from headrace import _core
from headrace._base.arguments import parse_gpu, whole_number
from headrace._base.choices import OnErrorName, OrderName
from headrace._plan.remote import Workers

# They work only where the runtime itself schedules the keys, for one trainer.
NEEDING_KEYS = ("record", "replay", "remote", "profile")
MOST_FIRST_WORKERS, MOST_AUTO_WORKERS = 8, 64

_SCHEMES = ("ipc://", "tcp://", "tls+tcp://")


class InOrder(enum.Enum):
    """True for whoever copies it into a stock loader, but not the user's own True."""

    DEFAULT = "default"


class AutoWorkers(int):
    """What num_workers="auto" becomes: a count that suits torch, and that a copy still knows."""


def worker_count(given: Any) -> Any:
    is_auto = isinstance(given, str) and given == "auto"
    return AutoWorkers(min(_core.own_cores(), MOST_FIRST_WORKERS)) if is_auto else given


@dataclass(frozen=True, kw_only=True)
class Options:
    """The one list of them. Each field is a keyword argument and an attribute of the loader and of
    its copies, and a change of it takes effect at the next iter()."""

    order: OrderName = "auto"
    native: bool | Literal["auto"] = "auto"
    channels_last: bool = False
    on_error: OnErrorName = "raise"
    max_errors: int = 100
    max_delay: int = 64
    memory_budget: int | None = None
    profile: str | os.PathLike[str] | None = None
    device: str | torch.device | None = None
    work_ahead: bool = True
    record: str | os.PathLike[str] | None = None
    replay: str | os.PathLike[str] | None = None
    remote: Workers | None = None
    connect: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("order", get_args(OrderName)), ("on_error", get_args(OnErrorName))):
            if (choice := getattr(self, name)) not in choices:
                raise ValueError(f"{name} should be one of {choices}, but got {choice!r}")
        if not isinstance(self.native, bool) and self.native != "auto":
            raise ValueError(f"native should be 'auto', True or False, but got {self.native!r}")
        for name in ("work_ahead", "channels_last"):
            if not isinstance(flag := getattr(self, name), bool):
                raise ValueError(f"{name} should be True or False, but got {flag!r}")
        parse_gpu(self.device)
        for name in ("profile", "record", "replay"):
            if not isinstance(path := getattr(self, name), str | os.PathLike | None):
                raise ValueError(f"{name} should be a path, but got {path!r}")
        if not isinstance(self.remote, Workers | None):
            raise ValueError(f"remote should be headrace.ray.Workers, but got {self.remote!r}")
        if self.connect is not None and not (
            isinstance(self.connect, str) and self.connect.startswith(_SCHEMES)
        ):
            raise ValueError(f"connect should be a daemon's URL, but got {self.connect!r}")
        for name in ("max_errors", "max_delay"):
            vars(self)[name] = whole_number(name, getattr(self, name), 0)
        if self.memory_budget is not None:
            vars(self)["memory_budget"] = whole_number("memory_budget", self.memory_budget, 1)

    @property
    def gpu(self) -> torch.device | None:
        return parse_gpu(self.device)

    @property
    def tolerant(self) -> bool:
        return self.on_error != "raise"

    def differences(self, other: "Options") -> set[str]:
        return {name for name in OPTIONS if getattr(self, name) != getattr(other, name)}


OPTIONS = tuple(field.name for field in fields(Options))

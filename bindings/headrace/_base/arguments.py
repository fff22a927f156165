"""Checks on what users pass."""

from __future__ import annotations

import operator
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    try:
        number = operator.index(
            int(value) if isinstance(value, float) and value.is_integer() else value
        )
        if not isinstance(value, bool) and least <= number and (most is None or number <= most):
            return number
    except TypeError:
        pass
    limits = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise ValueError(f"{name} should be a whole number {limits}, but got {value!r}")


def expand(path: str | bytes | os.PathLike[Any]) -> str:
    """A path that a user gave, in which ~ stands for the home folder."""
    return os.path.expanduser(os.fsdecode(path))


def as_bytes(path: str | os.PathLike[str] | None) -> bytes | None:
    return None if path is None else os.fsencode(expand(path))


def check_writable(path: str) -> Path:
    """Before a long run. The result does not depend on the current folder."""
    target = Path(expand(path)).absolute()
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise ValueError(f"cannot write to {path}")
    return target


def length(sized: Any) -> int | None:
    try:
        return len(sized)
    except Exception:  # a stream may object in any way, and torch does not ask it
        return None


def parse_gpu(device: object) -> torch.device | None:
    """None for the CPU."""
    import torch  # `headrace status` does without it

    try:
        parsed = torch.device(device) if isinstance(device, str | torch.device) else None
    except RuntimeError:
        parsed = None
    if device is not None and (parsed is None or parsed.type not in ("cpu", "cuda")):
        raise ValueError(f"device should be 'cuda', 'cuda:N', 'cpu' or None, but got {device!r}")
    return parsed if parsed is not None and parsed.type == "cuda" else None


def is_stateful(value: object) -> bool:
    return all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict"))

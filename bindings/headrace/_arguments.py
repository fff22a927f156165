"""Checks on what users pass."""

import operator
import os
from pathlib import Path
from typing import Any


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


def check_writable(path: str) -> Path:
    """Before a long run. The result does not depend on the current folder."""
    target = Path(path).absolute()
    if target.is_dir() or not os.access(target if target.exists() else target.parent, os.W_OK):
        raise ValueError(f"cannot write to {path}")
    return target

"""Keeps a long wait from being a silent one."""

import time
from collections.abc import Callable

from headrace._compat.warning import warn

FIRST_WARNING_SECONDS = 30.0


class StallTimer:
    """Warns after 30 seconds and again at each doubling; raises after `timeout`, unless it is 0."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._started = time.monotonic()
        self._next_warning = FIRST_WARNING_SECONDS

    def check(self, describe: Callable[[], str]) -> None:
        waited = time.monotonic() - self._started
        if 0 < self._timeout <= waited:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds: {describe()}")
        if waited >= self._next_warning:
            self._next_warning *= 2
            message = f"DataLoader has waited {waited:.0f} seconds: {describe()}"
            warn(message, RuntimeWarning)

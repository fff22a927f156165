"""Python's signal handlers, without the module's costly conversions to and from enums."""

import signal
from typing import Any

from headrace._compat.probe import Probe, find

SIGNALS = Probe("next() takes some microseconds more", {"signal": "_signal"})


def module() -> Any:
    """Whatever has `getsignal` and `signal`."""
    return _QUICK if SIGNALS.passes() else signal


_QUICK = find("signal", "_signal")

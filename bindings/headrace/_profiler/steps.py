"""Which transforms cost most, by looking at a worker's stack now and then."""

import os
import signal
import time
from types import FrameType

from torch import nn
from torch.utils import data

from headrace import _core

TICK = signal.SIGWINCH  # it is ignored by default, and a worker has no window

_OWN = os.path.dirname(os.path.dirname(__file__))
_CALLERS = {nn.Module.__call__.__code__.co_filename, nn.Sequential.forward.__code__.co_filename}
_LOADERS = ("__getitem__", "__getitems__")
_WORKING = ("_make_samples", "_make_batch", "_gather_rows")


def _owner(frame: FrameType) -> object:
    return frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None


def _name(frame: FrameType, with_line: bool) -> str:
    code, owner = frame.f_code, _owner(frame)
    name = code.co_name
    if owner is not None:
        kind = type(owner).__name__
        name = kind if name in ("__call__", "forward") else f"{kind}.{name}"
    elif name == "<lambda>":
        return f"lambda in {os.path.basename(code.co_filename)}, line {code.co_firstlineno}"
    return f"{name}, line {frame.f_lineno}" if with_line else name


def step_at(frame: FrameType | None) -> str | None:
    """What the dataset, or the innermost Compose, has called. None outside a job."""
    frames = []
    while frame is not None and frame.f_code.co_name not in _WORKING:
        frames.append(frame)
        frame = frame.f_back
    step = None
    for inner in reversed(frames) if frame is not None else ():
        code = inner.f_code
        if code.co_filename.startswith(_OWN) and not code.co_filename.startswith(f"{_OWN}/_bench"):
            step = "native steps" if "_native" in code.co_filename else step
        elif code.co_filename in _CALLERS or code.co_name in ("<listcomp>", "<genexpr>"):
            continue
        elif code.co_name in _LOADERS and (step is None or isinstance(_owner(inner), data.Dataset)):
            step = _name(inner, True)
        elif code.co_name in ("__call__", "forward") and (
            "transforms" in code.co_names or "lambd" in code.co_names
        ):
            step = _name(inner, False)
        else:
            return _name(inner, False)
    return step


def report_to(port: _core.Port) -> None:
    """Each look counts for the time since the last, so a call that holds the interpreter is charged
    in full."""
    last = time.monotonic()

    def look(_: int, frame: FrameType | None) -> None:
        nonlocal last
        seconds, last = time.monotonic() - last, time.monotonic()
        try:
            if step := step_at(frame):
                port.lap(step.encode(errors="replace"), seconds)
        except Exception:  # it would be raised within the user's code
            return

    signal.signal(TICK, look)
    signal.siginterrupt(TICK, False)

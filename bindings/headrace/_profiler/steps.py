"""Which transforms cost most, by looking at a worker's stack now and then."""

import contextlib
import os
import sys
import threading
import time
from types import FrameType

from torch import nn
from torch.utils import data

from headrace import _core

THREAD_NAME = "headrace-steps"

# It looks often at first, so that a short run has its figures too.
_FIRST_PAUSE, _LONGEST_PAUSE, _GROWTH = 0.001, 0.1, 1.03
# A look waits this long for the interpreter, unless the worker lets go of it. Python's usual 5 ms
# would lay the time of pure Python to whatever lets go next.
_SWITCH_INTERVAL = 1e-4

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
        elif code.co_name in _LOADERS and (
            step is None or issubclass(type(_owner(inner)), data.Dataset)
        ):
            step = _name(inner, True)
        elif code.co_name in ("__call__", "forward") and (
            "transforms" in code.co_names or "lambd" in code.co_names
        ):
            step = _name(inner, False)
        else:
            return _name(inner, False)
    return step


def _look_on(port: _core.Port, worker: int) -> None:
    """Each look counts for the time since the last, so a call that holds the interpreter is charged
    in full."""
    pause, last, usual = _FIRST_PAUSE, time.monotonic(), sys.getswitchinterval()
    while True:
        # The dataset's own threads would only be slowed by it.
        sys.setswitchinterval(_SWITCH_INTERVAL if threading.active_count() <= 2 else usual)
        time.sleep(pause)
        pause = min(pause * _GROWTH, _LONGEST_PAUSE)
        seconds, last = time.monotonic() - last, time.monotonic()
        if step := step_at(sys._current_frames().get(worker)):
            port.lap(step.encode(errors="replace"), seconds)


def report_to(port: _core.Port) -> None:
    arguments = port, threading.get_ident()
    with contextlib.suppress(RuntimeError):  # no thread can be had
        threading.Thread(target=_look_on, args=arguments, name=THREAD_NAME, daemon=True).start()

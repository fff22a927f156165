"""Which transforms cost most. Now and then a worker traces one sample, in its own thread.

Only the dataset's frames and those of containers such as a Compose are traced. What they call is a
step: the tracer is taken off while that runs, so it is timed at its own speed and sees nothing of
this. A sample that is traced stands for all since the last one.
"""

import collections
import functools
import inspect
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from torch import nn
from torch.utils import data

from headrace import _core
from headrace._deferred import crops, transforms
from headrace._ops import images, routine

# Python 3.10 writes every traced frame's locals back, which undoes other threads' assignments.
CAN_TRACE = sys.version_info >= (3, 11)

_SHARE_OF_TIME = 0.002  # for the tracer's own code; calling it costs about as much again
_FIRST_SAMPLES = 8  # so many are all traced, so that a short run has its figures too
_MOST_EVENTS = 1000  # in one sample; a loop in a traced frame runs many times slower

_NATIVE = "native steps"
_NATIVE_CODE = [
    one.__code__ for one in (routine.run, images.to_floats, transforms.to_floats, crops.crop)
]
_MODULE_FILES = {
    nn.Module.__call__.__code__.co_filename,
    nn.Sequential.forward.__code__.co_filename,
}
_INLINE_CODE = ("<listcomp>", "<dictcomp>", "<setcomp>")
_CALLED, _LOADING = ("__call__", "forward"), ("__getitem__", "__getitems__")

_Function = Callable[[Any], Any]


def _argument(frame: FrameType, name: str) -> object:
    """Python writes a frame's locals back once they are read, so shared ones are left alone."""
    code = frame.f_code
    is_safe = name in code.co_varnames[: code.co_argcount] and {*code.co_freevars} <= {"__class__"}
    return frame.f_locals.get(name) if is_safe else None


def _name(code: CodeType, owner: object) -> str:
    if code.co_name == "<lambda>":
        return f"lambda in {os.path.basename(code.co_filename)}, line {code.co_firstlineno}"
    kind = getattr(code, "co_qualname", "").rpartition("<locals>.")[2].rpartition(".")[0]
    kind = kind if owner is None else type(owner).__name__
    return kind if kind and code.co_name in _CALLED else f"{kind}.{code.co_name}".lstrip(".")


def _only_passes_on(frame: FrameType) -> bool:
    """Whether it is plumbing between a container and its steps, as MONAI's functions are."""
    code, package = frame.f_code, str(frame.f_globals.get("__package__"))
    if package.partition(".")[0] == "headrace":
        return code not in _NATIVE_CODE and not package.startswith("headrace._bench")
    return (
        code.co_filename in _MODULE_FILES
        or code.co_name in _INLINE_CODE
        or bool(code.co_flags & inspect.CO_GENERATOR)
        or any(_argument(frame, name) is not None for name in ("transform", "transforms"))
    )


def _place(frame: FrameType | None) -> object:
    return frame and (id(frame), frame.f_lineno)


class _Trace:
    """The times of one call's steps."""

    def __init__(self) -> None:
        self.seconds: dict[str | None, float] = collections.defaultdict(float)
        self.overhead = 0.0
        self._events = 0
        self._step: str | None = None  # which runs now
        self._is_untraced = self._is_over = self._has_title = False
        self._raised: list[BaseException] = []  # by a signal handler, in _on_return
        self._thread = threading.get_ident()
        # Kept, since Python may call a tracer that a collection's callback has just taken off.
        self._hook: Any = self._on_call
        self._since = time.monotonic()

    def _charge(self) -> float:
        now = time.monotonic()
        self.seconds[self._step] += now - self._since
        self._events += 1
        return now

    def _go_on(self, paused: float) -> None:
        if self._events > _MOST_EVENTS:
            self._is_over = True
            self._stop_tracing()
        self._since = time.monotonic()
        self.overhead += self._since - paused

    def _stop_tracing(self) -> None:
        self._is_untraced = True
        if sys.gettrace() is self._hook:
            sys.settrace(None)

    def _lose_sight(self) -> None:
        self._step = self._step and f"{self._step}, and what follows"

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if self._is_untraced:
            return None
        paused = self._charge()
        tracer = self._enter(frame)
        self._go_on(paused)
        return tracer

    def _enter(self, frame: FrameType) -> Any:
        code, caller, title = frame.f_code, self._step, None
        if not _only_passes_on(frame):
            owner = _argument(frame, "self")
            self._step = _NATIVE if code in _NATIVE_CODE else _name(code, owner)
            is_dataset = issubclass(type(owner), data.Dataset)
            if (code.co_name in _LOADING and (is_dataset or not self._has_title)) or (
                is_dataset and "transform" in code.co_names
            ):
                title, self._has_title = self._step, True
            elif code.co_name not in _CALLED or not {"transforms", "lambd"} & set(code.co_names):
                self._stop_tracing()
                on_return = functools.partial(self._on_return, caller, _place(frame.f_back))
                return _core.ReturnWatch(self._raised, on_return)
        frame.f_trace_lines = title is not None
        return functools.partial(self._on_event, caller, title)

    def _on_event(
        self, caller: str | None, title: str | None, frame: FrameType, event: str, _: object
    ) -> None:
        if not self._is_untraced and event != "exception":
            paused = self._charge()
            self._step = caller if event == "return" else f"{title}, line {frame.f_lineno}"
            self._go_on(paused)

    def _on_return(self, caller: str | None, place: object) -> None:
        """A traceback keeps a frame, and then this comes late."""
        if self._is_over or self._thread != threading.get_ident() or sys.gettrace() is not None:
            return
        here = inspect.currentframe()
        if place != _place(here and here.f_back):
            self._lose_sight()
        del here  # or it would keep itself
        paused = self._charge()
        self._step = caller
        sys.settrace(self._hook)
        self._go_on(paused)
        self._is_untraced = self._is_over

    def run(self, function: _Function, argument: Any) -> Any:
        sys.settrace(self._hook)
        self.overhead += time.monotonic() - self._since
        self._since += self.overhead
        try:
            return function(argument)
        finally:
            was_untraced, self._is_untraced, self._is_over = self._is_untraced, True, True
            if was_untraced:
                self._lose_sight()
            paused = self._charge()
            self._stop_tracing()
            self._go_on(paused)
            del self._hook  # which holds this
            if self._raised:
                raise self._raised.pop()


def timed(port: _core.Port, function: _Function) -> _Function:
    """The same function, some of whose calls tell the port their steps' times."""
    if not CAN_TRACE:
        return function
    rng = random.Random()
    calls, gap, left, total = 0, 1, 1, 0.0

    def call(argument: Any) -> Any:
        nonlocal calls, gap, left, total
        left -= 1
        if left > 0 or sys.gettrace() is not None:  # a debugger's, or coverage's
            return function(argument)
        trace = _Trace()
        try:
            return trace.run(function, argument)
        finally:
            for step, seconds in trace.seconds.items():
                if step is not None:
                    port.add_step_time(step.encode(errors="replace"), gap * seconds)
            port.discount(trace.overhead)
            calls, total = calls + gap, total + gap * sum(trace.seconds.values())
            affordable = trace.overhead / _SHARE_OF_TIME / max(total / calls, 1e-9)
            # By chance, or a dataset whose costs have a period could hide a step.
            left = gap = 1 + int(min(affordable, calls / _FIRST_SAMPLES) * rng.uniform(0.5, 1.5))

    return call

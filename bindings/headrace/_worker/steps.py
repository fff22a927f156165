"""Which transforms cost most. Now and then a worker traces one sample, in its own thread.

Only the dataset's frames and those of containers such as a Compose are traced. What they call is a
step: the tracer is taken off while that runs, so it is timed at its own speed and sees nothing of
this. A sample that is traced stands for all since the last one.
"""

import collections
import os
import random
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from torch import nn
from torch.utils import data

from headrace import _core
from headrace._ops import images, routine

_SHARE_OF_TIME = 0.002  # for the tracer's own code; calling it costs about as much again
_FIRST_SAMPLES = 8  # so many are all traced, so that a short run has its figures too
_MOST_EVENTS = 1000  # in one sample; a loop in a traced frame runs many times slower

_NATIVE = "native steps"
_NATIVE_CODE = (routine.run.__code__, images.to_floats.__code__)
_MODULE_FILES = {
    nn.Module.__call__.__code__.co_filename,
    nn.Sequential.forward.__code__.co_filename,
}
_INLINE_CODE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_CALLED, _LOADING = ("__call__", "forward"), ("__getitem__", "__getitems__")

_Function = Callable[[Any], Any]


def _owner(frame: FrameType) -> object:
    return frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None


def _name(code: CodeType, owner: object) -> str:
    if owner is not None:
        kind = type(owner).__name__
        return kind if code.co_name in _CALLED else f"{kind}.{code.co_name}"
    if code.co_name == "<lambda>":
        return f"lambda in {os.path.basename(code.co_filename)}, line {code.co_firstlineno}"
    return code.co_name


def _only_passes_on(frame: FrameType) -> bool:
    """Whether it is plumbing between a container and its steps, as MONAI's functions are."""
    code, package = frame.f_code, str(frame.f_globals.get("__package__"))
    if package.partition(".")[0] == "headrace":
        return code not in _NATIVE_CODE and not package.startswith("headrace._bench")
    arguments = code.co_varnames[: code.co_argcount]
    return (
        code.co_filename in _MODULE_FILES
        or code.co_name in _INLINE_CODE
        or "transform" in arguments
        or "transforms" in arguments
    )


class _Trace:
    """The times of one call's steps."""

    def __init__(self) -> None:
        self.seconds: dict[str | None, float] = collections.defaultdict(float)
        self.overhead = 0.0
        self._events = 0
        self._step: str | None = None  # which runs now
        self._callers: list[str | None] = []  # what to go back to, for each traced frame
        self._titles: list[str | None] = []  # of each, if its lines are steps
        self._ended: list[float] | None = None  # of the step that runs untraced, once it has
        self._since = time.monotonic()

    def _charge(self) -> float:
        now, ended = time.monotonic(), self._ended
        if ended:
            self.seconds[self._step] += ended[0] - self._since
            self._step, self._since, self._ended = self._callers.pop(), ended[0], None
        self.seconds[self._step] += now - self._since
        self._events += 1
        return now

    def _go_on(self, paused: float) -> None:
        self._since = time.monotonic()
        self.overhead += self._since - paused

    def _stop_tracing(self) -> None:
        if sys.gettrace() == self.on_call:
            sys.settrace(None)

    def _give_up(self) -> None:
        """As if the rest were one step, which is not seen to end."""
        if self._ended != []:
            self._charge()
            self._ended = []
        self._stop_tracing()

    def _enter(self, frame: FrameType) -> Any:
        code, title = frame.f_code, None
        self._callers.append(self._step)
        if not _only_passes_on(frame):
            owner = _owner(frame)
            self._step = name = _NATIVE if code in _NATIVE_CODE else _name(code, owner)
            is_dataset = issubclass(type(owner), data.Dataset)
            if (code.co_name in _LOADING and (is_dataset or not any(self._titles))) or (
                is_dataset and "transform" in code.co_names
            ):
                title = name
            elif code.co_name not in _CALLED or not {"transforms", "lambd"} & set(code.co_names):
                self._ended = []
                self._stop_tracing()
                return _core.ReturnWatch(self._ended, self.on_call)
        self._titles.append(title)
        frame.f_trace_lines = title is not None
        return self._on_event

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if self._ended == [] or self._events > _MOST_EVENTS:
            self._give_up()
            return None
        paused = self._charge()
        tracer = self._enter(frame)
        self._go_on(paused)
        return tracer

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        if self._ended == [] or not self._titles:
            return
        paused = self._charge()
        if event == "return":
            self._step = self._callers.pop()
            self._titles.pop()
        elif event == "line":
            self._step = f"{self._titles[-1]}, line {frame.f_lineno}"
        if self._events > _MOST_EVENTS:
            self._give_up()
        self._go_on(paused)

    def run(self, function: _Function, argument: Any) -> Any:
        sys.settrace(self.on_call)
        try:
            return function(argument)
        finally:
            if sys.gettrace() == self.on_call:  # a call would be traced
                sys.settrace(None)
            if self._ended == []:
                self._step = self._step and f"{self._step}, and what follows"
                self._ended.append(time.monotonic())  # which also keeps the tracer off
                self._callers.append(None)
            self._charge()
            self._titles.clear()
            self._events = _MOST_EVENTS + 1


def timed(port: _core.Port, function: _Function) -> _Function:
    """The same function, some of whose calls tell the port their steps' times."""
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

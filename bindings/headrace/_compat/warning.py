"""Warnings that point at the user's line, however deep in Headrace they arise."""

import inspect
import warnings

_PASSED_OVER = ("headrace.", "torch.utils.data.", "contextlib.", "functools.")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and f"{frame.f_globals.get('__name__')}.".startswith(_PASSED_OVER):
        frame, level = frame.f_back, level + 1
    del frame
    warnings.warn(message, category, stacklevel=level)

"""Where in the user's program a loader was made."""

import inspect
import os
import sys
import traceback

_PASSED_OVER = {"headrace", "headrace_command", "torch", *sys.stdlib_module_names}


def find() -> tuple[str, ...]:
    """The lines that are calling, innermost first: those of the user's own files, if there are."""
    own, libraries = list[str](), list[str]()
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        path, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in _PASSED_OVER:
            place = f"{os.path.basename(path)}:{line}"
            (libraries if "-packages/" in path else own).append(place)
    return tuple(own or libraries)


def name(kind: str, samples: int | None, lines: tuple[str, ...]) -> str:
    """With the caller's line too, since one function may make all of a program's loaders."""
    details = [f"{samples} samples"] * (samples is not None) + [" from ".join(lines[:2])] * bool(
        lines
    )
    return kind + (f" ({', '.join(details)})" if details else "")

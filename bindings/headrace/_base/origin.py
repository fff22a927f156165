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
            is_own = "-packages/" not in path and not path.startswith("<")
            (own if is_own else libraries).append(place)
    return tuple(own or libraries)


def name(kind: str, samples: int | None, lines: tuple[str, ...]) -> str:
    """With the caller's line too, since one function may make all of a program's loaders."""
    details = [] if samples is None else [f"{samples} samples"]
    if lines:
        details.append(" from ".join(lines[:2]))
    return kind + (f" ({', '.join(details)})" if details else "")

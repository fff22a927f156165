"""The headrace command. Each of its commands is a module with `run`."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence

from headrace._base.format import printable
from headrace._cli.arguments import parse

_INTERRUPTED = 130
_WITHOUT_TORCH = {"status"}


def main(
    arguments: Sequence[str] | None = None, import_package: Callable[[], object] = lambda: None
) -> int:
    """`import_package` is called before a command that needs more than the extension."""
    options = parse(arguments)
    try:
        if options.command not in _WITHOUT_TORCH:
            import_package()
        return importlib.import_module(f"{__name__}.{options.command}").run(options) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        print(f"headrace {options.command}: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1

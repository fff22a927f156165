"""Asking a question in a process of its own, so that the user's code leaves no trace here."""

import contextlib
import multiprocessing
from collections.abc import Callable
from typing import Any

import torch

_SECONDS_TO_START = 60.0


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...], line: Any) -> None:
    torch.set_num_threads(1)
    line.send(None)
    with contextlib.suppress(Exception):
        line.send(function(*arguments))


def ask(function: Callable[..., Any], *arguments: Any, context: Any, seconds: float) -> Any:
    """None if it fails. It raises TimeoutError if the function takes longer."""
    context = context or multiprocessing
    ours, theirs = context.Pipe(False)
    child = context.Process(target=_answer, args=(function, arguments, theirs), daemon=True)
    with ours:
        try:
            with theirs:
                child.start()
            if ours.poll(_SECONDS_TO_START) and ours.recv() is None and ours.poll(seconds):
                return ours.recv()
        except Exception:
            return None
        finally:
            if child.pid is not None:
                child.kill()
                child.join()
    raise TimeoutError

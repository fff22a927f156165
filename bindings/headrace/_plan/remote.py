"""headrace.ray.Workers."""

import importlib
from typing import Any

from headrace import _core
from headrace._base.arguments import whole_number


def import_ray() -> Any:
    try:
        return importlib.import_module("ray")
    except ImportError:
        raise ImportError("remote workers need Ray: pip install 'headrace[ray]'") from None


class Workers:
    """Ray actors that make samples beside a loader's own workers.

    Args:
        count: How many actors each loader that uses this gets.
        options: Ray's options for each actor, such as `resources`. `num_cpus` is 1 by default.
    """

    def __init__(self, count: int, **options: Any) -> None:
        self.count = whole_number("the count of remote workers", count, 1, _core.MAX_WORKERS)
        # An actor that Ray restarted would have lost its dataset.
        self._options = {"num_cpus": 1, **options, "max_restarts": 0}
        import_ray().remote(**self._options)(type("Actor", (), {}))  # it checks them
        self._idle: list[tuple[Any, Any]] = []  # each actor's cluster, and the actor
        self._was_awaited = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_was_awaited": False}

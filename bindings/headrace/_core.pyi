from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

class WorkerLostError(RuntimeError):
    """Its arguments are a message and the worker's slot."""

def set_hooks(
    tensor_type: type,
    ndarray_type: type,
    scalar_types: frozenset[type],
    export_tensor: Callable[[Any], object],
    import_tensor: Callable[[Any], object],
    dumps: Callable[[object, bool], tuple[object, ...]],
    loads: Callable[..., object],
    describe_key: Callable[[object], tuple[int, bytes]],
    /,
) -> None: ...
def choose_order(
    *,
    shuffled: bool,
    in_order: bool,
    out_of_order: bool,
    own_generator: bool,
    deterministic: bool,
    ranks_may_share: bool,
) -> tuple[int, str]:
    """What order="auto" means here, and why."""

def check_recipe(recipe: tuple[object, ...], /) -> None: ...
def default_budget() -> int: ...
def become_worker(socket: int, /) -> None:
    """Ties this process's life to the loader's end of the socket."""

class History:
    def __init__(self, key_count: int, /) -> None: ...
    def read(self) -> dict[str, Any]: ...

class ImageSource:
    def __init__(self, samples: list[Any], recipe: tuple[object, ...], /) -> None: ...

class Runtime:
    def __init__(
        self,
        *,
        history: History,
        source: ImageSource | None,
        order: int,
        workers: int,
        max_delay: int,
        memory_budget: int,
        window: int,
        deepen: bool,
        rank: int,
        collate: bool,
        whole_batches: bool,
        spare: bool,
    ) -> None: ...
    def close(self) -> None: ...
    def disown(self) -> None:
        """In a forked child, gives up the parent's runtime without disturbing it."""

    def attach(self, socket: int, /) -> None:
        """Takes over the socket of the next slot's worker."""

    def declare_dead(self, slot: int, /) -> None: ...
    def begin_epoch(self, seed: int, epoch: int, /) -> None: ...
    def draw(self, keys: Iterable[object], /) -> list[tuple[int, int]]:
        """Counts the sampler's next keys without submitting them: each one's position and seed."""

    def submit(
        self,
        keys: Iterable[object],
        number: int,
        firm: bool,
        drawn: list[tuple[int, int]] | None,
        /,
    ) -> None:
        """With `drawn` None, these are the sampler's next keys."""

    def collate_seed(self, number: int, /) -> int: ...
    def end_of_keys(self) -> None: ...
    def take(
        self, timeout: float, /
    ) -> tuple[Any, bool, list[Any], Sequence[int], int] | Literal[False] | None:
        """None for not yet, False at the end, or else: the batch or its error, whether it is an
        error, its keys, their positions, and its number."""

    def needs(self) -> tuple[int, int, bool]:
        """Batches of keys to submit, processes to have, and whether a sample has been moved."""

    def describe(self) -> tuple[int, int, int, bool] | None:
        """The window, the slow pool, the budget, and whether batches stay whole; None if closed."""

    def activity(self) -> list[tuple[int, float, tuple[Any, ...]]]:
        """For each busy worker: its slot, its job's age, and (key,), or () while it collates."""

class Port:
    def __init__(self, socket: int, stacked: bool, /) -> None: ...
    def next_job(self) -> int | None:
        """Waits for a job. Returns the seed of a collation, or None for loose samples."""

    def claim(self) -> tuple[int, bytes | None, int, bool] | None:
        """The next task: its key, its pickled key, its seed, and whether it is made already."""

    def load(self) -> Any: ...
    def put(self, sample: object, failed: bool, /) -> None: ...
    def keep(self) -> None:
        """Ends the task without handing its sample over."""

    def finish(self, batch: object, failed: bool, /) -> None: ...

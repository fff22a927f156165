"""What a loader does with its dataset."""

import enum
from dataclasses import dataclass, replace

from headrace import _core
from headrace._base.decision import Decision


class Engine(enum.Enum):
    RUNTIME = enum.auto()
    BOUND = enum.auto()  # the runtime, with each batch bound to the worker that torch would ask
    INLINE = enum.auto()  # torch's iterator without workers, made resumable
    STOCK = enum.auto()  # torch's iterator as it is
    DAEMON = enum.auto()  # another process's runtime


class Order(enum.Enum):
    """By their public names. All but the last are the scheduler's."""

    STRICT = "strict"
    BATCHES = "batches"
    SAMPLES = "samples"
    TORCH = "torch"


class Grain(enum.Enum):
    """What a worker is given at a time."""

    SAMPLES = enum.auto()
    BATCHES = enum.auto()  # which it loads sample by sample
    FETCHED = enum.auto()  # batches, from the dataset's __getitems__
    GATHERED = enum.auto()  # batches, as rows of a TensorDataset's tensors
    STREAMED = enum.auto()  # batches, from its own iterator of a stream


_WHOLE = (Grain.FETCHED, Grain.GATHERED, Grain.STREAMED)


class Native(enum.Enum):
    """Where the native steps run."""

    NOWHERE = enum.auto()
    THREADS = enum.auto()
    PROCESSES = enum.auto()  # which do the rest in Python


@dataclass(frozen=True)
class Decisions:
    """They hold nothing of the user's, so they may outlive the loader."""

    engine: Decision[Engine]
    order: Decision[Order]
    native: Decision[Native]
    workers: int
    may_get_workers: bool = True
    # The rest is the runtime's.
    grain: Decision[Grain] = Decision(Grain.SAMPLES)  # noqa: RUF009
    work_ahead: Decision[bool] = Decision(False)  # noqa: RUF009
    collation: _core.Collation = _core.Collation()  # noqa: RUF009
    python_collation: bool = False
    owned_generators: int = 0
    defers_images: Decision[bool] = Decision(False)  # noqa: RUF009
    fetches_ahead: Decision[bool] | None = None  # None if the dataset locates nothing
    native_steps: tuple[str, ...] = ()
    pixel_level: float = 0  # one level of a native image, normalised
    remote: int = 0
    cores: int = 0  # 0 unless the pool sizes itself
    cpus: tuple[int, ...] = ()  # near the GPU
    window: int = 0
    deepen: Decision[bool] = Decision(False)  # noqa: RUF009
    persistent: bool = False
    overtakes: bool = False  # in torch's order with in_order=False
    max_delay: int = 0
    memory_budget: int | None = None
    slow_pool: int = 0
    burst: int = 0
    reads_ahead: bool = False

    @property
    def loads_in_collation(self) -> bool:
        return self.engine.value is Engine.RUNTIME and self.grain.value in _WHOLE

    @property
    def times_batches(self) -> bool:
        """Then the costs that are measured are those of whole batches."""
        is_bound = self.engine.value is Engine.BOUND
        is_outside = self.engine.value in (Engine.INLINE, Engine.DAEMON)
        return is_outside or (is_bound and self.grain.value in _WHOLE)

    @property
    def times_samples(self) -> bool:
        return not (self.loads_in_collation or self.times_batches)

    def as_running(self, state: _core.RuntimeState) -> "Decisions":
        """With what the runtime has found out since."""
        found, grain = state._asdict(), self.grain
        if found.pop("whole_batches") and grain.value is Grain.SAMPLES:
            grain = Decision(
                Grain.BATCHES,
                "its samples cannot be pickled, or a worker has changed their collation",
            )
        return replace(self, grain=grain, **found)

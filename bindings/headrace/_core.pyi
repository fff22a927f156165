from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

class TooLargeError(ValueError): ...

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

def most_lead(max_delay: int, /) -> int: ...
def binds_near(workers: int, ranks: int, gpus_near: int, near: int, cpus: int, /) -> bool: ...
def image_routine(
    recipe: tuple[object, ...], store: tuple[int, int] = ..., masks: bool | None = None, /
) -> Routine:
    """`store` is a descriptor and a size. Unless `masks` is None, it is for detection."""

def decoding_routine(recipe: tuple[object, ...], stock: bool, /) -> Routine: ...
def speech_routine(*recipe: object) -> Routine: ...
def volume_routine(*recipe_and_store: object) -> Routine: ...
def volume_check_routine() -> Routine: ...
def finish_image(
    pixels: bytes, size: tuple[int, int], mean: tuple[float, ...], deviation: tuple[float, ...], /
) -> Any:
    """Only the conversion to normalised floats, of an RGB image."""

def list_gpus(library: str | None, /) -> list[tuple[bytes, bytes, int, int, int]] | None:
    """The fields of each hr_gpu; None without a driver."""

def read_machine(root: bytes, /) -> tuple[bytes, int, int, int, int]:
    """The hypervisor's signatures, own cores, the quota's cores, free memory and local ranks."""

def default_budget() -> int: ...
def own_cores() -> int: ...
def simulate(
    policy: int,
    costs: bytes,
    batch_size: int,
    workers: int,
    epochs: int,
    step: float,
    seed: int,
    remote: int = 0,
    passage: float = 0,
    round_trip: float = 0,
    /,
) -> tuple[float, float]:
    """The idleness of the first epoch and of the later ones. `costs` are doubles."""

def decode_costs(states: bytes, /) -> bytes:
    """Two doubles for each: the wall time and the CPU time."""

def become_worker(descriptor: int, die_with_parent: bool, patient: bool, /) -> None:
    """Ties this process's life to the descriptor's far end, and to its parent."""

def create_memory_file(name: str, /) -> int:
    """os.memfd_create, which conda's builds of Python lack."""

def map_file(file: int, size: int, /) -> Any:
    """A DLPack capsule of the file's bytes, which needs no descriptor."""

def encode(value: object, is_batch: bool, stacked: bool, /) -> bytes:
    """The record that a port would write."""

def ask_status(url: bytes, token_file: bytes | None, ca_file: bytes | None, /) -> Any: ...

class History:
    def __init__(self, key_count: int, journal: bool = False, /) -> None: ...
    def journal(self) -> tuple[bytes, bytes, bytes, bytes] | None:
        """The waits, the effort, the laps and the events of its hr_journal."""

    def charge(self, cause: int, since: float, /) -> None:
        """The trainer has waited, for that hr_cause, since then on the monotonic clock."""

    def read(self) -> dict[str, Any]: ...
    def export(self) -> tuple[bytes, bytes]:
        """The int64 keys that are no indices; and uint32 states, the indices' first."""

    def restore(self, keys: bytes, states: bytes, /) -> None: ...

class Routine:
    def run(
        self, place: tuple[Any, ...], detail: bytes, mask: tuple[Any, ...], random: bytes | int, /
    ) -> tuple[int, Any, int]:
        """The status; the fields, or the cause of failure; and how many random numbers it took.
        `random` is the state of torch's generator, or a seed."""

class Source:
    def __init__(self, routine: Routine, entries: bytes, heap: bytes, labels: int, /) -> None: ...
    def check(self, first: int, count: int, threads: int, /) -> bytes:
        """The status of each of those samples. Only for a process that will not fork."""

class Ring:
    def __init__(self, library: str | None, device: int, /) -> None: ...
    def place(self, node: int, /) -> None: ...
    def describe(self) -> tuple[str, int, bool, bool, int]:
        """The fields of hr_ring_state."""

    def receive(self, source: int, size: int, target: int, stream: int, /) -> None: ...
    def measure(self, size: int, /) -> float: ...

class Stock:
    def offer(self, address: int, size: int, /) -> None: ...
    def claim(self, address: int, /) -> None: ...
    def withdraw(self, keep: int, /) -> int:
        """An address, or 0."""

class Runtime:
    def __init__(
        self,
        *,
        history: History,
        source: Source | None,
        order: int,
        workers: int,
        remote: int,
        max_delay: int,
        memory_budget: int,
        window: int,
        deepen: bool,
        rank: int,
        collate: bool,
        collation: tuple[int, int, bool],
        whole_batches: bool,
        spare: bool,
        tolerant: bool,
        cores: int,
        supplier: Ring | Stock | None,
        time_sliced: bool,
        cpus: tuple[int, ...],
    ) -> None: ...
    def close(self) -> None: ...
    def disown(self) -> None:
        """In a forked child, gives up the parent's runtime without disturbing it."""

    def has_failed(self) -> bool: ...
    def attach(self, slot: int, socket: int, /) -> None:
        """Takes over the socket."""

    def declare_dead(self, slot: int, /) -> None: ...
    def bury(self, slot: int, cause: bytes, from_outside: bool, /) -> None: ...
    def trouble(self) -> tuple[int, int, Any, Any] | None:
        """The next failed sample: its position, its seed, its key and its error."""

    def settle(self, replacement: tuple[Any, ...], /) -> None:
        """Makes the one key in that sample's place, or with none skips it."""

    def begin_epoch(self, seed: int, epoch: int, /) -> int:
        """Returns how many guesses at this epoch have been begun."""

    def guess(self, keys: Iterable[int], number: int, loose: bool, /) -> None: ...
    def draw(self, keys: Iterable[object], /) -> list[tuple[int, int]]:
        """Counts the sampler's next keys without submitting them: each one's position and seed."""

    def submit(
        self,
        keys: Iterable[object],
        number: int,
        firm: bool,
        drawn: list[tuple[int, int]] | None,
        lateness: bytes,
        /,
    ) -> None:
        """Without `drawn`, these are the sampler's next keys. `lateness` is int32s or empty."""

    def collate_seed(self, number: int, /) -> int: ...
    def end_of_keys(self) -> None: ...
    def take(
        self, timeout: float, /
    ) -> tuple[Any, bool, list[Any], Sequence[int], int, bytes | None] | Literal[False] | None:
        """None for not yet, False at the end, or else: the batch or its error, whether it is an
        error, its keys, their positions, its number, and its hr_unfinished."""

    def needs(self) -> tuple[int, int | None, int | None, bool, bool]:
        """Batches to submit or guess, a slot to bury, a slot to attach, whether there is trouble,
        and whether a sample has been moved."""

    def describe(self) -> tuple[int, int, int, int, bool, bool, int, int] | None:
        """Workers, window, slow pool, budget, whether batches stay whole, whether files are read
        ahead, the burst, and the bytes of its memory; or None."""

    def activity(self) -> list[tuple[int, float, tuple[Any] | list[Any] | None]]:
        """For each busy worker: its slot, its job's age, and (key,) for a sample, a list of keys
        for a collation, or None while it starts."""

class Port:
    def __init__(self, socket: int, stacked: bool, relays: bool = False, /) -> None:
        """One that relays is given records, from `encode`, in the place of objects."""

    def tasks(self) -> list[tuple[int, bytes | None, int, bool]]:
        """All of the job's, without claiming any."""

    def lap(self, name: bytes, seconds: float, /) -> None:
        """Tells the loader what a step has taken."""

    def charge(self, cpu_seconds: float, /) -> None:
        """Adds to the job's CPU time what it took elsewhere."""

    def next_job(self) -> tuple[int, bool] | None:
        """Waits for a job: None for loose samples, or a collation's seed and whether to probe."""

    def claim(self) -> tuple[int, bytes | None, int, bool] | None:
        """The next task: its key, its pickled key, its seed, and whether it is made already."""

    def load(self) -> Any: ...
    def put(self, sample: object, failed: bool, /) -> None: ...
    def keep(self) -> None:
        """Ends the task without handing its sample over."""

    def finish(self, batch: object, failed: bool, /) -> None: ...
    def retry(self) -> None:
        """Ends a collation, which will come again as one to probe."""

_KeyList = tuple[int, bytes, bytes, bytes]

class Daemon:
    """The arguments are the fields of hr_daemon_settings and hr_offer."""

    def __init__(
        self,
        *,
        urls: tuple[bytes, ...],
        token_file: bytes | None,
        certificate_file: bytes | None,
        key_file: bytes | None,
        without_tls: bool,
        wait_for: int,
        max_jobs: int,
        memory_budget: int,
        seed: int,
    ) -> None: ...
    def add(
        self,
        *,
        name: str,
        runtime: Runtime,
        keys: _KeyList,
        drawn: bool,
        shuffled: bool,
        free_order: bool,
        whole: bool,
        collate: bool,
        drop_last: bool,
        batch_size: int,
        on_error: int,
        max_errors: int,
        max_delay: int,
        fingerprint: int,
        weight: float,
    ) -> None: ...
    def start(self) -> None: ...
    def wait(self, timeout: float, /) -> tuple[int, int] | None:
        """A dataset's index and an epoch, whose keys are wanted."""

    def give(self, request: tuple[int, int], keys: _KeyList, problem: str | None, /) -> None: ...
    def close(self) -> None:
        """Before any of its runtimes is closed."""

class Client:
    """A str from a method that waits means not yet, and says why."""

    def __init__(
        self,
        *,
        url: bytes,
        dataset: str | None,
        name: str | None,
        token: str | None,
        token_file: bytes | None,
        ca_file: bytes | None,
        batch_size: int,
        drop_last: int,
        rank: int,
        world_size: int,
        timeout: float,
        supplier: Ring | None,
    ) -> None: ...
    def terms(self, timeout: float, /) -> tuple[int, int] | str:
        """The batches in an epoch, and their size."""

    def begin_epoch(self) -> None: ...
    def peek(self, timeout: float, /) -> tuple[Any, bool, list[int], bytes | None] | str | None:
        """None at the end, or else: the batch or its error, whether it is an error, its keys, and
        its hr_unfinished."""

    def accept(self) -> None:
        """That batch now counts as delivered."""

    def save(self) -> bytearray: ...
    def restore(self, state: bytes, /) -> None: ...
    def close(self) -> None: ...

"""What makes a process one of torch's workers, and the standard library's hold on processes."""

import ctypes
import multiprocessing
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

from headrace._compat.loader import TORCH_SERVES
from headrace._compat.probe import Probe, find

# A worker ends itself half a second after its loader is gone. This is for one that cannot.
SECONDS_TO_LEAVE = 1.0

_WORKER = "torch.utils.data._utils.worker"

WORKERS = Probe(
    TORCH_SERVES,
    {
        _WORKER: "_generate_state _worker_info WorkerInfo",
        "torch": "UntypedStorage._new_shared Tensor._make_subclass _C.DisableTorchFunctionSubclass",
        "torch.cuda": "_lazy_call",
        "torch.storage": "self._untyped_storage self._internal",
        "multiprocessing.process": "_children",
        **({"concurrent.futures.thread": "_threads_queues"} if sys.version_info < (3, 12) else {}),
    },
)
SHARED_VALUES = Probe(
    "a dataset with ctypes data is not worked ahead on",
    {"multiprocessing.sharedctypes": "self._wrapper"},
)

ExceptionWrapper: Any = find("torch._utils", "ExceptionWrapper")


def when_cuda_starts(seed: Callable[[], None]) -> None:
    """It takes the place of the seeding that torch.manual_seed has left for that moment."""
    torch.cuda._lazy_call(seed, seed_all=True)


def wrap_exception(where: str, longest: int | None = None) -> Any:
    """The exception being handled, in a form that is sure to reach the user."""
    wrapper = ExceptionWrapper(where=where)
    try:
        pickle.dumps(wrapper.exc_type)
    except Exception:
        wrapper.exc_type = RuntimeError
    # Raised in the trainer's loop, it would end the epoch without a word.
    if issubclass(wrapper.exc_type, StopIteration):
        wrapper.exc_type = RuntimeError
    wrapper.exc_msg = wrapper.exc_msg[-longest:] if longest else wrapper.exc_msg
    return wrapper


def numpy_seed(base_seed: int, worker: int) -> Any:
    return find(_WORKER, "_generate_state")(base_seed, worker)


def publish_worker_info(**fields: Any) -> None:
    sys.modules[_WORKER]._worker_info = find(_WORKER, "WorkerInfo")(**fields)  # type: ignore[attr-defined]


def replace_shared_storage(create: Callable[..., Any]) -> None:
    """In a worker, torch's collation takes its memory from this class method."""
    torch.UntypedStorage._new_shared = classmethod(create)  # type: ignore[assignment]


def forget(children: Iterable[Any]) -> None:
    """In a forked child, whose multiprocessing would otherwise end them when it exits."""
    multiprocessing.process._children.difference_update(children)  # type: ignore[attr-defined]


def forget_thread_pools() -> None:
    """If a pool's thread forked this process, Python before 3.12 would try to join it at exit."""
    if sys.version_info < (3, 12) and (pools := sys.modules.get("concurrent.futures.thread")):
        pools._threads_queues.clear()


def is_ctypes_data(value: object) -> bool:
    return isinstance(value, ctypes.Array.__base__ or ctypes.Array)


def may_be_shared(ctypes_data: object) -> bool:
    """Whether it is from multiprocessing's heap."""
    return not SHARED_VALUES.passes() or hasattr(ctypes_data, "_wrapper")

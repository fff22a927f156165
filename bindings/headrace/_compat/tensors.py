"""torch's tensors, modules and devices. The first four functions rest on the probe WORKERS."""

from collections.abc import Callable
from typing import Any

import torch

from headrace._compat.probe import Probe, find

TREES = Probe("", {"torch.utils._pytree": "tree_map_only"})
HOOKS = Probe(
    "torchvision's transforms run in Python",
    {
        "torch.nn.modules.module": "self._forward_hooks self._forward_pre_hooks "
        "_global_forward_hooks _global_forward_pre_hooks"
    },
)
CONTEXTS = Probe("", {"torch": "_C._cuda_hasPrimaryContext"})


def compacted(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy if it views a far larger storage, all of which a pickle would hold."""
    with torch._C.DisableTorchFunctionSubclass():
        try:
            spare = tensor.untyped_storage().nbytes() > 2 * tensor.nbytes and not tensor.is_nested
        except RuntimeError:  # it has no storage of its own
            spare = False
        if not spare:
            return tensor
        copy = torch.Tensor._make_subclass(
            type(tensor), tensor.detach().clone(), tensor.requires_grad
        )
    copy.__dict__.update(tensor.__dict__)
    return copy


def as_plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.detach().resolve_conj().resolve_neg()


def untyped(storage: Any) -> Any:
    """The public way warns that a TypedStorage is deprecated, as does the next function's."""
    return storage._untyped_storage


def typed_storage(data: torch.Tensor, dtype: torch.dtype) -> object:
    return torch.TypedStorage(wrap_storage=data.untyped_storage(), dtype=dtype, _internal=True)


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    TREES.require("channels_last=True")
    return find("torch.utils._pytree", "tree_map_only")(
        torch.Tensor, function, tree, is_leaf=lambda part: type(part) is torch.Size
    )


def may_have_hooks(value: object) -> bool:
    if not isinstance(value, torch.nn.Module):
        return False
    if not HOOKS.passes():
        return True
    every = torch.nn.modules.module
    own = value._forward_hooks or value._forward_pre_hooks
    return bool(own or every._global_forward_hooks or every._global_forward_pre_hooks)


def has_context(gpu: int) -> bool:
    CONTEXTS.require("device='cuda' without an index")
    return bool(torch._C._cuda_hasPrimaryContext(gpu))

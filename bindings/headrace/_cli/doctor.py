"""`headrace doctor`: what the loader finds of this machine, and what to change."""

import argparse
import dataclasses
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

import torch

from headrace import _core
from headrace._base.format import format_bytes, format_rows, printable
from headrace._base.machine import UNKNOWN, Gpu, Machine, read
from headrace._runtime import device

_COPIED_BYTES = 64 << 20
_CORES_FOR_EACH_GPU = 4
_MUCH_STEAL = 0.05
_LITTLE_MEMORY = 2 << 30
_SLOW_COPIES = 5e9  # less than half of what sixteen lanes of PCIe 3 carry


def _try_copies(index: int) -> dict[str, Any]:
    found: dict[str, Any] = {"device": f"cuda:{index}", "bytes_per_second": None}
    try:
        outlet = device.open_outlet(torch.device("cuda", index))
        found["way"] = str(outlet)
        if outlet.ring is not None:
            found["bytes_per_second"] = outlet.measure(_COPIED_BYTES)
            state = outlet.ring.describe()
            found.update(pinned=state.pinning != _core.Pinning.NONE, bus_id=state.bus_id)
            found["misplaced"] = state.is_misplaced
    except (RuntimeError, MemoryError) as error:
        found["error"] = str(error)
    return found


def _visible(machine: Machine, copies: list[dict[str, Any]]) -> list[Gpu]:
    """The driver lists every GPU. CUDA knows which are meant; without it, numbers are taken to
    count along the bus."""
    gpus, named = machine.gpus or [], os.environ.get("CUDA_VISIBLE_DEVICES")
    if seen := [machine.gpu_at(copy["bus_id"]) for copy in copies if copy.get("bus_id")]:
        return [gpu for gpu in gpus if gpu in seen]
    if named is None or named.startswith(("GPU-", "MIG-")):
        return gpus
    numbers = itertools.takewhile(str.isdecimal, map(str.strip, named.split(",")))
    return [gpus[at] for at in itertools.takewhile(len(gpus).__gt__, map(int, numbers))]


def _gpu_advice(machine: Machine, copies: list[dict[str, Any]]) -> Iterator[str]:
    gpus = _visible(machine, copies)
    if machine.gpus and not gpus:
        yield "CUDA_VISIBLE_DEVICES hides every GPU: unset it, or name one."
    if machine.nvidia_devices and not machine.gpus:
        yield "An NVIDIA GPU has no working driver: install one, or pass it to the container."
    if gpus and not copies:
        yield "torch cannot use the GPU: check that it has CUDA, and that the driver is new enough."
    if any(gpu.is_virtual and gpu.licensed is False for gpu in gpus):
        yield "The vGPU has no licence, and slows to a crawl after 20 minutes: check nvidia-gridd."
    if any(gpu.is_time_sliced for gpu in gpus):
        yield "The vGPU is time-sliced: pass device='cuda', so that batches are there for its turn."
    if len(machine.numa_nodes) > 1 and any(gpu.numa_node is None for gpu in gpus):
        yield "A GPU's NUMA node is unknown: have the host show it, or keep the guest on one node."
    for copy in copies:
        if "error" in copy:
            yield f"Copies to {copy['device']} fail: {copy['error']}"
        elif copy["bytes_per_second"] is None:
            continue
        elif copy["misplaced"]:
            yield f"Buffers cannot be put near {copy['device']}: allow mbind, as with CAP_SYS_NICE."
        elif not copy["pinned"]:
            yield f"Memory cannot be pinned for {copy['device']}: raise the guest's limit on it."
        elif copy["bytes_per_second"] < _SLOW_COPIES:
            yield f"Copies to {copy['device']} are slow: check its PCIe link, and send small types."


def _advice(machine: Machine, copies: list[dict[str, Any]]) -> Iterator[str]:
    yield from _gpu_advice(machine, copies)
    cores = min(len(machine.cpus), machine.cpu_quota or len(machine.cpus))
    gpus = len(_visible(machine, copies))
    if cores < _CORES_FOR_EACH_GPU * gpus:
        yield f"{cores} cores are few for {gpus} GPU(s): add some, or use native steps."
    if cores < len(machine.cpus):
        yield f"A quota allows {cores} of the {len(machine.cpus)} CPUs: pass num_workers='auto'."
    if (machine.steal_share or 0) > _MUCH_STEAL:
        yield "The host often gives these vCPUs' time to other guests: ask for dedicated cores."
    if machine.free_memory_bytes is not None and machine.free_memory_bytes < _LITTLE_MEMORY:
        yield "Little memory is free, so queues are short and files are not cached: add some."


def examine(machine: Machine) -> dict[str, Any]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    copies = list(map(_try_copies, range(count)))
    return {
        "version": 1,
        **dataclasses.asdict(machine),
        "memory_budget_bytes": _core.default_budget(),
        "visible_gpus": [gpu.bus_id for gpu in _visible(machine, copies)],
        "copies": copies,
        "advice": list(_advice(machine, copies)),
    }


def _describe_gpu(gpu: Gpu, is_visible: bool) -> str:
    parts = [gpu.name, f"mode {gpu.mode}", *["MIG"] * bool(gpu.mig)]
    if gpu.is_virtual:
        parts.append(
            {True: "licensed", False: "NOT licensed", None: "licence unknown"}[gpu.licensed]
        )
    hidden = ["hidden by CUDA_VISIBLE_DEVICES"] * (not is_visible)
    node = UNKNOWN if gpu.numa_node is None else gpu.numa_node
    return ", ".join([*parts, f"at {gpu.bus_id or UNKNOWN}", f"NUMA node {node}", *hidden])


def as_text(machine: Machine, found: dict[str, Any]) -> str:
    quota = f"a quota of {machine.cpu_quota}" if machine.cpu_quota else "no quota"
    free, steal = machine.free_memory_bytes, machine.steal_share
    budget = format_bytes(found["memory_budget_bytes"])
    rows = [
        ("hypervisor", machine.hypervisor or "none"),
        ("container", machine.container or "none"),
        ("cores", f"{machine.cores} for each rank: {len(machine.cpus)} CPUs, {quota}"),
        ("steal", UNKNOWN if steal is None else f"{steal:.1%} of the busy time since boot"),
        ("memory", f"{UNKNOWN if free is None else format_bytes(free)} free; a budget of {budget}"),
        ("NUMA", f"{len(machine.numa_nodes) or UNKNOWN} node(s)"),
        *(
            ("GPU", _describe_gpu(gpu, gpu.bus_id in found["visible_gpus"]))
            for gpu in machine.gpus or ()
        ),
        *[("GPU", "none" if machine.gpus == [] else "no NVIDIA driver")] * (not machine.gpus),
        *(
            ("copies", f"{copy['bytes_per_second'] / 1e9:.1f} GB/s to {copy['way']}")
            for copy in found["copies"]
            if copy["bytes_per_second"]
        ),
        *(("change", advice) for advice in found["advice"] or ["nothing"]),
    ]
    return format_rows("Headrace doctor", [(label, printable(text)) for label, text in rows])


def run(options: argparse.Namespace) -> None:
    machine = read()
    found = examine(machine)
    print(json.dumps(found, indent=2) if options.json else as_text(machine, found))

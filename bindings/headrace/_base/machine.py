"""What kind of machine this is. Whatever a missing or odd file leaves open is None."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from headrace import _core

UNKNOWN = "unknown"

# KVM and Xen come first, because they may also pose as Hyper-V.
_SIGNATURES = {b"KVMKVM": "KVM", b"XenVMM": "Xen", b"VMware": "VMware", b"Microsoft Hv": "Hyper-V"}
_FIRMWARE = {
    r"QEMU|KVM|Google Compute Engine|Amazon EC2(?!.*\.metal)": "KVM",
    r"\bXen\b|^xen$": "Xen",
    "VMware": "VMware",
    "Microsoft Corporation Virtual Machine": "Hyper-V",
}
_CONTAINER_FILES = {
    "var/run/secrets/kubernetes.io": "Kubernetes",
    ".dockerenv": "Docker",
    "run/.containerenv": "Podman",
    ".singularity.d": "Apptainer",
}
_CONTAINER_GROUPS = {"/kubepods": "Kubernetes", "/docker[-/][0-9a-f]": "Docker", "/lxc[./]": "LXC"}
_MODES: dict[int, str] = {
    _core.Virtualisation.BARE: "bare metal",
    _core.Virtualisation.PASSED_THROUGH: "passthrough",
    _core.Virtualisation.VIRTUAL: "vGPU",
    _core.Virtualisation.VGPU_HOST: "vGPU host",
    _core.Virtualisation.VSGA_HOST: "vGPU host",
}


@dataclass(frozen=True)
class Gpu:
    name: str
    bus_id: str | None
    mode: str
    licensed: bool | None
    mig: bool | None
    numa_node: int | None

    @property
    def is_virtual(self) -> bool:
        return self.mode == _MODES[_core.Virtualisation.VIRTUAL]

    @property
    def is_time_sliced(self) -> bool:
        """A vGPU on a MIG slice has that slice to itself."""
        return self.is_virtual and not self.mig


@dataclass(frozen=True)
class Machine:
    hypervisor: str | None  # None for none, and UNKNOWN for one of another kind
    container: str | None
    cpus: list[int]  # that this process may run on
    cpu_quota: int | None  # in cores
    local_ranks: int
    cores: int  # for this rank
    free_memory_bytes: int | None
    steal_share: float | None  # of the busy time since boot
    numa_nodes: dict[int, list[int]]  # their CPUs
    gpus: list[Gpu] | None  # None without a driver
    nvidia_devices: int  # on the PCI bus

    def gpu_at(self, bus_id: str) -> Gpu | None:
        wanted = _plain_bus_id(bus_id)
        return next((gpu for gpu in self.gpus or () if wanted and gpu.bus_id == wanted), None)

    def cpus_near(self, node: int | None, workers: int) -> tuple[int, ...]:
        """Where a rank's workers are to run; empty if that would gain nothing, or crowd them."""
        near = sorted(
            set(self.cpus).intersection(self.numa_nodes.get(-1 if node is None else node, ()))
        )
        gpus = sum(gpu.numa_node == node for gpu in self.gpus or ())
        binds = _core.binds_near(workers, self.local_ranks, gpus, len(near), len(self.cpus))
        return tuple(near) if binds else ()


def _text(path: Path) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), errors="replace") as file:
            return file.read(1 << 16).strip()
    except (OSError, TypeError):
        return ""


def _hypervisor(root: Path, signatures: bytes) -> str | None:
    if name := next((name for mark, name in _SIGNATURES.items() if mark in signatures), None):
        return name
    firmware = " ".join(
        _text(root / "sys/class/dmi/id" / n) for n in ("sys_vendor", "product_name")
    )
    for text in (_text(root / "sys/hypervisor/type"), firmware):
        if name := next((name for mark, name in _FIRMWARE.items() if re.search(mark, text)), None):
            return name
    return UNKNOWN if signatures else None


def _container(root: Path) -> str | None:
    groups = _text(root / "proc/self/cgroup")
    names = [name for file, name in _CONTAINER_FILES.items() if os.path.exists(root / file)]
    names += [name for mark, name in _CONTAINER_GROUPS.items() if re.search(mark, groups)]
    declared = re.fullmatch(r"[\w-]{1,40}", _text(root / "run/systemd/container"))
    return names[0] if names else declared[0] if declared else None


def stolen_and_busy(root: Path = Path("/")) -> tuple[int, int]:
    """Clock ticks since boot. The second includes the first."""
    found = re.match(r"cpu((?: +[0-9]{1,20}){8})", _text(root / "proc/stat"))
    if not found:
        return 0, 0
    user, nice, system, _, _, interrupts, soft_interrupts, steal = map(int, found[1].split())
    return steal, user + nice + system + interrupts + soft_interrupts + steal


def _steal_share(root: Path) -> float | None:
    stolen, busy = stolen_and_busy(root)
    return stolen / busy if busy else None


def _cpu_list(text: str) -> list[int]:
    spans = [re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", span) for span in text.split(",")]
    return [
        cpu
        for span in spans * all(spans)
        if span
        for cpu in range(int(span[1]), min(int(span[2] or span[1]) + 1, _core.MAX_CPUS))
    ]


def _numa_nodes(root: Path) -> dict[int, list[int]]:
    folders = (root / "sys/devices/system/node").glob("node*")
    numbered = {int(f.name[4:]): f for f in folders if re.fullmatch("node[0-9]+", f.name)}
    return {node: _cpu_list(_text(numbered[node] / "cpulist")) for node in sorted(numbered)}


def _plain_bus_id(given: str) -> str | None:
    """As sysfs writes it. NVML has eight digits for the domain, and both it and CUDA capitals."""
    found = re.fullmatch(r"([0-9a-f]{1,8})(:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", given.lower())
    return f"{int(found[1], 16):04x}{found[2]}" if found else None


def numa_node_of(bus_id: str, root: Path = Path("/")) -> int | None:
    text = _text(root / f"sys/bus/pci/devices/{_plain_bus_id(bus_id)}/numa_node")
    return int(text) if re.fullmatch("[0-9]{1,4}", text) else None


def _gpus(root: Path, library: str | None) -> list[Gpu] | None:
    found = _core.list_gpus(library)
    if found is None:
        return None
    return [
        Gpu(
            gpu.name or UNKNOWN,
            _plain_bus_id(gpu.bus_id),
            _MODES.get(gpu.virtualisation, UNKNOWN),
            None if gpu.licensed < 0 else bool(gpu.licensed),
            None if gpu.partitioned < 0 else bool(gpu.partitioned),
            numa_node_of(gpu.bus_id, root),
        )
        for gpu in found
    ]


def _nvidia_devices(root: Path) -> int:
    return sum(
        _text(device / "vendor") == "0x10de" and _text(device / "class").startswith("0x03")
        for device in (root / "sys/bus/pci/devices").glob("*")
    )


def read(root: Path = Path("/"), nvml: str | None = None, cpuid: bytes | None = None) -> Machine:
    """The arguments stand in for the real files, NVML and hypervisor signatures."""
    limits = _core.read_limits(os.fsencode(root))
    return Machine(
        _hypervisor(root, limits.signatures if cpuid is None else cpuid),
        _container(root),
        sorted(os.sched_getaffinity(0)),
        None if limits.quota is None else max(limits.quota, 1),
        limits.local_ranks,
        limits.cores,
        limits.free_memory,
        _steal_share(root),
        _numa_nodes(root),
        _gpus(root, nvml),
        _nvidia_devices(root),
    )


@functools.cache
def this_machine() -> Machine:
    """Starting NVML can take a second."""
    return read()


def _memory(pid: int, field: str) -> int:
    text = _text(Path(f"/proc/{pid}/smaps_rollup"))
    return int(found[1]) << 10 if (found := re.search(rf"^{field}: +(\d+) kB", text, re.M)) else 0


def process_bytes(pid: int) -> int:
    """Its own memory, and its share of what it has in common with others; without mapped files."""
    return _memory(pid, "Pss_Anon")


def private_bytes(pid: int) -> int:
    return _memory(pid, "Private_Dirty")

"""What the loader finds of a virtual machine, and what it does about it."""

import dataclasses
import json
import os
import shutil
import subprocess

import pytest
import stand_ins
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Computed

from headrace import DataLoader, _cli, _core
from headrace._base import machine as machines
from headrace._cli import doctor

VENDOR, PRODUCT = "sys/class/dmi/id/sys_vendor", "sys/class/dmi/id/product_name"
# Two sockets with four GPUs each.
HOST = {f"{0x1A + index:x}": index // 4 for index in range(8)}


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    return stand_ins.build("nvml", tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def machine(tmp_path, nvml, monkeypatch):
    def make(files=(), gpus=None, cpuid=b"", cpus=8, ranks=1):
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        if gpus is not None:
            monkeypatch.setenv("STAND_IN_GPUS", gpus)
        found = machines.read(tmp_path, nvml, cpuid)
        return dataclasses.replace(found, cpus=list(range(cpus)), local_ranks=ranks)

    return make


def tree(nodes, gpus):
    return {
        **{f"sys/devices/system/node/node{n}/cpulist": f"{cpus}\n" for n, cpus in enumerate(nodes)},
        **{f"sys/bus/pci/devices/0000:{bus}:00.0/numa_node": f"{n}\n" for bus, n in gpus.items()},
    }


def report(machine):
    return doctor.as_text(machine, doctor.examine(machine))


def test_the_doctor_agrees_with_the_system_about_this_machine(capsys):
    assert _cli.main(["doctor", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["cpus"] == sorted(os.sched_getaffinity(0))
    assert found["free_memory_bytes"] > 4 * found["memory_budget_bytes"] > 0
    if shutil.which("lscpu") and os.uname().machine == "x86_64":
        lines = subprocess.check_output(
            ["lscpu"], text=True, env={**os.environ, "LC_ALL": "C"}
        ).splitlines()
        vendor = next((line.split()[-1] for line in lines if "Hypervisor vendor" in line), None)
        assert vendor not in (None, "KVM", "Xen", "VMware") or found["hypervisor"] == vendor


@pytest.mark.parametrize(
    ("cpuid", "files", "name"),
    [
        (b"KVMKVMKVM\0\0\0", {}, "KVM"),
        (b"Microsoft HvKVMKVMKVM\0\0\0", {}, "KVM"),
        (b"XenVMMXenVMM", {}, "Xen"),
        (b"VMwareVMware", {}, "VMware"),
        (b"Microsoft Hv", {}, "Hyper-V"),
        (b"bhyve bhyve ", {}, "unknown"),
        (b"", {"sys/hypervisor/type": "xen\n"}, "Xen"),
        (b"", {VENDOR: "QEMU\n"}, "KVM"),
        (b"", {VENDOR: "VMware, Inc.\n"}, "VMware"),
        (b"", {VENDOR: "Microsoft Corporation\n", PRODUCT: "Virtual Machine\n"}, "Hyper-V"),
        (b"", {VENDOR: "Microsoft Corporation\n", PRODUCT: "Surface Book\n"}, None),
        (b"", {VENDOR: "Amazon EC2\n", PRODUCT: "g5g.xlarge\n"}, "KVM"),
        (b"", {VENDOR: "Amazon EC2\n", PRODUCT: "g5g.metal\n"}, None),
        (b"", {}, None),
    ],
)
def test_each_hypervisor_is_named(machine, cpuid, files, name):
    assert doctor.examine(machine(files, cpuid=cpuid))["hypervisor"] == name


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({".dockerenv": ""}, "Docker"),
        ({"run/.containerenv": ""}, "Podman"),
        ({"proc/self/cgroup": "0::/kubepods.slice/pod1\n"}, "Kubernetes"),
        ({"run/systemd/container": "systemd-nspawn\n"}, "systemd-nspawn"),
        ({"proc/self/cgroup": "0::/system.slice/docker.service\n"}, None),
    ],
)
def test_each_container_is_named(machine, files, name):
    assert machine(files).container == name


def test_limits_and_steal_are_read_and_bring_advice(machine):
    found = machine(
        {
            "proc/stat": "cpu  700 0 100 5000 9 0 0 200 0 0\n",
            "proc/self/cgroup": "0::/job\n",
            "sys/fs/cgroup/job/cpu.max": "100000 100000\n",
            "sys/fs/cgroup/job/memory.max": f"{1 << 30}\n",
        },
        gpus="1a 1 -1 0",
    )
    assert (found.steal_share, found.cpu_quota, found.cores) == (0.2, 1, 1)
    assert found.free_memory_bytes == 1 << 30
    for advice in ("1 of the 8 CPUs", "dedicated cores", "Little memory", "few for 1 GPU"):
        assert advice in report(found)


@pytest.mark.parametrize(
    ("answers", "fields", "text"),
    [
        ("1a 0 -1 0", ("bare metal", None, False), "mode bare metal, at 0000:1a:00.0"),
        ("1a 1 -1 0", ("passthrough", None, False), "mode passthrough"),
        ("1a 1 -1 1", ("passthrough", None, True), "MIG"),
        ("1a 2 1 0", ("vGPU", True, False), "time-sliced"),
        ("1a 2 0 0", ("vGPU", False, False), "has no licence"),
        ("1a 2 -1 -1", ("vGPU", None, None), "licence unknown"),
        ("1a 77 -1 -1", ("unknown", None, None), "mode unknown"),
        ("-1 2 1 1", ("unknown", None, None), "unknown, mode unknown, at unknown"),
    ],
)
def test_each_kind_of_gpu_is_told(machine, answers, fields, text):
    found = machine(gpus=answers)
    assert [(gpu.mode, gpu.licensed, gpu.mig) for gpu in found.gpus] == [fields]
    assert text in report(found)


def test_a_gpu_without_a_driver_is_pointed_out(machine):
    device = "sys/bus/pci/devices/0000:1a:00.0"
    found = machine({f"{device}/vendor": "0x10de\n", f"{device}/class": "0x030200\n"})
    assert "no working driver" in report(found)


def test_an_eight_gpu_host_and_its_guests(machine):
    def passed(buses):
        return " ".join(f"{bus} 1 -1 0" for bus in buses)

    whole = machine(tree(["0-15,32-47", "16-31,48-63"], HOST), passed(HOST), cpus=64, ranks=8)
    assert [gpu.numa_node for gpu in whole.gpus] == [0] * 4 + [1] * 4
    assert whole.gpu_at("0000:1F:00.0") is whole.gpus[5]
    assert whole.cpus_near(1, 8) == (*range(16, 32), *range(48, 64))
    assert whole.cpus_near(1, 9) == ()
    across = machine(tree(["0-7", "8-15"], HOST), passed(["1d", "1e"]), cpus=16, ranks=2)
    assert [across.cpus_near(gpu.numa_node, 8) for gpu in across.gpus] == [
        (*range(8),),
        (*range(8, 16),),
    ]
    hidden = machine(tree(["0-7", "8-15"], {"1a": -1}), passed(["1a"]), cpus=16)
    assert hidden.cpus_near(hidden.gpus[0].numa_node, 2) == ()
    assert "NUMA node is unknown" in report(hidden)
    within = machine(tree(["0-7", ""], HOST), passed(["1b"]))
    assert within.cpus_near(0, 2) == ()


@settings(max_examples=60)
@given(st.binary(max_size=40) | st.text("0123456789-, \ncpu:/", max_size=60).map(str.encode))
def test_an_odd_file_is_no_crash(machine, content):
    names = [*tree([0], {"1a": 0}), VENDOR, "proc/stat", "proc/meminfo", "proc/self/cgroup"]
    found = machine(dict.fromkeys([*names, "run/systemd/container"], content), "1a 2 1 0")
    assert "steal      unknown" in report(found)
    assert json.dumps(doctor.examine(found))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_workers_go_near_their_gpu_and_a_vgpu_gets_a_deeper_queue(machine, tmp_path, monkeypatch):
    cpus = sorted(os.sched_getaffinity(0))
    found = machine(tree([cpus[0], cpus[1]], {"1a": 1}), "1a 2 1 0")
    stand_ins.Cuda(tmp_path).install(monkeypatch)
    monkeypatch.setattr(machines, "this_machine", lambda: dataclasses.replace(found, cpus=cpus))
    monkeypatch.setattr(machines, "numa_node_of", lambda bus_id: found.gpu_at(bus_id).numa_node)
    dataset = Computed(2, lambda key: torch.tensor(sorted(os.sched_getaffinity(0))))
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=True, device="cuda")
    assert next(iter(loader)).tolist() == [[cpus[1]]] * 2
    assert "on the 1 CPUs near the GPU" in str(loader.plan())
    assert "takes 4 at once" in str(loader.plan())
    threads = [int(name) for name in os.listdir("/proc/self/task")]
    assert {cpus[1]} in [os.sched_getaffinity(thread) for thread in threads]
    assert sorted(os.sched_getaffinity(0)) == cpus


@pytest.mark.parametrize("persistent", [False, True])
def test_the_working_set_counts_the_workers(persistent, monkeypatch):
    monkeypatch.setattr(
        "headrace._runtime.session.Session.check_processes", lambda _: None
    )  # no long wait
    dataset = Computed(2, lambda key: (globals().update(ballast=torch.ones(20_000_000)), key)[1])
    loader = DataLoader(dataset, num_workers=1, persistent_workers=persistent)
    list(loader)
    assert loader.stats().working_set_bytes > 80_000_000
    assert "a working set of" in loader.report()


@pytest.mark.parametrize(
    ("named", "visible"), [("1,2", [1, 2]), ("2,9,0", [2]), ("", []), ("-1", []), (None, [0, 1, 2])]
)
def test_the_doctor_minds_which_gpus_are_visible(machine, monkeypatch, named, visible):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if named is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    found = machine(gpus="1a 2 0 0 1b 1 -1 0 1c 1 -1 0")
    assert doctor.examine(found)["visible_gpus"] == [found.gpus[one].bus_id for one in visible]
    text = report(found)
    assert text.count("hidden by") == 3 - len(visible)
    assert ("has no licence" in text) == ("cores are few" in text) == (0 in visible)
    assert ("hides every GPU" in text) == (not visible)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_ranks_that_lightning_or_spawn_has_started_divide_the_cores(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    loader, cores = DataLoader(range(9), num_workers="auto"), _core.own_cores()
    with monkeypatch.context() as patch:
        patch.setattr("headrace._plan.decide.world_size", lambda: 2)
        assert f"sized for {max(cores // 2, 1)} cores" in str(loader.plan())
    assert f"sized for {cores} cores" in str(loader.plan())
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert f"sized for {max(cores // 2, 1)} cores" in str(loader.plan())

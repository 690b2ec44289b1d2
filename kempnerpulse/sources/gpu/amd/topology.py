"""Which Instinct GPUs a node has, from the topology of the kernel's compute driver, KFD."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.host.kernel_file import names_in, text_of

_AMD = 0x1002
_MODELS = {
    0x738C: "MI100",
    0x740F: "MI210",
    0x7408: "MI250X",
    0x740C: "MI250",  # Some MI250X have this number too.
    0x74A0: "MI300A",
    0x74A1: "MI300X",
    0x74A2: "MI308X",
    0x74A5: "MI325X",
    0x75A0: "MI350X",
    0x75A3: "MI355X",
    0x74B5: "MI300X VF",
    0x75B0: "MI350X VF",
    0x75B3: "MI355X VF",
}
_WITH_TWO_DIES = ("MI250", "MI250X")
_PARTITIONS = {"DPX": 2, "TPX": 3, "QPX": 4}
_DIES = {"MI300A": 6, "MI308X": 4}  # Others have 8. In the mode CPX, each is a partition.


class Gpu(NamedTuple):
    """A GPU, a die or a partition, and where its files are."""

    device: Device
    directory: str  # Of its PCI device.
    meter_directory: str | None  # Of the device whose power and energy include its own.
    kfd_id: str  # Names it in the directories of processes.


class Topology(NamedTuple):
    """A node's Instinct GPUs, in KFD's order, in which programs count them."""

    gpus: list[Gpu]
    others: int  # GPUs of other kinds, and those that this process may not see.


class _Node(NamedTuple):
    address: str  # Of its PCI device.
    partition: int
    model: str
    minor: int
    unique_id: int
    kfd_id: str


def text_in(directory: str, name: str) -> str:
    """A small file's text without its line end. It is empty if the file cannot be read."""
    try:
        return text_of(f"{directory}/{name}").decode(errors="replace").strip()
    except OSError:
        return ""


def hwmon_of(directory: str) -> str:
    """The directory of a PCI device's sensors."""
    return f"{directory}/hwmon/{min(names_in(f'{directory}/hwmon'), default='')}"


def pci_models(sys_root: str) -> dict[str, str]:
    """The model of each Instinct on the PCI bus, by its directory, with or without a driver."""
    found = {}
    for directory in sorted(glob.glob(f"{glob.escape(sys_root)}/bus/pci/devices/*")):
        is_amds = text_in(directory, "vendor") == hex(_AMD)
        if is_amds and (model := _MODELS.get(int(text_in(directory, "device") or "0", 16))):
            found[directory] = model
    return found


def read_topology(sys_root: str) -> Topology:
    """The GPUs that this process may use."""
    nodes, others = _nodes(f"{sys_root}/class/kfd/kfd/topology/nodes")
    addresses = sorted({node.address for node in nodes})
    on_socket = Counter(node.address for node in nodes)
    meters = _meters_of_dies(sys_root) if any(n.model in _WITH_TWO_DIES for n in nodes) else {}
    gpus = []
    for node in nodes:
        directory = f"{sys_root}/bus/pci/devices/{node.address}"
        is_die = node.model in _WITH_TWO_DIES
        device = Device(
            index=addresses.index(node.address),
            uuid=f"GPU-{node.unique_id:016x}" if node.unique_id else f"GPU-{node.address}",
            model=f"AMD Instinct {node.model}",
            minor=node.minor,
            bus_id=node.address,
            board_share=0.5 if is_die else 1.0,
            simulated="simulated" in text_in(directory, "product_name"),
        )
        mode = text_in(directory, "current_compute_partition")
        by_mode = _DIES.get(node.model, 8) if mode == "CPX" else _PARTITIONS.get(mode, 1)
        if (partitions := max(by_mode, on_socket[node.address])) > 1:
            device = device._replace(
                uuid=f"{device.uuid}-{node.partition}",
                model=f"{device.model} partition",
                board=device._replace(minor=None),
                gpu_instance=node.partition,
                board_share=1 / partitions,
            )
        meter = meters.get(directory) if is_die else directory
        gpus.append(Gpu(device, directory, meter, node.kfd_id))
    return Topology(gpus, others)


def in_pci_order(devices: Sequence[Device]) -> list[Device]:
    """The devices as AMD's tools and Slurm's AutoDetect number them."""
    return sorted(devices, key=lambda device: (device.bus_id, device.gpu_instance or 0))


def _nodes(top: str) -> tuple[list[_Node], int]:
    nodes = []
    others = 0
    for name in sorted(filter(str.isdecimal, names_in(top)), key=int):
        lines = map(str.split, text_in(f"{top}/{name}", "properties").splitlines())
        facts = {line[0]: int(line[1]) for line in lines if len(line) == 2 and line[1].isdecimal()}
        if facts.get("simd_count") == 0:  # A CPU.
            continue
        model = _MODELS.get(facts.get("device_id", 0))
        if not model or not {"location_id", "drm_render_minor"} <= facts.keys():
            others += 1
            continue
        bus, slot = divmod(facts["location_id"] >> 3, 32)
        function = facts["location_id"] & 7
        # A partition's number stands where the function does. Only a virtual GPU has a real one.
        function, partition = (function, 0) if model.endswith("VF") else (0, function)
        address = f"{facts.get('domain', 0):04x}:{bus:02x}:{slot:02x}.{function}"
        minor, unique_id = facts["drm_render_minor"], facts.get("unique_id", 0)
        kfd_id = text_in(f"{top}/{name}", "gpu_id")
        nodes.append(_Node(address, partition, model, minor, unique_id, kfd_id))
    return nodes, others


def _meters_of_dies(sys_root: str) -> dict[str, str]:
    """For each die of an MI250, the one that meters its module: itself, or the one just before.

    The bus is asked, since KFD hides the dies of other jobs. A die that fits no pair has no meter.
    """
    meters = {}
    unpaired = None
    for directory, model in pci_models(sys_root).items():
        if model not in _WITH_TWO_DIES:
            continue
        hwmon = hwmon_of(directory)
        if os.path.exists(f"{hwmon}/power1_average") and text_in(hwmon, "power1_cap") != "0":
            meters[directory] = unpaired = directory
        elif unpaired:
            meters[directory] = unpaired
            unpaired = None
    return meters

"""Readers of what `nvidia-smi` and `dcgmi discovery` print. One that fails gives nothing."""

from __future__ import annotations

import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.sources.gpu.device import Device


def output_of(*command: str, timeout_seconds: float = 5) -> str | None:
    """What a command prints, or None if it is missing, fails or takes too long."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_seconds,
            text=True,
            errors="replace",
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout if done.returncode == 0 else None


def smi_query(fields: str, numbers: bool = False) -> dict[str, list[str]] | None:
    """The cells of `--query-gpu=index,FIELDS` by index, and without their units if `numbers`."""
    query = f"--query-gpu=index,{fields}".rstrip(",")
    layout = "--format=csv,noheader,nounits" if numbers else "--format=csv,noheader"
    text = output_of("nvidia-smi", query, layout)
    if text is None:
        return None
    width = len(query.split(","))
    rows = ([cell.strip() for cell in line.split(",")] for line in text.splitlines())
    return {row[0]: row[1:] for row in rows if row[0].isdecimal() and len(row) == width}


def smi_number(text: str) -> float | None:
    """The number in a cell such as `700.00 W`, or None for one such as `[N/A]`."""
    match = re.match(r"\s*(\d+(\.\d+)?)", text)
    return float(match[1]) if match else None


def smi_boards() -> list[Device]:
    """The boards that `nvidia-smi -L` lists."""
    listing = output_of("nvidia-smi", "-L") or ""
    listed = re.findall(r"(?m)^GPU (\d+): (.*?) \(UUID: (\S+)\)", listing)
    buses = (smi_query("pci.bus_id") or {}) if listed else {}
    boards = []
    for index, model, uuid in listed:
        bus_id = buses.get(index, [""])[0].upper()
        boards.append(Device(int(index), uuid, model, _minor(bus_id), bus_id))
    return boards


def _minor(bus_id: str) -> int | None:
    """A board's minor number, from the kernel's driver, which writes a shorter PCI domain."""
    path = f"/proc/driver/nvidia/gpus/{bus_id[-12:].lower()}/information"
    with suppress(OSError), open(path) as file:
        if match := re.search(r"Device Minor:\s*(\d+)", file.read()):
            return int(match[1])
    return None


def smi_link_speeds() -> dict[str, list[float]]:
    """GB/s each way of every active NVLink, by GPU index."""
    sections = re.split(r"(?m)^GPU (\d+):", output_of("nvidia-smi", "nvlink", "-s") or "")
    return {
        index: [float(speed) for speed in re.findall(r"Link \d+: ([\d.]+) GB/s", text)]
        for index, text in zip(sections[1::2], sections[2::2], strict=True)
    }


class DcgmInstance(NamedTuple):
    """Where one of DCGM's MIG instances is."""

    gpu_id: str
    gpu_instance: str  # NVML's id, which is not DCGM's.


def dcgm_uuids(dcgmi: str = "dcgmi") -> dict[str, str] | None:
    """Each GPU's UUID by DCGM's node-wide id, or None if the host engine does not answer."""
    text = output_of(dcgmi, "discovery", "-l", timeout_seconds=10)
    if text is None:
        return None
    uuids = {}
    gpu_id = None
    for line in text.splitlines():
        if row := re.match(r"\|\s*(\d+)\s*\|", line):
            gpu_id = row[1]
        if gpu_id and (uuid := re.search(r"Device UUID:\s*(GPU-[^\s|]+)", line)):
            uuids[gpu_id] = uuid[1]
    return uuids


def dcgm_instances(dcgmi: str = "dcgmi") -> dict[str, DcgmInstance]:
    """MIG instances by DCGM's entity id."""
    text = output_of(dcgmi, "discovery", "-c", timeout_seconds=10) or ""
    instances = {}
    gpu_id = None
    for kind, place, entity in re.findall(r"(?m)^\|\s*(GPU|-> I) (\S+).*\(EntityID: (\d+)\)", text):
        if kind == "GPU":
            gpu_id = entity
        elif gpu_id is not None:
            instances[entity] = DcgmInstance(gpu_id, place.rpartition("/")[2])
    return instances

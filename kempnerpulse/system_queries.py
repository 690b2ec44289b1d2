"""Public: the node's CPU load, memory and GPU processes now. Nothing here raises.

The CPU and RAM figures are the whole node's; a job's own come from its cgroup.
"""

from __future__ import annotations

import grp
import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .sources.gpu.device import schedulable
from .sources.gpu.errors import DriverUnavailable
from .sources.gpu.nvidia.driver import enumerate_devices, nvml_session
from .sources.gpu.nvidia.processes import running_processes
from .sources.gpu.nvidia.tools import output_of, smi_number
from .sources.host.ticks import CpuTicks

_BUSY_PERCENT = 5.0


@dataclass(frozen=True)
class GpuProcess:
    """A compute process on a GPU. `gid` is the group's name; what is unknown is "?"."""

    pid: int
    user: str
    gid: str
    gpu_id: str
    gpu_mem_mib: float | None
    command: str


class CpuSampler:
    """The node's CPU load between one call of `sample` and the next."""

    def __init__(self) -> None:
        self._threads = os.cpu_count()
        self._cores = os.sysconf("SC_NPROCESSORS_CONF")  # What `nproc --all` prints.
        self._before: dict[str, CpuTicks] = {}

    def sample(self) -> tuple[int | None, int | None, float | None, int | None]:
        """Threads, cores, percent in use, and busy cores. The last two are None at first."""
        now: dict[str, CpuTicks] = {}
        with suppress(OSError, ValueError, IndexError), open("/proc/stat") as file:
            now = {line.split()[0]: CpuTicks.parse(line) for line in file if line.startswith("cpu")}
        before = self._before
        self._before = now
        percents = {name: now[name].percent_since(before[name]) for name in now.keys() & before}
        overall = percents.pop("cpu", None)
        busy = None if overall is None else sum(p > _BUSY_PERCENT for p in percents.values())
        return self._threads, self._cores, overall, busy


def query_system_ram() -> tuple[float | None, float | None]:
    """Used and total memory of the node, in GiB."""
    try:
        with open("/proc/meminfo") as file:
            lines = [line.partition(":") for line in file]
        kib = {name: int(rest.split()[0]) for name, _, rest in lines}
        available = kib["MemAvailable" if "MemAvailable" in kib else "MemFree"]
        return (kib["MemTotal"] - available) / 2**20, kib["MemTotal"] / 2**20
    except (OSError, ValueError, LookupError):
        return None, None


def query_gpu_processes(bus_id_to_index: dict[str, str]) -> dict[str, list[GpuProcess]]:
    """Compute processes by GPU index, given the indexes by upper-case PCI bus id."""
    found: dict[str, list[GpuProcess]] = {}
    if not bus_id_to_index:
        return found
    for bus_id, pid, mebibytes, name in _compute_apps():
        gpu_id = bus_id_to_index.get(bus_id.upper(), "?")
        process = GpuProcess(pid, *_owner(pid), gpu_id, mebibytes, _command_line(pid) or name)
        found.setdefault(gpu_id, []).append(process)
    return found


class _ComputeApp(NamedTuple):
    """A process as the driver lists it."""

    bus_id: str
    pid: int
    mebibytes: float | None
    name: str


def _compute_apps() -> Iterator[_ComputeApp]:
    with suppress(DriverUnavailable), nvml_session() as nvml:
        handles = enumerate_devices(nvml)
        for device in schedulable(list(handles)):
            for pid, mebibytes in (running_processes(nvml, handles[device]) or {}).items():
                yield _ComputeApp(device.bus_id, pid, mebibytes, "?")
        return
    query = "--query-compute-apps=gpu_bus_id,pid,used_gpu_memory,process_name"
    listing = output_of("nvidia-smi", query, "--format=csv,noheader,nounits") or ""
    for line in listing.splitlines():
        cells = [cell.strip() for cell in line.split(",", 3)]
        if len(cells) == 4 and cells[1].isdecimal():
            yield _ComputeApp(cells[0], int(cells[1]), smi_number(cells[2]), cells[3])


def _owner(pid: int) -> tuple[str, str]:
    """The names of a process's user and group."""
    user = group = "?"
    with suppress(OSError):
        status = os.stat(f"/proc/{pid}")
        with suppress(KeyError):
            user = pwd.getpwuid(status.st_uid).pw_name
        with suppress(KeyError):
            group = grp.getgrgid(status.st_gid).gr_name
    return user, group


def _command_line(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read().replace(b"\0", b" ").decode(errors="replace").strip()
    return ""

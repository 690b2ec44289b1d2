"""Which GPU is "GPU 1"? Resolve Slurm's and CUDA's numbers to devices, and so to UUIDs."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.core.slurm_syntax import expand_hostlist, parse_int
from kempnerpulse.sources.gpu.device import Device

_CONF_DIRECTORIES = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/usr/local/etc")


class GresConf(NamedTuple):
    """One node's GPUs in gres.conf."""

    autodetect: str = "off"
    minors: tuple[int | None, ...] = ()


def allocated_names(env: Mapping[str, str]) -> list[str]:
    """One name for each GPU that a hook's job holds on this node: a UUID, else a number."""
    indexes = _split(env.get("SLURM_JOB_GPUS"))
    visible = _split(env.get("CUDA_VISIBLE_DEVICES") or env.get("GPU_DEVICE_ORDINAL"))
    if len(visible) != len(indexes):
        return indexes or visible
    return [i if name.isdigit() else name for i, name in zip(indexes, visible, strict=True)]


def resolve_allocation(
    env: Mapping[str, str], devices: Sequence[Device], conf: GresConf
) -> list[Device]:
    """The devices of a hook's job. A name that matches nothing is left out, never guessed."""
    if env.get("SLURM_JOB_GPUS"):
        numbered = dict(enumerate(_gres_order(devices, conf)))
    else:  # Slurm 20.11 gives only minor numbers.
        numbered = {d.minor: d for d in devices if d.board is None and d.minor is not None}
    return _resolve(allocated_names(env), numbered, devices)


def resolve_visible(env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
    """The devices that a command started with `env` can use."""
    visible = env.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        # Inside a device cgroup, NVML and CUDA both count from 0 over the job's GPUs.
        return _resolve(_split(visible), {d.index: d for d in devices if not d.board}, devices)
    if "SLURM_JOB_ID" in env and not (env.get("SLURM_JOB_GPUS") or env.get("SLURM_STEP_GPUS")):
        return []
    return _schedulable(devices)


def read_gres_conf(env: Mapping[str, str]) -> GresConf:
    beside = os.path.dirname(env.get("SLURM_CONF", ""))
    for directory in filter(None, (beside, *_CONF_DIRECTORIES)):
        path = os.path.join(directory, "gres.conf")
        if os.path.isfile(path):
            return _parse(_lines(path), hostname_in(env))
    return GresConf()


def _split(text: str | None) -> list[str]:
    names = (name.strip() for name in (text or "").split(","))
    return [name for name in names if name.isdigit() or name.startswith(("GPU-", "MIG-"))]


def _resolve(
    names: list[str], numbered: Mapping[int, Device | None], devices: Sequence[Device]
) -> list[Device]:
    found = (numbered.get(int(n)) if n.isdigit() else _by_uuid(n, devices) for n in names)
    return list(dict.fromkeys(device for device in found if device))


def _by_uuid(name: str, devices: Sequence[Device]) -> Device | None:
    if old := re.fullmatch(r"MIG-(GPU-[^/]+)/(\d+)/(\d+)", name):
        wanted = (old[1], int(old[2]), int(old[3]))
        found = [d for d in devices if (d.board_uuid, d.gpu_instance, d.compute_instance) == wanted]
    else:  # CUDA accepts any unique prefix.
        found = [d for d in devices if d.uuid == name] or [
            d for d in devices if d.uuid.startswith(name)
        ]
    return found[0] if len(found) == 1 else None


def _schedulable(devices: Sequence[Device]) -> list[Device]:
    sliced = {device.board for device in devices}
    return [device for device in devices if device not in sliced]


def _gres_order(devices: Sequence[Device], conf: GresConf) -> Sequence[Device | None]:
    """Slurm's list of this node's GPUs. A lost GPU keeps its place, as None."""
    usable = _schedulable(devices)
    if conf.autodetect == "nvml":
        managed = [d for d in usable if not conf.minors or d.minor in conf.minors]
        known = {device.index for device in devices}
        lost = min(set(range(len(known) + 1)) - known)
        # Past a GPU that NVML could not open, the positions would be shifted.
        return [device if device.index < lost else None for device in managed]
    whole = {device.minor: device for device in usable if device.board is None}
    if conf.minors and conf.autodetect == "off":
        return [whole.get(minor) if minor is not None else None for minor in conf.minors]
    minors = conf.minors or range(1 + max((d.minor or 0 for d in devices), default=0))
    return [whole.get(minor) for minor in sorted(m for m in minors if m is not None)]


def _lines(path: str, depth: int = 0) -> Iterator[str]:
    with open(path, errors="replace") as file:
        text = re.sub(r"\\\s*\n", "", re.sub(r"#.*", "", file.read()))
    for line in text.splitlines():
        if (include := re.match(r"\s*include\s+(\S+)", line, re.IGNORECASE)) and depth < 8:
            yield from _lines(os.path.join(os.path.dirname(path), include[1]), depth + 1)
        else:
            yield line


def _parse(lines: Iterator[str], node: str) -> GresConf:
    everywhere, here = "off", None
    minors: list[int | None] = []
    for line in lines:
        entry = {k.lower(): v.strip('"') for k, v in re.findall(r"(\w+)\s*=\s*(\S+)", line)}
        if "nodename" in entry:
            if node not in expand_hostlist(entry["nodename"]):
                continue
            here = entry.get("autodetect", here)
        else:
            everywhere = entry.get("autodetect", everywhere)
        if entry.get("name", "").lower() == "gpu":
            if "multiplefiles" in entry:  # One GRES, whose first file is its board.
                minors.append(_minor(expand_hostlist(entry["multiplefiles"])[0]))
            minors += map(_minor, expand_hostlist(entry.get("file") or entry.get("files", "")))
    return GresConf((here or everywhere).lower(), tuple(minors))


def _minor(path: str) -> int | None:
    try:
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode):
            return os.minor(status.st_rdev)
    except OSError:
        pass
    return parse_int(path.rpartition("nvidia")[2])

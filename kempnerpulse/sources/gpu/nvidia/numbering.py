"""Which device Slurm or CUDA means by a number or a name. What matches nothing is left out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from kempnerpulse.sources.gpu.device import Device, schedulable
from kempnerpulse.sources.slurm.gres import GresConf, allocated_names, gpu_names, has_no_gpus


def resolve_allocation(
    env: Mapping[str, str], devices: Sequence[Device], conf: GresConf
) -> list[Device]:
    """The devices of the job whose prolog was given `env`."""
    if env.get("SLURM_JOB_GPUS"):
        numbered = dict(enumerate(_in_slurms_order(devices, conf)))
    else:  # Slurm 20.11 gives only minor numbers.
        numbered = {d.minor: d for d in devices if d.board is None and d.minor is not None}
    return _resolve(allocated_names(env), numbered, devices)


def resolve_visible(env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
    """The devices that a command can use if it is started with `env`."""
    visible = env.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        # Inside a device cgroup, NVML and CUDA both count from 0 over the job's GPUs.
        boards = {device.index: device for device in devices if not device.board}
        return _resolve(gpu_names(visible), boards, devices)
    return [] if has_no_gpus(env) else schedulable(devices)


def _resolve(
    names: list[str], numbered: Mapping[int, Device | None], devices: Sequence[Device]
) -> list[Device]:
    found = (numbered.get(int(n)) if n.isdigit() else _by_uuid(n, devices) for n in names)
    return list(dict.fromkeys(device for device in found if device))


def _by_uuid(name: str, devices: Sequence[Device]) -> Device | None:
    if old_form := re.fullmatch(r"MIG-(GPU-[^/]+)/(\d+)/(\d+)", name):
        wanted = (old_form[1], int(old_form[2]), int(old_form[3]))
        found = [d for d in devices if (d.board_uuid, d.gpu_instance, d.compute_instance) == wanted]
    else:
        found = [device for device in devices if device.uuid == name]
        if not found:  # CUDA accepts any unique prefix.
            found = [device for device in devices if device.uuid.startswith(name)]
    return found[0] if len(found) == 1 else None


def _in_slurms_order(devices: Sequence[Device], conf: GresConf) -> Sequence[Device | None]:
    """Slurm's list of this node's GPUs. A lost GPU keeps its place, as None."""
    usable = schedulable(devices)
    if conf.autodetect == "nvml":
        managed = [device for device in usable if not conf.minors or device.minor in conf.minors]
        indexes = {device.index for device in devices}
        first_lost = min(set(range(len(indexes) + 1)) - indexes)
        # Past a GPU that NVML could not open, the positions would be shifted.
        return [device if device.index < first_lost else None for device in managed]
    by_minor = {device.minor: device for device in usable if device.board is None}
    if conf.minors and conf.autodetect == "off":
        return [None if minor is None else by_minor.get(minor) for minor in conf.minors]
    minors = conf.minors or range(1 + max((device.minor or 0 for device in devices), default=0))
    return [by_minor.get(minor) for minor in sorted(m for m in minors if m is not None)]

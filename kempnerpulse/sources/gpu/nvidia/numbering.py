"""Which device Slurm or CUDA means by a number or a name. What matches nothing is left out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from kempnerpulse.sources.gpu.device import Device, schedulable
from kempnerpulse.sources.gpu.errors import NumberingUnknown
from kempnerpulse.sources.slurm.gres import GresConf, allocated_names, gpu_names, has_no_gpus

from .slurm_order import in_slurms_order


def resolve_allocation(
    env: Mapping[str, str], devices: Sequence[Device], conf: GresConf
) -> list[Device]:
    """The devices of the job whose prolog was given `env`."""
    names = allocated_names(env)
    if not env.get("SLURM_JOB_GPUS"):  # Slurm 20.11 gives only minor numbers.
        by_minor = {d.minor: [d] for d in devices if d.board is None and d.minor is not None}
        return _resolve(names, by_minor, devices)
    if conf.why_unknown and any(name.isdigit() for name in names):
        raise NumberingUnknown(conf.why_unknown)
    return _resolve(names, dict(enumerate(in_slurms_order(devices, conf))), devices)


def resolve_visible(env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
    """The devices that a command can use if it is started with `env`."""
    visible = env.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        # Inside a device cgroup, NVML and CUDA both count from 0 over the job's GPUs.
        boards = {device.index: [device] for device in devices if not device.board}
        return _resolve(gpu_names(visible), boards, devices)
    return [] if has_no_gpus(env) else schedulable(devices)


def _resolve(
    names: list[str], numbered: Mapping[int, Sequence[Device]], devices: Sequence[Device]
) -> list[Device]:
    found: list[Device] = []
    for name in names:
        found += numbered.get(int(name), ()) if name.isdigit() else _by_uuid(name, devices)
    return list(dict.fromkeys(found))


def _by_uuid(name: str, devices: Sequence[Device]) -> list[Device]:
    """The one device that a UUID means, or none."""
    if old_form := re.fullmatch(r"MIG-(GPU-[^/]+)/(\d+)/(\d+)", name):
        wanted = (old_form[1], int(old_form[2]), int(old_form[3]))
        found = [d for d in devices if (d.board_uuid, d.gpu_instance, d.compute_instance) == wanted]
    else:
        found = [device for device in devices if device.uuid == name]
        if not found:  # CUDA accepts any unique prefix.
            found = [device for device in devices if device.uuid.startswith(name)]
    return found if len(found) == 1 else []

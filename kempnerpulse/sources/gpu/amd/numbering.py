"""Which device Slurm or ROCm means by a number. What matches nothing is left out."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.gpu.errors import NumberingUnknown
from kempnerpulse.sources.slurm.gres import ConfiguredGpu, GresConf, gpu_names, has_no_gpus

from .topology import Topology, in_pci_order

_DETECTING = ("rsmi", "full")


def resolve_allocation(
    env: Mapping[str, str], topology: Topology, conf: GresConf, sys_root: str
) -> list[Device]:
    """The devices of the job whose prolog was given `env`."""
    if conf.why_unknown:
        raise NumberingUnknown(conf.why_unknown)
    places = _in_slurms_order(topology, conf, sys_root)
    numbers = [int(name) for name in gpu_names(env.get("SLURM_JOB_GPUS")) if name.isdigit()]
    found = (places[number] for number in numbers if number < len(places))
    return list(dict.fromkeys(filter(None, found)))


def _in_slurms_order(topology: Topology, conf: GresConf, sys_root: str) -> Sequence[Device | None]:
    devices = in_pci_order([gpu.device for gpu in topology.gpus])
    if conf.gpus and all(gpu.files for gpu in conf.gpus):
        named = [_device_of(gpu, devices, sys_root) for gpu in conf.gpus]
        if conf.autodetect not in _DETECTING:
            return named
        if None not in named:
            return [device for device in devices if device in named]
    elif conf.autodetect not in _DETECTING:
        raise NumberingUnknown("gres.conf has neither AutoDetect=rsmi nor a File= for each GPU")
    elif len(conf.gpus) == len(devices) or not (conf.gpus or topology.others):
        return devices
    # Past a GPU that is lost, or that Slurm leaves out, every number would be shifted.
    raise NumberingUnknown(f"Slurm's GPUs are not the {len(devices)} that the driver shows")


def _device_of(gpu: ConfiguredGpu, devices: Sequence[Device], sys_root: str) -> Device | None:
    """The one device that a line's files stand for. A partition has only its render file."""
    names = [os.path.basename(file) for file in gpu.files]
    minors = [int(name[7:]) for name in names if re.fullmatch(r"renderD[0-9]+", name)]
    if minors:
        found = [device for device in devices if device.minor in minors]
    else:
        cards = (os.path.realpath(f"{sys_root}/class/drm/{name}/device") for name in names)
        addresses = set(map(os.path.basename, cards))
        found = [device for device in devices if device.bus_id in addresses]
    return found[0] if len(found) == 1 else None


def resolve_visible(env: Mapping[str, str], devices: Sequence[Device]) -> list[Device]:
    """The devices that a command can use. They are given in KFD's order.

    The runtime narrows them by its own variable, and HIP then narrows what is left.
    """
    runtime = env.get("ROCR_VISIBLE_DEVICES")
    hip = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES"))
    if runtime is None and hip is None and has_no_gpus(env):
        return []
    left = list(devices)
    for names in (runtime, None if hip == runtime else hip):  # Slurm may set both alike.
        if names is not None:
            known = {str(at): one for at, one in enumerate(left)} | {one.uuid: one for one in left}
            left = list(dict.fromkeys(known[name] for name in gpu_names(names) if name in known))
    return left

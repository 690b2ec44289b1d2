"""A node's devices in the order in which slurmd numbers them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from kempnerpulse.sources.gpu.device import Device, schedulable
from kempnerpulse.sources.slurm.gres import ConfiguredGpu, GresConf

from .device_files import board_minors, devices_of

_THROUGH_NVML = ("nvml", "full")


def in_slurms_order(devices: Sequence[Device], conf: GresConf) -> list[list[Device]]:
    """The devices that each of Slurm's numbers means. A lost GPU keeps its place, with none."""
    with_files = [gpu for gpu in conf.gpus if gpu.files]
    if conf.autodetect in _THROUGH_NVML:
        return _in_nvmls_order(devices, conf.gpus)
    if conf.autodetect == "off" and with_files:
        return [devices_of(gpu.files, devices) for gpu in with_files]
    return _by_minor_number(devices, conf.gpus)


def _in_nvmls_order(devices: Sequence[Device], gpus: Sequence[ConfiguredGpu]) -> list[list[Device]]:
    """The managed devices in NVML's order, and then those that Slurm knows only by their file."""
    indexes = {device.index for device in devices}
    first_lost = min(set(range(len(indexes) + 1)) - indexes)
    usable = schedulable(devices)
    managed = _managed(usable, gpus)
    # Slurm orders those by their place in `Links=`, and the ones without any by their files.
    undetected = {
        device: (math.inf if gpu.links_place is None else gpu.links_place, _file_order(device))
        for gpu in gpus
        for device in devices_of(gpu.files, devices)
        if not _has_type(device, gpu.gres_type)
    }
    in_order = [device for device in managed if device not in undetected]
    in_order += sorted(undetected, key=undetected.__getitem__)
    # Past a GPU that NVML could not open, the positions would be shifted.
    shifted = False
    places = []
    for device in in_order:
        shifted = shifted or device.index >= first_lost
        places.append([] if shifted else [device])
    return places


def _by_minor_number(
    devices: Sequence[Device], gpus: Sequence[ConfiguredGpu]
) -> list[list[Device]]:
    """The managed boards in the order of their files. A missing number is taken for a lost GPU."""
    boards = [device for device in devices if device.board is None]
    minors = {board.minor for board in _managed(boards, gpus) if board.minor is not None}
    minors.update(minor for gpu in gpus for minor in board_minors(gpu.files))
    if not gpus or not all(gpu.files for gpu in gpus):
        minors |= set(range(max(minors, default=0))) - {board.minor for board in boards}
    whole = [device for device in schedulable(devices) if device.board is None]
    return [[device for device in whole if device.minor == minor] for minor in sorted(minors)]


def _managed(detected: Sequence[Device], gpus: Sequence[ConfiguredGpu]) -> list[Device]:
    """Those of the detected devices that Slurm is told to manage, in the same order.

    It leaves out the others, such as a display's card. A GPU without a file takes the first free
    device of its type, and the longest type chooses first, since `a100` would fit a MIG slice too.
    """
    taken = {device for gpu in gpus for device in devices_of(gpu.files, detected)}
    by_file = sorted(detected, key=_file_order)
    for gres_type in sorted(
        (gpu.gres_type for gpu in gpus if not gpu.files), key=len, reverse=True
    ):
        free = [one for one in by_file if one not in taken and _has_type(one, gres_type)]
        taken.update(free[:1])
    # Where Slurm's names for the devices are not those that we know, the count must decide.
    if not gpus or (not taken and len(gpus) >= len(detected)):
        return list(detected)
    return [device for device in detected if device in taken]


def _has_type(device: Device, gres_type: str) -> bool:
    """True if the type is a part of Slurm's name for the device, or the device has no name."""
    board, _, profile = device.model.lower().replace(" ", "_").partition("_mig_")
    if not profile:
        return gres_type in board or not board
    # Slurm may cut the board's name at its first dash, and may work out a slice's memory itself.
    names = f"{board}_{profile}", f"{board.partition('-')[0]}_{profile}"
    return any(_without_memory(gres_type) in _without_memory(name) for name in names)


def _without_memory(name: str) -> str:
    """A slice's name with `3g.20gb` as `3g.`."""
    return re.sub(r"(?<=\dg\.)\d+gb", "", name)


def _file_order(device: Device) -> tuple[int, int, int]:
    return device.minor or 0, device.gpu_instance or 0, device.compute_instance or 0

"""Which GPUs or MIG instances a list of device files stands for."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kempnerpulse.sources.gpu.device import Device, schedulable

MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"

_NVIDIA_MAJOR = 195
_FIRST_CONTROL_MINOR = 254  # nvidia-modeset and nvidiactl share the GPUs' major number.

# The driver's table has two general entries. Then each board has 15 GPU instances, and each of
# those has a minor number of its own and one for each of 8 compute instances.
_FIRST_INSTANCE_MINOR = 3
_GPU_INSTANCES_PER_BOARD = 15
_MINORS_PER_GPU_INSTANCE = 9


class _Capability(NamedTuple):
    """What one `nvidia-cap` file gives access to."""

    board_minor: int
    gpu_instance: int
    compute_instance: int | None  # None for the GPU instance itself.

    def covers(self, device: Device) -> bool:
        """True if the device is this compute instance, or lies in this GPU instance."""
        same_place = (device.minor, device.gpu_instance) == (self.board_minor, self.gpu_instance)
        return same_place and self.compute_instance in (None, device.compute_instance)


def devices_of(paths: Sequence[str], devices: Sequence[Device]) -> list[Device]:
    """The devices that one GPU's files in gres.conf give a job. Other files are passed over."""
    usable = schedulable(devices)
    minors = board_minors(paths)
    capabilities = [capability for path in paths if (capability := _capability(path))]
    if not capabilities:
        return [device for device in usable if device.board is None and device.minor in minors]
    of_compute_instances = [one for one in capabilities if one.compute_instance is not None]
    narrowest = of_compute_instances or capabilities
    return [
        device
        for device in usable
        if any(one.covers(device) for one in narrowest) and (not minors or device.minor in minors)
    ]


def board_minors(paths: Sequence[str]) -> list[int]:
    """The minor numbers of those files that are a board's, such as /dev/nvidia3."""
    return [minor for minor in map(_board_minor, paths) if minor is not None]


def _board_minor(path: str) -> int | None:
    """A board's minor number. Where its file is gone or is no device, the name tells it."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode):
            major, minor = os.major(status.st_rdev), os.minor(status.st_rdev)
            return minor if major == _NVIDIA_MAJOR and minor < _FIRST_CONTROL_MINOR else None
    named = re.search(r"nvidia(\d+)$", path)
    return int(named[1]) if named else None


def _capability(path: str) -> _Capability | None:
    """What a file such as /dev/nvidia-caps/nvidia-cap21 is for, or None if not for an instance."""
    named = re.search(r"nvidia-cap(\d+)$", os.path.realpath(path))
    if not named:
        return None
    minor = int(named[1])
    try:
        with open(MIG_MINORS) as file:
            table = file.read()
    except OSError:  # A unit with ProcSubset=pid, for one, cannot see it.
        return _usual_capability(minor)
    entry = re.search(rf"(?m)^gpu(\d+)/gi(\d+)(?:/ci(\d+))?/access {minor}$", table)
    if not entry:
        return None
    return _Capability(int(entry[1]), int(entry[2]), int(entry[3]) if entry[3] else None)


def _usual_capability(minor: int) -> _Capability | None:
    """What a minor number is for, by the layout of the driver's table."""
    if minor < _FIRST_INSTANCE_MINOR:
        return None
    instances_before, position = divmod(minor - _FIRST_INSTANCE_MINOR, _MINORS_PER_GPU_INSTANCE)
    board_minor, gpu_instance = divmod(instances_before, _GPU_INSTANCES_PER_BOARD)
    return _Capability(board_minor, gpu_instance, position - 1 if position else None)

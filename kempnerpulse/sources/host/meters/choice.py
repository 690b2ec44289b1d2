"""Which of a node's meters is read, and the collector that does so."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from contextlib import suppress

from kempnerpulse.core.metrics.node_meter import METRICS
from kempnerpulse.sources.host.collector import Roots

from .cray import Cray
from .hwmon import Hwmon
from .power import Meter, text_of
from .shared import SharedMeter

# The PCI classes of displays and of accelerators. A management controller's display is no GPU.
_GPU_CLASSES = ("0x03", "0x12")
_OTHER_DISPLAY_MAKERS = ("0x1a03", "0x102b", "0x19e5")  # ASPEED, Matrox and Huawei.


def outermost_meter(roots: Roots) -> Meter | None:
    """The one meter that stands for the node. Any other that it has lies inside that one."""
    if os.path.exists(f"{roots.sys}/cray/pm_counters/energy"):
        return Cray(roots.sys)
    hwmon = Hwmon(roots.sys)
    if roots.ipmi:
        from .ipmi import Ipmi  # Only now, since it loads subprocess.

        return Ipmi(roots.ipmi, hwmon)
    return hwmon if hwmon.found else None


def count_gpus(sys_root: str) -> int:
    """How many GPUs or other accelerators draw power in this node. It opens no driver."""
    count = 0
    for device in glob.glob(f"{glob.escape(sys_root)}/bus/pci/devices/*"):
        with suppress(OSError):
            count += (
                text_of(f"{device}/class").startswith(_GPU_CLASSES)
                and text_of(f"{device}/vendor") not in _OTHER_DISPLAY_MAKERS
                and not os.path.exists(f"{device}/physfn")  # A virtual function of another.
            )
    return count


class NodeMeter:
    """The collector of a node's meter."""

    metrics = METRICS
    slow = True

    def __init__(self, meter: Meter, gpu_count: int) -> None:
        self._meter = meter
        self._gpu_count = gpu_count

    @classmethod
    def found_at(cls, roots: Roots) -> NodeMeter | None:
        """The collector, or None if the node has no meter."""
        meter = outermost_meter(roots)
        if meter is None:
            return None
        shared = SharedMeter(meter, roots.spool) if meter.pause_seconds else meter
        return cls(shared, count_gpus(roots.sys))

    def read(self) -> Sequence[float]:
        return *self._meter.read(), self._gpu_count

    def close(self) -> None:
        """It holds nothing open."""

"""ACPI's power meters, which is also how an NVIDIA Grace shows its own."""

from __future__ import annotations

import glob
import math
import os
import re
from contextlib import suppress

from .power import Power, text_of

_UNKNOWN_MICROWATTS = 0xFFFFFFFF * 1000  # ACPI's all ones, in the driver's unit.
_OF_GRACE = re.compile(r"(Module|Grace|CPU|SysIO) Power Socket \d+")


class Hwmon:
    """The node's ACPI meters. They nest, so only those of one level are ever added.

    A Grace module holds a GPU and a Grace, which holds its CPU, its I/O and its memory.
    """

    pause_seconds = 2.0  # Each reading is a call to the firmware.

    def __init__(self, sys_root: str) -> None:
        self._files: dict[str, list[str]] = {}  # By Grace's level, or "" for any other meter.
        for hwmon in sorted(glob.glob(f"{glob.escape(sys_root)}/class/hwmon/*")):
            # Older kernels keep the files in the device's directory.
            for directory in (hwmon, f"{hwmon}/device"):
                if (level := _level_of(directory)) is not None:
                    self._files.setdefault(level, []).append(f"{directory}/power1_average")
                    break
        self.name = "ACPI's meter" if self.covers_node else "Grace's meter"

    @property
    def found(self) -> bool:
        """Whether there is a meter of the node, or of its Graces."""
        return self.covers_node or self.has_graces

    @property
    def has_graces(self) -> bool:
        """Whether there is a meter of each Grace."""
        return "Grace" in self._files

    @property
    def covers_node(self) -> bool:
        """Whether there is a meter of the whole node."""
        return "" in self._files

    def read(self) -> Power:
        # Nothing says how several unnamed meters relate, but the highest cannot count a watt twice.
        whole = max(map(_watts, self._files.get("", ())), default=math.nan)
        if not self.has_graces:
            return Power(whole)
        graces = sum(map(_watts, self._files["Grace"]))
        modules = sum(map(_watts, self._files.get("Module", ()))) or graces
        return Power(whole, math.nan if self.covers_node else modules, cpu=graces, memory=0.0)


def _level_of(directory: str) -> str | None:
    """What the meter in this directory covers, or None if there is none."""
    try:
        if text_of(f"{directory}/name") != "power_meter":
            return None
        os.stat(f"{directory}/power1_average")
    except OSError:
        return None
    with suppress(OSError, ValueError):
        if of_grace := _OF_GRACE.fullmatch(text_of(f"{directory}/power1_oem_info")):
            return of_grace[1]
    return ""


def _watts(path: str) -> float:
    microwatts = int(text_of(path))
    if not 0 < microwatts < _UNKNOWN_MICROWATTS:
        raise ValueError(f"{path} gives no power")
    return microwatts / 1e6

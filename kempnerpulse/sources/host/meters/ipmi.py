"""The power that a node's management controller reports over IPMI."""

from __future__ import annotations

import os
import re
import subprocess

from kempnerpulse.core.trust import require_trusted

from .hwmon import Hwmon
from .power import Power

_PATIENCE_SECONDS = 10
_ARGUMENTS = {
    "ipmitool": ("dcmi", "power", "reading"),
    "ipmi-dcmi": ("--get-system-power-statistics",),
}
_WATTS = re.compile(r"(?:Instantaneous power reading|Current Power)\s*:\s*(\d+) Watts")
_SWITCHED_OFF = re.compile(r"state is\s*:\s*deactivated|Measurement\s*:\s*Not Available")


class Ipmi:
    """Runs ipmitool, or FreeIPMI's ipmi-dcmi."""

    name = "IPMI"
    pause_seconds = 10.0

    def __init__(self, program: str, inner: Hwmon) -> None:
        """`inner` adds the power of the node's Graces, if it has any."""
        if os.path.basename(program) not in _ARGUMENTS:
            raise ValueError(f"energy.ipmi must be the path of {' or '.join(_ARGUMENTS)}")
        require_trusted(program, "energy.ipmi")
        self._command = program, *_ARGUMENTS[os.path.basename(program)]
        self._inner = inner

    def read(self) -> Power:
        try:
            done = subprocess.run(
                self._command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                env={"LC_ALL": "C"},
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"{self._command[0]} gave no answer in {_PATIENCE_SECONDS} s") from None
        if done.returncode:
            raise OSError(f"{self._command[0]} failed: {done.stderr.strip()[:200]}")
        inner = self._inner.read() if self._inner.has_graces else Power()
        return Power(watts_in(done.stdout), cpu=inner.cpu, memory=inner.memory)


def watts_in(output: str) -> float:
    """The power in what either program prints."""
    watts = _WATTS.search(output)
    if not watts or not int(watts[1]) or _SWITCHED_OFF.search(output):
        raise ValueError("the management controller measures no power")
    return float(watts[1])

"""The counters of an HPE Cray node, which its blade's controller updates ten times a second."""

from __future__ import annotations

import fnmatch
import math
import os
import time

from .power import Power, text_of

_SHORTEST_SECONDS = 0.5  # Over less, one update more or less would decide the power.


class Cray:
    """The mean power between two readings of the counters, so that no joule is missed."""

    name = "Cray's meter"
    pause_seconds = 0.0

    def __init__(self, sys_root: str) -> None:
        self._directory = f"{sys_root}/cray/pm_counters"
        present = os.listdir(self._directory)
        # The prefixes of each part's files. `cpu0_energy` and its like lie inside `cpu_energy`.
        self._parts = {
            "whole": [""],
            "cpu": ["cpu_"] * ("cpu_energy" in present),
            "memory": ["memory_"] * ("memory_energy" in present),
            "gpu": [
                name.removesuffix("energy")
                for name in fnmatch.filter(present, "accel[0-9]*_energy")
            ],
        }
        self._before: tuple[float, dict[str, float]] | None = None

    def read(self) -> Power:
        now = time.monotonic()
        if self._before is None:
            self._before = now, self._sums("energy")
            return Power(**self._sums("power"))
        then, joules_then = self._before
        if now - then < _SHORTEST_SECONDS:
            return Power()
        joules = self._sums("energy")
        rises = {part: joules[part] - joules_then[part] for part in joules}
        if rises["whole"] == 0:  # What it missed is in the next rise.
            raise ValueError("Cray's counters stand still")
        self._before = now, joules
        if any(rise < 0 for rise in rises.values()):
            raise ValueError("Cray's counters were reset")
        return Power(**{part: rise / (now - then) for part, rise in rises.items()})

    def _sums(self, quantity: str) -> dict[str, float]:
        return {
            part: sum(self._number(prefix + quantity) for prefix in prefixes)
            if prefixes
            else math.nan
            for part, prefixes in self._parts.items()
        }

    def _number(self, name: str) -> int:
        """The first word of a file such as `4709337659 J 1784929200280410 us`."""
        return int(text_of(f"{self._directory}/{name}").partition(" ")[0])

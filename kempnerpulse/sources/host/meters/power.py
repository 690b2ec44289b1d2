"""A reading of a node's meter."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol


class Power(NamedTuple):
    """Watts, in the order of core/metrics/node_meter.py. NaN is what the meter does not give."""

    whole: float = math.nan
    modules: float = math.nan
    cpu: float = math.nan
    memory: float = math.nan
    gpu: float = math.nan


class Meter(Protocol):
    """One kind of meter."""

    name: str  # For people, as in the middle of a sentence.
    pause_seconds: float  # If it has one, it is slow to ask, and is not asked more often.

    def read(self) -> Power:
        """The power now, or since the last call. OSError or ValueError says why there is none."""


def text_of(path: str) -> str:
    """What a file of sysfs holds."""
    with open(path) as file:
        return file.read().strip()

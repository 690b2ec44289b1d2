"""How the amounts of `#SBATCH` lines are rounded and spelled."""

from __future__ import annotations

import math

from .case import GIB, MIB

AS_BEFORE = "as before"
UNCHANGED_REASON = f"{AS_BEFORE}, whatever the CPUs and GPUs"


def rounded_bytes(size_bytes: float) -> int:
    """A size rounded up to one that a person would ask for."""
    step_bytes = 50 * MIB if size_bytes <= 2000 * MIB else GIB
    return max(2, math.ceil(size_bytes / step_bytes)) * step_bytes


def size_text(size_bytes: float) -> str:
    """A size as Slurm takes it, in whole mebibytes or gibibytes."""
    mebibytes = math.ceil(size_bytes / MIB)
    return f"{mebibytes}M" if mebibytes % 1024 else f"{mebibytes // 1024}G"


def memory_option(size_bytes: float, exact: bool = False) -> str:
    """The `--mem` option for this size, which is rounded up unless `exact`."""
    return f"--mem={size_text(size_bytes if exact else rounded_bytes(size_bytes))}"


def rounded_seconds(seconds: float) -> int:
    """A time rounded up to one that a person would ask for."""
    if seconds <= 3600:
        step_seconds = 300
    elif seconds <= 36000:
        step_seconds = 900
    else:
        step_seconds = 3600
    return max(1, math.ceil(seconds / step_seconds)) * step_seconds


def time_option(seconds: float) -> str:
    """The `--time` option for this time, rounded up."""
    days, minutes = divmod(rounded_seconds(seconds) // 60, 1440)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:00"
    return f"--time={days}-{clock}" if days else f"--time={clock}"

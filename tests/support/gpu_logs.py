"""Logs of A100s as nvidia-smi writes them, with only utilization, memory and power."""

import random
import time

from .runs import MARCH

HEADER = (
    "timestamp, index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB], "
    "power.draw [W]"
)
SIZE_GIB = 80


def reading(busy=95, gib=40, watts=None):
    return busy, gib, 60 + 3.4 * busy if watts is None else watts


def write_log(path, shape, seconds=7200, step=10, gpus=2, noise=0, skip=(), seed=0):
    """`shape` maps seconds since the start and a GPU's index to a `reading`.

    `noise` is the standard deviation of busy time in points, and of power in per cent. An idle or
    a fully busy GPU wavers a quarter as much. `skip` has the spans of time without rows.
    """
    rng = random.Random(seed)
    lines = [HEADER]
    for t in range(0, seconds + 1, step):
        if any(start < t < end for start, end in skip):
            continue
        stamp = time.strftime("%Y/%m/%d %H:%M:%S.000", time.gmtime(MARCH + t))
        for index in range(gpus):
            busy, gib, watts = shape(t, index)
            busy += rng.gauss(0, noise / 4 if busy in (0, 100) else noise)
            watts *= rng.gauss(1, noise / 100)
            lines.append(
                f"{stamp}, {index}, NVIDIA A100-SXM4-80GB, {min(100, max(0, round(busy)))} %, "
                f"{round(gib * 1024)} MiB, {SIZE_GIB * 1024} MiB, {watts:.2f} W"
            )
    path.write_text("\n".join(lines) + "\n")
    return path


def faults(seconds=7200, period=600):
    """By finding, the shape that must raise it."""
    return {
        "low-gpu": lambda t, _: reading(32),
        "hang": lambda t, _: reading(100, watts=380 if t <= seconds / 6 else 90),
        "periodic-stalls": lambda t, _: reading(0 if t % period >= 0.7 * period else 95),
        "slowdown": lambda t, _: reading(95 if t <= seconds / 2 else 35),
        "gpu-memory-full": lambda t, _: reading(gib=20 + 59.3 * t / seconds),
    }


def sound(seconds=7200, period=600):
    """By name, shapes that look a little like a fault, and must raise nothing."""
    half = seconds / 2

    def cache_gib(t):
        """Each longer batch than any before adds to PyTorch's cache, ever more rarely."""
        steps = {0.002: 8, 0.01: 5, 0.05: 3, 0.3: 2, 0.7: 1.3}
        return 60 + sum(gib for at, gib in steps.items() if t > at * seconds)

    return {
        "steady": lambda t, _: reading(),
        "checkpoints": lambda t, _: reading(0 if t % period >= 0.93 * period else 95),
        "validation": lambda t, _: reading(45 if t % period >= 0.75 * period else 95),
        "one pause": lambda t, _: reading(0 if 0.3 < t / seconds < 0.6 else 95),
        "power cap": lambda t, _: reading(100, watts=380 if t < half else 150),
        "lighter phase": lambda t, _: reading(95 if t < half else 65),
        "another program": lambda t, _: reading() if t < half else reading(35, gib=12),
        "final evaluation": lambda t, _: reading(95 if t < 0.88 * seconds else 35),
        "a dip": lambda t, _: reading(35 if 0.4 < t / seconds < 0.7 else 95),
        "slow warm-up": lambda t, _: reading(35 if t < 0.3 * seconds else 95),
        "small kernels": lambda t, _: reading(100, watts=100),
        "preallocated": lambda t, _: reading(gib=79.3 if t > 0.01 * seconds else 0.4),
        "preallocated late": lambda t, _: reading(gib=79.3 if t > half else 15),
        "caching allocator": lambda t, _: reading(gib=cache_gib(t)),
        "growth with room": lambda t, _: reading(gib=20 + 40 * t / seconds),
    }

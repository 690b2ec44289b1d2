"""A simulated GPU that a job drives itself. The stand-in driver reports what it was told to do.

Jobs import this file by itself, so it uses only the standard library.
"""

import fcntl
import os
import struct
import time
from typing import NamedTuple

_RATES = 6
_WORK = struct.Struct(f"{4 + 2 * _RATES}d")  # nvml.c's `struct work`.


class Kernel(NamedTuple):
    """What a kernel keeps active while it runs, and the watts that it adds to the idle board's."""

    sm: float
    tensor: float
    fp64: float
    dram: float
    watts: float


MATMUL = Kernel(sm=0.88, tensor=0.5, fp64=0, dram=0.45, watts=480)
FP32 = Kernel(sm=0.85, tensor=0, fp64=0, dram=0.35, watts=380)
FP64 = Kernel(sm=0.9, tensor=0, fp64=0.55, dram=0.6, watts=450)
TINY = Kernel(sm=0.1, tensor=0.02, fp64=0, dram=0.05, watts=110)
# A collective that waits for a peer.
SPIN = Kernel(sm=0.08, tensor=0, fp64=0, dram=0, watts=45)


class Gpu:
    """One of the job's GPUs on this node, held by this process."""

    def __init__(self, index=0, gib=30):
        minors = os.environ.get("SLURM_STEP_GPUS") or os.environ["SLURM_JOB_GPUS"]
        scenario = os.environ.get("NVML_SCENARIO", "/var/spool/nvml.scenario")
        self._file = os.open(f"{scenario}.{minors.split(',')[index]}", os.O_RDWR)
        self.hold(gib)

    def hold(self, gib):
        """Have this much of its memory allocated."""
        self._mib = gib * 1024
        self.launch(0)

    def launch(self, seconds, kernel=MATMUL):
        """Start a kernel in place of any that still runs, and return at once."""
        fcntl.flock(self._file, fcntl.LOCK_EX)
        before = os.pread(self._file, _WORK.size, 0).ljust(_WORK.size, b"\0")
        since, until, _, _, *rest = _WORK.unpack(before)
        now = time.monotonic()
        ran = min(now, until) - since
        totals = [rest[_RATES + at] + rest[at] * ran for at in range(_RATES)]
        self._until = now + seconds
        work = _WORK.pack(now, self._until, os.getpid(), self._mib, 1, *kernel, *totals)
        os.pwrite(self._file, work, 0)
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def wait(self):
        """Sleep until the kernel has ended."""
        time.sleep(max(0, self._until - time.monotonic()))

    def run(self, seconds, kernel=MATMUL):
        """Run a kernel to its end."""
        self.launch(seconds, kernel)
        self.wait()

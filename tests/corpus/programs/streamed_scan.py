"""Two workers, each pinned to its own core, scan once a file twice the size of their memory.

Planted: none

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import os
import zlib
from functools import partial

from kit import MIB, compute, in_processes

BLOCKS = 200


def scan(worker):
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[worker]})
    checksum = 0
    with open("../data", "rb") as data:
        data.seek(worker * BLOCKS * MIB)
        for _ in range(BLOCKS):
            checksum = zlib.crc32(data.read(MIB), checksum)
            compute(0.065)  # The search for motifs.
    print(worker, checksum)


in_processes(partial(scan, 0), partial(scan, 1))

"""A compressor keeps the 32 threads that suited the workstation it was written on.

Planted: cpu-contention

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import random
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

THREADS = 32
READS = bytes(random.Random(1).choices(b"ACGT", k=200000))


def pack(lane):
    """Compress a lane's reads. zlib releases the interpreter's lock while it works."""
    size = 0
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        size += len(zlib.compress(READS))
    return size


with ThreadPoolExecutor(THREADS) as pool:
    print(sum(pool.map(pack, range(64))), "bytes")

"""Random records are read from 400 MiB of mapped data, with far more memory than that.

Planted: excess-memory

#SBATCH --cpus-per-task=1
#SBATCH --mem=1500M
#SBATCH --time=1
python "$PROGRAM"
"""

import mmap
import random
import time

from kit import compute

with open("../data", "rb") as file:
    data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
pages, give_up = random.Random(1), time.monotonic() + 40
for _ in range(380):
    for _ in range(2000):
        data[pages.randrange(len(data))]
        if time.monotonic() > give_up:
            raise SystemExit
    compute(0.03)

"""Each block of results is forced to the disk before the next is made.

Planted: io-bound

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import os
import time

from kit import MIB, filled

block, end = filled(4), time.monotonic() + 14
file = os.open("results", os.O_WRONLY | os.O_CREAT | os.O_SYNC)
while time.monotonic() < end:
    for at in range(0, 32 * MIB, len(block)):
        os.pwrite(file, block, at)

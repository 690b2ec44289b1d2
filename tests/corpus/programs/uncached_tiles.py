"""A survey samples image tiles one at a time, straight from the disk, until its time is up.

Planted: io-bound

#SBATCH --cpus-per-task=1
#SBATCH --mem=150M
#SBATCH --time=1
python "$PROGRAM"
"""

import mmap
import os
import random
import time

TILE = 512 * 1024

store = os.open("../data", os.O_RDONLY | os.O_DIRECT)
tiles = os.fstat(store).st_size // TILE
tile = mmap.mmap(-1, TILE)
generator = random.Random(1)
seen = bright = 0
end = time.monotonic() + 15
while time.monotonic() < end:
    os.preadv(store, [tile], generator.randrange(tiles) * TILE)
    seen += 1
    bright += tile[TILE // 2] > 200
print(f"{bright} of {seen} tiles have a bright centre")

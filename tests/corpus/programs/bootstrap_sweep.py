"""A sweep runs each bootstrap replicate as a short process of its own, two at a time.

Planted: none

#SBATCH --cpus-per-task=2
#SBATCH --mem=150M
#SBATCH --time=1
seq 44 | xargs -n 1 -P "$SLURM_CPUS_PER_TASK" python "$PROGRAM"
"""

import random
import statistics
import sys

from kit import compute

seed = int(sys.argv[1])
generator = random.Random(seed)
sample = [generator.expovariate(1) for _ in range(20000)]
compute(0.55)  # The fit.
print(seed, statistics.median(generator.choices(sample, k=len(sample))))

"""Every step reports to a metrics service, which throttles the run once its quota is spent.

Planted: slowdown

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=1
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import random
import time

from driven_gpu import Gpu
from kit import compute

QUOTA = 260
generator = random.Random(1)


def report(step):
    """Stands for a blocking call to the service."""
    if step >= QUOTA:
        time.sleep(generator.uniform(0.07, 0.11))


gpu = Gpu(gib=44)
for step in range(QUOTA + 70):
    gpu.launch(0.03)
    compute(0.015)
    gpu.wait()
    report(step)

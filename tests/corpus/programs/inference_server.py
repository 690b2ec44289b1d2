"""An inference engine takes nine tenths of its GPU's memory at once, on purpose.

Planted: none

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import random
import time

from driven_gpu import Gpu
from kit import compute

gpu, requests = Gpu(gib=72), random.Random(1)
for _ in range(120):
    gpu.run(requests.uniform(0.04, 0.16))
    compute(0.008)
    time.sleep(requests.uniform(0, 0.01))

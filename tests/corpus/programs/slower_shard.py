"""Half-way, the batches start to come from a slower server.

Planted: slowdown

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import time

from driven_gpu import Gpu
from kit import train

gpu = Gpu()
train(gpu, 70)
for _ in range(130):
    gpu.run(0.02)
    time.sleep(0.037)

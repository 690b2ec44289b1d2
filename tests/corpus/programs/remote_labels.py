"""Each step waits for a remote service, so the GPU is a third busy.

Planted: low-gpu

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import time

from driven_gpu import Gpu

gpu = Gpu()
for _ in range(280):
    time.sleep(0.033)
    gpu.run(0.016)

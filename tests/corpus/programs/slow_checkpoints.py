"""Training stops for three tenths of the time, to upload checkpoints.

Planted: periodic-stalls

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
for _ in range(6):
    train(gpu, 21)
    time.sleep(0.9)
train(gpu, 10)

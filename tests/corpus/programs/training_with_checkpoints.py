"""Training stops twice, briefly, to write a checkpoint.

Planted: none

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import time
from pathlib import Path

from driven_gpu import Gpu
from kit import filled, train

gpu = Gpu()
for epoch in range(3):
    train(gpu, 45)
    if epoch < 2:
        Path(f"epoch-{epoch}.pt").write_bytes(filled(20))
        time.sleep(0.25)

"""One rank stops calling the collective, and the others spin in it until a watchdog fires.

Planted: hang

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --mem=200M
#SBATCH --time=1
srun python "$PROGRAM"
"""

import signal

from driven_gpu import SPIN, Gpu
from kit import LOCAL_RANK, RANK, Ranks, train

signal.alarm(15)
gpu, ranks = Gpu(LOCAL_RANK), Ranks()
for step in range(1000):
    train(gpu, 1)
    if (RANK, step) == (2, 35):
        signal.pause()
    try:
        ranks.barrier(lambda: gpu.run(0.02, SPIN))
    except (ConnectionError, EOFError):  # The watchdog has ended a peer first.
        signal.pause()

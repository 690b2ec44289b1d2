"""One rank has a batch fewer and gathers the metrics while the other still reduces gradients.

Planted: hang

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --mem=200M
#SBATCH --time=1
srun python "$PROGRAM"
"""

import signal

from driven_gpu import SPIN, Gpu
from kit import RANK, Ranks, compute

BATCHES = (45, 44)

signal.alarm(18)
gpu, ranks = Gpu(gib=52), Ranks()


def spin():
    """A collective polls for its peer on the GPU and on the CPU."""
    gpu.launch(0.1, SPIN)
    compute(0.002)


def gather_metrics():
    """Never returns, since the peer is in another collective."""
    while True:
        spin()


for batch in range(BATCHES[RANK]):
    gpu.launch(0.15)
    compute(0.03)
    gpu.wait()
    ranks.barrier(spin)
    if RANK == 0:
        print("batch", batch, flush=True)
gather_metrics()

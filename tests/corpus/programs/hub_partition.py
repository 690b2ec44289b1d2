"""A graph is split evenly by vertices, so the rank that gets the hubs has most of the edges.

Planted: gpu-imbalance

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --mem=200M
#SBATCH --time=1
srun python "$PROGRAM"
"""

from driven_gpu import Gpu
from kit import LOCAL_RANK, RANK, Ranks, compute

MILLIONS_OF_EDGES = (42, 35, 140, 47)

gpu, ranks = Gpu(LOCAL_RANK, gib=24), Ranks()
seconds = MILLIONS_OF_EDGES[RANK] / 1000
for _ in range(105):
    gpu.launch(seconds)
    compute(seconds / 3)  # Sampling the next batch's neighbours.
    gpu.wait()
    ranks.barrier()

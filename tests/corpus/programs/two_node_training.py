"""Four ranks on two nodes train in step.

Planted: none

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --mem=200M
#SBATCH --time=1
srun python "$PROGRAM"
"""

from driven_gpu import SPIN, Gpu
from kit import LOCAL_RANK, Ranks, compute

gpu, ranks = Gpu(LOCAL_RANK), Ranks()
for _ in range(66):
    gpu.launch(0.2)
    compute(0.02)
    gpu.wait()
    ranks.barrier(lambda: gpu.run(0.003, SPIN))

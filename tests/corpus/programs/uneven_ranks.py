"""One rank has five times the work, and the other sleeps at each barrier.

Planted: rank-imbalance

#SBATCH --ntasks=2
#SBATCH --nodes=1
#SBATCH --mem=200M
#SBATCH --time=1
srun python "$PROGRAM"
"""

from kit import RANK, Ranks, compute

ranks = Ranks()
for _ in range(52):
    compute(0.25 if RANK == 1 else 0.05)
    ranks.barrier()

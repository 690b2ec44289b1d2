"""Two ranks are each bound to a core of their own.

Planted: none

#SBATCH --ntasks=2
#SBATCH --nodes=1
#SBATCH --mem=200M
#SBATCH --time=1
srun --cpu-bind=cores python "$PROGRAM"
"""

from kit import Ranks, compute

ranks = Ranks()
for _ in range(50):
    compute(0.25)
    ranks.barrier(lambda: None)

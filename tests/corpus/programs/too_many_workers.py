"""A pool sized for the whole node runs on two cores.

Planted: cpu-contention

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from kit import compute, in_processes

in_processes(*[lambda: compute(2.2)] * 12)

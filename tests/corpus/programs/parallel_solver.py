"""Two workers keep two cores busy.

Planted: none

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from kit import compute, in_processes

in_processes(*[lambda: compute(13)] * 2)

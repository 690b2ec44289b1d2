"""A table is built late in the run, and does not fit.

Planted: out-of-memory

#SBATCH --cpus-per-task=1
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from kit import compute, filled

compute(11)
table = filled(280)
compute(1)

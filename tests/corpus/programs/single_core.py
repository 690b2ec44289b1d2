"""A serial program asks for one core.

Planted: none

#SBATCH --cpus-per-task=1
#SBATCH --mem=300M
#SBATCH --time=1
python "$PROGRAM"
"""

from kit import compute, filled

table = filled(170)
compute(13)

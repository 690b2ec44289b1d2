"""A serial program asks for two cores.

Planted: serial-code

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from kit import compute

compute(13)

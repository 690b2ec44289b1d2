"""Three steps run one after another, and all succeed.

Planted: none

#SBATCH --ntasks=2
#SBATCH --nodes=1
#SBATCH --mem=200M
#SBATCH --time=1
for stage in align sort count; do srun --job-name=$stage python "$PROGRAM"; done
"""

from kit import compute

compute(4.3)

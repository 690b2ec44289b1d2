"""The second of three steps fails, and the script goes on.

Planted: failed-step

#SBATCH --ntasks=2
#SBATCH --nodes=1
#SBATCH --mem=1500M
#SBATCH --time=1
for stage in align sort count; do srun --job-name=$stage python "$PROGRAM" $stage; done
"""

import sys

from kit import compute

compute(4.3)
sys.exit(3 if sys.argv[1] == "sort" else 0)

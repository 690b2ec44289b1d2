"""Both workers pin themselves to the first core.

Planted: bad-binding

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import os

from kit import compute, in_processes


def work():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    compute(6.5)


in_processes(work, work)

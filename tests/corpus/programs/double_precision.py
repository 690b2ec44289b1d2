"""A simulation in double precision has no use for tensor cores.

Planted: none

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from driven_gpu import FP64, Gpu
from kit import train

train(Gpu(gib=12), 140, kernel=FP64)

"""The data set is tokenised on the CPUs while the GPU waits.

Planted: idle-start

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from driven_gpu import Gpu
from kit import compute, in_processes, train

in_processes(*[lambda: compute(6)] * 2)
train(Gpu(), 80)

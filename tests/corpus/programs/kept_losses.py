"""Each step's loss is kept with its graph, until the GPU's memory is nearly full.

Planted: gpu-memory-full

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from driven_gpu import Gpu
from kit import train

gpu = Gpu()
for step in range(71):
    gpu.hold(30 + step * 0.697)
    train(gpu, 2)

"""A model is trained without mixed precision.

Planted: no-tensor-cores

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from driven_gpu import FP32, Gpu
from kit import train

train(Gpu(), 140, kernel=FP32)

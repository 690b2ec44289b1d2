"""Two GPUs are asked for, and the program knows only of the first.

Planted: idle-gpu

#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from driven_gpu import Gpu
from kit import train

train(Gpu(), 140)

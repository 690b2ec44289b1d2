"""A model is trained on one GPU, and counts its steps.

Planted: none

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from driven_gpu import Gpu
from kit import train

from kempnerpulse import annotate

gpu = Gpu()
for step in range(70):
    train(gpu, 2)
    annotate(step=step, tokens=4096)

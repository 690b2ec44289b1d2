"""Two nodes are asked for, but without srun all runs on the first.

Planted: unused-node

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --gres=gpu:2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import os

from driven_gpu import Gpu
from kit import in_processes, train

# As PyTorch Lightning does, it refuses to start without this option.
assert os.environ["SLURM_NTASKS_PER_NODE"] == "2"
in_processes(lambda: train(Gpu(0), 140), lambda: train(Gpu(1), 140))

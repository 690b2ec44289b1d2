"""After each epoch the first rank scores the model on the CPU, and both GPUs wait for it.

Planted: periodic-stalls

#SBATCH --cpus-per-task=2
#SBATCH --gres=gpu:2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from functools import partial
from multiprocessing import Barrier

from driven_gpu import Gpu
from kit import compute, in_processes, train

together = Barrier(2)


def replica(rank):
    gpu = Gpu(rank, gib=36)
    for epoch in range(6):
        for _ in range(18):
            train(gpu, 1)
            together.wait()
        if rank == 0:
            compute(1.1)
            print("scored epoch", epoch, flush=True)
        together.wait()


in_processes(partial(replica, 0), partial(replica, 1))

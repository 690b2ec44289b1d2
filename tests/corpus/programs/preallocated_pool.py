"""One process takes most of two boards' memory up front, and trains and validates on both.

Planted: none

#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=1
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from concurrent.futures import ThreadPoolExecutor

from driven_gpu import FP32, MATMUL, Gpu
from kit import compute

gpus = [Gpu(index, gib=68) for index in range(2)]


def step(loaders, seconds, kernel):
    for gpu in gpus:
        gpu.launch(seconds, kernel)
    list(loaders.map(compute, [0.002] * 24))
    for gpu in gpus:
        gpu.wait()


with ThreadPoolExecutor(24) as loaders:
    for epoch in range(5):
        for _ in range(17):
            step(loaders, 0.15, MATMUL)
        for _ in range(4):
            step(loaders, 0.12, FP32)
        print("epoch", epoch, flush=True)

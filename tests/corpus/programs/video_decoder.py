"""A single process decodes the video clips, three times slower than the GPU trains on them.

Planted: data-starved

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import random
from multiprocessing import Process, Queue

from driven_gpu import Gpu
from kit import compute


def decode(batches):
    generator = random.Random(1)
    for _ in range(230):
        compute(generator.uniform(0.04, 0.09))
        batches.put(generator.randbytes(100000))
    batches.put(None)


batches = Queue(4)
decoder = Process(target=decode, args=(batches,))
decoder.start()
gpu = Gpu(gib=41)
while batches.get() is not None:
    gpu.launch(0.021)
    compute(0.003)
    gpu.wait()
decoder.join()

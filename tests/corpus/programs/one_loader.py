"""One loader decodes every batch, and the GPU waits for it.

Planted: data-starved

#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

from multiprocessing import Process, Queue

from driven_gpu import Gpu
from kit import compute


def load(batches):
    for batch in range(140):
        compute(0.1)
        batches.put(batch)
    batches.put(None)


gpu, batches = Gpu(), Queue(2)
Process(target=load, args=[batches]).start()
while batches.get() is not None:
    gpu.run(0.035)

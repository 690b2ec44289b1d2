"""A worker takes a lock twice, and a watchdog ends the job much later.

Planted: hang

#SBATCH --cpus-per-task=2
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import signal
import threading

from kit import compute, in_processes

in_processes(*[lambda: compute(4)] * 2)
signal.alarm(10)
lock = threading.Lock()
with lock, lock:
    pass

"""A solver counts its steps, until one never converges and a watchdog ends it.

Planted: hang

#SBATCH --cpus-per-task=1
#SBATCH --mem=200M
#SBATCH --time=1
python "$PROGRAM"
"""

import signal

from kit import compute

from kempnerpulse import annotate

signal.alarm(15)
for step in range(30):
    compute(0.15)
    annotate(step=step)
while True:
    compute(0.15)

"""What `kpulse stack` runs on each node, as a step of the job.

`python -I -m kempnerpulse.sources.stacks.probe [PY_SPY]` prints a recording of one look. srun mixes
long lines of different nodes, so it comes in short ones: PREFIX, the node, and a piece in base 64.
"""

from __future__ import annotations

import base64
import os
import re
import signal
import sys

from kempnerpulse.core.slurm_env import hostname_in
from kempnerpulse.sources.host.cgroup import JobCgroup
from kempnerpulse.sources.host.kernel_file import number_after

from . import problems
from .encoding import TooLarge, encode
from .look import LOOK_SECONDS, job_pids, take_look
from .model import Look, Outline, StackRecording
from .py_spy import PySpy

PREFIX = "kpulse-stack"
PROBE_SECONDS = int(LOOK_SECONDS) + 15
_NEEDED_BYTES = 32 << 20  # py-spy takes about half of this.


def has_room(cgroup: JobCgroup) -> bool:
    """Whether py-spy fits under the job's memory limit, beside what the kernel cannot reclaim."""
    stat = cgroup.counter("memory.stat")
    if not stat or cgroup.memory_limit_bytes is None:
        return True
    keys = (b"total_rss ", b"total_shmem ") if cgroup.cgroup_version == 1 else (b"anon ", b"shmem ")
    held_bytes = sum(number_after(key, stat) for key in keys)
    return not held_bytes + _NEEDED_BYTES > cgroup.memory_limit_bytes


def _job_directory() -> str | None:
    """The name of the job's cgroup, which need not hold the job's id."""
    with open("/proc/self/cgroup") as file:
        found = re.search(r"([^/\n]+)/step_", file.read())
    return found[1] if found else None


def _encoded(node: str, problem: str | None, *looks: Look) -> bytes:
    outline = Outline(node, len(looks), (problem,) if problem else (), 0.0)
    return encode(StackRecording(outline, looks, {}))


def main() -> None:
    """Print the stacks of the job that this process is a step of."""
    signal.alarm(PROBE_SECONDS)  # Reading /proc can hang.
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # A cgroup that was found signals its changes.
    raw_id, node = os.environ["SLURM_JOB_ID"], hostname_in(os.environ)
    cgroup = JobCgroup(raw_id, node, _job_directory())
    pids = job_pids(cgroup, raw_id)
    data = _encoded(node, problems.NO_MEMORY)
    if has_room(cgroup):
        try:
            data = _encoded(node, None, take_look(pids, PySpy(next(iter(sys.argv[1:]), None))))
        except TooLarge:
            data = _encoded(node, problems.TOO_LARGE)
    for piece in base64.encodebytes(data).decode().split():
        os.write(1, f"{PREFIX} {node} {piece}\n".encode())


if __name__ == "__main__":
    main()

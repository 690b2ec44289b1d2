"""Real Python programs for py-spy to read, and made-up stacks for what comes after it."""

import os
import shutil
import sysconfig
from pathlib import Path

from kempnerpulse.sources.stacks.model import Frame, Process, Thread

from . import unavailable

# Four ranks meet at a barrier, except for rank 2, which takes a lock that it already holds.
DEADLOCK = """\
import os, pathlib, sys, threading, time
rank = int(os.environ["SLURM_PROCID"])
lock = threading.Lock()

def save_checkpoint():
    pathlib.Path(f"{sys.argv[1]}.{rank}").touch(); lock.acquire()

def barrier():
    pathlib.Path(f"{sys.argv[1]}.{rank}").touch(); threading.Event().wait()

def train():
    until = time.monotonic() + float(sys.argv[2])
    while time.monotonic() < until: pass
    with lock:
        if rank == 2:
            save_checkpoint()
        barrier()

train()
"""


def copy_py_spy(directory):
    """Put py-spy where other users can run it, and return its path."""
    if not (program := shutil.which("py-spy", path=sysconfig.get_path("scripts"))):
        unavailable("stacks are read with py-spy")
    os.chmod(directory, 0o755)
    return Path(shutil.copy(program, directory))


def stack_of(*calls):
    """A stack from calls such as "load:12", innermost first. Those of "lib." are a library's."""
    frames = []
    for call in calls:
        function, _, line = call.partition(":")
        file = "/usr/lib/python3.11/lib.py" if function.startswith("lib.") else "/home/ada/train.py"
        frames.append(Frame(function.removeprefix("lib."), file, int(line or 1)))
    return tuple(frames)


def a_process(rank, *calls, role="main", running=False, step="0"):
    thread = Thread("MainThread", running, stack_of(*calls))
    return Process(100 + (rank or 0), step, rank, role, (thread,))

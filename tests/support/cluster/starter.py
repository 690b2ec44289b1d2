"""Holds each job's script back until its sampler has begun, however loaded the machine is.

Otherwise a job of a second or two may end before its first sample.
"""

import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from kempnerpulse.sampler.spool import SpooledRun
from tests.support.spools import journal_times

# What a script runs first. It names its run and node, and whether it has a GPU.
WAIT = (
    "run=$SLURM_JOB_ID.${{SLURM_RESTART_COUNT:-0}}; "
    'ask={directory}/$run@$SLURMD_NODENAME@${{SLURM_JOB_GPUS:+gpus}}; : >"$ask"; '
    'while [ -e "$ask" ]; do sleep 0.05; done; '
)
_PATIENCE_SECONDS = 30


@contextmanager
def starter(root):
    """Serve the jobs of the lab at `root`. It gives the text to put before their scripts."""
    (directory := root / "starts").mkdir()
    directory.chmod(0o777)
    stop = threading.Event()

    def serve():
        while not stop.wait(0.02):
            for ask in directory.iterdir():
                with suppress(FileNotFoundError):
                    if _may_start(root, ask):
                        ask.unlink()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        yield WAIT.format(directory=directory)
    finally:
        stop.set()
        thread.join()


def _may_start(root, ask):
    """True once the run has samples, or if none are to be expected."""
    key, node, has_gpus = ask.name.split("@")
    run = SpooledRun(f"{root}/{node}/kpulse/{key}")
    if time.time() - ask.stat().st_mtime > _PATIENCE_SECONDS:
        return True
    with suppress(FileNotFoundError), open(run.journal, "rb") as journal:
        host_times, gpu_times = journal_times(journal)
        # Without a row of its GPUs after several of the host, it cannot read them.
        if len(gpu_times if has_gpus else host_times) or len(host_times) > 8:
            return True
    return not _has_sampler(key)


def _has_sampler(key):
    """Whether a process is, or is about to become, the run's sampler."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"/kpulse/{key}\0".encode() in path.read_bytes():
                return True
    return False

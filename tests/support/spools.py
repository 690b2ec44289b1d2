"""Spools as the hooks and a sampler leave them, and what their journals hold."""

import os
import struct
import time
from pathlib import Path

from kempnerpulse import open_job
from kempnerpulse.core.job import job_from_environment
from kempnerpulse.sampler.journal import GPU, HOST, Journal, JournalReader
from kempnerpulse.sampler.spool import SpooledRun

from .runs import steady_gpu, steady_host, write_journal

CLOCK = "record_timestamp_monotonic_seconds"
BOOT = Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def spool_run(spool, job_id="1", node="n1", nodes="n1", epilog=True, boot=BOOT, start=None):
    """A minute of samples, which ended just now."""
    spool.mkdir(exist_ok=True)
    run, start = SpooledRun(f"{spool}/{job_id}.0"), start or int(time.time()) - 70
    env = {"SLURM_JOB_ID": job_id, "SLURM_NODELIST": nodes, "SLURMD_NODENAME": node}
    env |= {"SLURM_JOB_UID": "5001", "SLURM_JOB_CPUS_PER_NODE": "4(x2)"}
    job = job_from_environment(env, start, start + 60)
    head = Journal(run.journal, print)
    head.declare(
        {
            "kind": "run",
            "job": job | {"end_unix_seconds": start},
            "node": node,
            "cpus": 4,
            "gpus": 1,
        }
    )
    head.close()
    write_journal(rest := spool / "rest", job, host=steady_host(), gpus=[steady_gpu()])
    with open(run.journal, "ab") as journal:
        journal.write(rest.read_bytes())
    rest.unlink()
    Path(run.start).write_text(f"{boot} 100.0\n")
    os.utime(run.start, (start, start))
    os.utime(run.journal, (start + 60,) * 2)
    if epilog:
        Path(run.end).write_text("".join(f"{name}={value}\0" for name, value in env.items()))
        os.utime(run.end, (start + 60,) * 2)
    return run


def spooled(spool):
    return sorted(path.name for path in spool.glob("[0-9]*"))


def journal_times(file):
    """Of the host's rows, and of the GPUs'."""
    rows = [(s, struct.unpack_from("<d", row)[0]) for s, row in JournalReader(file) if s]
    return [[at for stream, at in rows if stream == wanted] for wanted in (HOST, GPU)]


def stored_times(path, node="n1"):
    with open_job(path) as file:
        return [list(a.get(CLOCK, ())) for a in (file.host_arrays(node), file.gpu_arrays(node))]

"""A simulated site with large figures and hostile names, and `kpulse serve` over it."""

import subprocess
import time
from contextlib import contextmanager

from kempnerpulse.core.caller import user_name

from . import KPULSE
from .browser import HOSTILE
from .runs import a_job, a_run, load, steady_gpu, steady_host, store_run

DAY = 86400
RATES = '[cost]\ncurrency = "EUR"\nper_core_hour = 0.5\nper_gpu_hour = 2\n'


def fill(store, config):
    """Seventy days of the caller's and bob's jobs. Job 900 has samples, and 77 is an array."""
    config.write_text(RATES)
    now, me = int(time.time()), user_name()
    runs = []
    for day in range(1, 71):
        is_gpu = day % 2
        facts = {
            "user": me if day % 3 else "bob",
            "account": "physics" if day % 4 else "computational_structural_biology_core",
            "name": HOSTILE if day == 2 else f"nf-NFCORE_RNASEQ_ALIGN_STAR_(sample_{day})",
            "partition": "gpu" if is_gpu else "cpu",
            "cpus": 40_000 if day <= 30 else 20_000,
            "gpus": 2048 * is_gpu,
            "gpu_model": ("h100", "a100")[day % 4 == 1] if is_gpu else None,
            "cpu_seconds": 9e8,
            "memory_peak_bytes": 2**32,
            "time_limit_seconds": DAY,
        }
        runs.append(a_run(str(1000 + day), now - day * DAY + 600, 20 * 3600, **facts))
    states = ["CANCELLED"] * 20 + ["FAILED"] + ["COMPLETED"] * 9
    for task, state in enumerate(states):
        facts = {"raw_id": str(100 + task), "user": me, "state": state, "cpu_seconds": 14000}
        runs.append(a_run(f"77_{task}", now - 3 * DAY, name="sweep", **facts))
    load(store, *runs)
    job = a_job("900", now - DAY - 3600, DAY, user=me, name=HOSTILE, gpus=1, partition="gpu")
    store_run(store, job, host=steady_host(), gpus=[steady_gpu()], step=20)


@contextmanager
def served():
    """Run `kpulse serve`, and yield the address that it prints."""
    with subprocess.Popen([*KPULSE, "serve"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()

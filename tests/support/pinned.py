"""A small site whose output is pinned, so that a change to the code cannot alter it unnoticed.

`python -m tests.support.pinned` writes tests/data/pinned again. Do that only for a change that
is meant to alter what users see, and read the difference.
"""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

from click.testing import CliRunner

from kempnerpulse.cli import main

from . import DATA
from .runs import DUMP, GIB, MARCH, said, store_run
from .scenarios import HOUR, SCENARIOS, TWO, between, cpu_job, gpu, gpu_job, host, process

DIRECTORY = DATA / "pinned"
CONFIG = """\
[energy]
pue = 1.2
node_base_watts = 100
cores_per_node = 16
[carbon]
grams_per_kwh = 400
embodied_kg_per_gpu = 150
[cost]
currency = "EUR"
per_core_hour = 0.02
per_gpu_hour = 2
per_kwh = 0.3
"""
# A fixed list, so that a new finding does not change the site.
_FINDINGS = """
idle-gpu unused-node mostly-idle-gpu idle-start idle-tail hang low-sm-activity data-starved
no-tensor-cores gpu-imbalance node-imbalance fits-mig serial-code low-cpu excess-memory
near-memory-limit memory-leak out-of-memory excess-time timeout gpu-throttled gpu-errors
"""
FINDING_JOBS = {str(100 + at): name for at, name in enumerate(_FINDINGS.split())}
_DAY = "--since 2026-03-01 --until 2026-03-02"
_IN_TEXT_AND_JSON = {
    "training": "report 1",
    "metered": "report 2",
    "cut-short": "report 3",
    "array": "report 20",
    "accounted": "report 7 8",
    "compare": "compare 1 3",
    "accounts": "accounts --by account,user",
    "jobs": "jobs --all --sort gpu-hours --limit 8",
    "kpi": f"analyze kpi {_DAY}",
    "gpu-use": f"analyze gpu-use --by account {_DAY}",
    "run-time": f"analyze run-time {_DAY}",
}
# By the name of the file that holds its output.
COMMANDS = {
    **{f"{name}.txt": command for name, command in _IN_TEXT_AND_JSON.items()},
    **{f"{name}.json": f"{command} --format json" for name, command in _IN_TEXT_AND_JSON.items()},
    "findings.txt": f"report {' '.join(FINDING_JOBS)}",
    "accounts.csv": "accounts --format csv",
    "jobs.csv": "jobs --all --sort gpu-hours --limit 8 --format csv",
}


def build_site(store, config):
    config.write_text(CONFIG)
    steps = [
        {"kind": "steps", "at": 1000, "started": ["batch", "0"], "ended": []},
        {"kind": "steps", "at": 1000 + HOUR, "started": ["1"], "ended": ["0"]},
    ]
    phases = [said(0, "load"), said(600, "train", 4096, 8), said(7000, "eval", 8192, 900)]
    busy = between(600, 7000, 0.9)
    runs = [
        gpu_job(gpu(busy), gpu(0), facts=TWO, events=[*steps, process("python3"), *phases]),
        _metered_job(),
        _job_cut_short(),
        *(
            cpu_job(
                {"job_id": str(21 + task), "id": f"20_{task}", "name": "sweep", "account": "law"}
                | {"array_job_id": "20", "array_task_id": str(task), "seconds": 900 + 300 * task},
                cores=1 + task,
                gib=2 + task,
            )
            for task in range(3)
        ),
    ]
    for job, samples in runs:
        store_run(store, job, **samples)
    for job_id, name in FINDING_JOBS.items():
        raising, _ = SCENARIOS[name]
        job, samples = raising[0]
        store_run(store, job | {"id": job_id, "raw_id": job_id, "name": name}, **samples)
    (dump := config.with_name("dump.txt")).write_text(DUMP)
    output(f"import sacct {dump}", store)


def _metered_job():
    """Half of a node with RAPL, over the turn of an hour."""
    job, samples = cpu_job({"job_id": "2", "name": "solver", "start": MARCH + 1800})
    own = samples["host"]

    def read(t):
        meters = {"node_package_joules": 180 * t, "node_dram_joules": 20 * t}
        return own(t) | meters | {"node_cpu_seconds": 10 * t, "cache_bytes": GIB}

    return job, samples | {"host": read, "idle_cpu_watts": 60}


def _job_cut_short():
    """Its sampler stopped half-way, after a gap."""
    gap = {"kind": "gap", "source": "nvml", "cause": "no answer", "start": 1100, "end": 1400}
    job, samples = gpu_job(gpu(), facts={"job_id": "3", "name": "cut", "state": "FAILED"})
    cut = {"host": host(3), "times": range(0, HOUR, 10), "complete": False, "events": [gap]}
    return job, samples | cut


def output(command, store):
    """What a command prints, with the store's path taken out."""
    done = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done.stdout.replace(str(store), "STORE")


def _write_all(scratch):
    store, config = scratch / "store", scratch / "config.toml"
    os.environ |= {"KPULSE_STORE": str(store), "KPULSE_CONFIG": str(config), "TZ": "UTC"}
    os.environ |= {"SLURM_CONF": "/nonexistent", "XDG_DATA_HOME": str(scratch / "personal")}
    os.environ.pop("COLUMNS", None)
    time.tzset()
    build_site(store, config)
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    DIRECTORY.mkdir()
    for name, command in COMMANDS.items():
        text = output(command, store)
        if name.endswith(".json"):
            text = json.dumps(json.loads(text), separators=(",", ":")) + "\n"
        (DIRECTORY / name).write_text(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        _write_all(Path(directory))

"""Simulated runs of any length, through the real journal, seal, merge and ledger."""

import math
import tempfile
from pathlib import Path

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.jobfile.write import seal
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.job import job_from_environment
from kempnerpulse.core.metrics.gpu import COLUMNS, FRESHNESS, SHARE, WINDOW
from kempnerpulse.core.metrics.host import BUILT_IN_METRICS
from kempnerpulse.ledger.database import Ledger, stage
from kempnerpulse.ledger.sync import import_runs
from kempnerpulse.reports.build import build_report
from kempnerpulse.sampler.gpu.writer import declare_gpus
from kempnerpulse.sampler.journal import GPU, HOST, Journal
from kempnerpulse.sources.gpu.device import Device
from kempnerpulse.sources.sacct.model import FROM_SLURM, AccountedRun
from kempnerpulse.summary.node import NodeFacts

GIB = 2**30
HOST_COLUMNS = [metric.name for metric in BUILT_IN_METRICS]
MARCH = 1772323200  # 2026-03-01T00:00Z
DUMP = """\
JobID|User|Account|State|Start|Elapsed|Timelimit|AllocTRES|TotalCPU|MaxRSS|NTasks
7|ada|physics|COMPLETED|2026-03-01T00:00:00|01:00:00|02:00:00|cpu=8,mem=16G,gres/gpu:a100=2|04:00:00||
7.0|||COMPLETED|2026-03-01T00:00:00|01:00:00||cpu=8,mem=16G|04:00:00|1G|8
8|bob|=x/../y|CANCELLED by 1001|None|00:00:00|Partition_Limit||00:00:00||
9|bob|biology|FAILED|2026-03-01T00:00:00|what|01:00:00|cpu=1|||
"""


def a_job(job_id="1", start=MARCH, seconds=60, **facts):
    job = job_from_environment(
        {"SLURM_JOB_ID": job_id, "SLURMD_NODENAME": "n1"}, start, start + seconds
    )
    known = {"cluster": "lab", "user": "ada", "account": "physics", "state": "COMPLETED"}
    return job | known | {"name": "sim", "cpus": 4, "memory_bytes": 8 * GIB} | facts


def write_journal(
    path,
    job,
    host=None,
    gpus=(),
    step=10,
    times=None,
    complete=True,
    events=(),
    metrics=(),
    **declared,
):
    """`host` and each of `gpus` map seconds since the start to a dict of columns.

    `metrics` are the host's columns beyond the built-in ones.
    """
    journal = Journal(str(path), print)
    host_columns = HOST_COLUMNS + [metric.name for metric in metrics]
    described = {"columns": host_columns, "metrics": [metric._asdict() for metric in metrics]}
    journal.declare(
        {"kind": "host", "node_cpus": 16, "longest_gap_seconds": 30} | described | declared
    )
    if gpus:
        devices = [
            Device(i, f"GPU-{i}", "Simulated H100", simulated=True) for i in range(len(gpus))
        ]
        declare_gpus(journal, devices, "simulated", "replay")
    seconds = job["end_unix_seconds"] - job["start_unix_seconds"]
    for t in times or [*range(0, math.ceil(seconds), step), seconds]:
        clocks = [1000 + t, job["start_unix_seconds"] + t]
        if host:
            journal.row(HOST, clocks + _cells(host_columns, host(t)))
        if gpus:
            held = {WINDOW: 0, FRESHNESS: 0, SHARE: 1}
            journal.row(GPU, clocks + [c for gpu in gpus for c in _cells(COLUMNS, held | gpu(t))])
    for event in events:
        journal.event(event)
    journal.event({"kind": "end", "complete": complete})
    journal.close()


def _cells(columns, values):
    assert values.keys() <= set(columns)
    return [math.nan if values.get(name) is None else values[name] for name in columns]


def write_part(part, job, node="n1", **samples):
    with tempfile.TemporaryDirectory() as scratch:
        write_journal(Path(scratch, "journal"), job, **samples)
        cpus = job["cpus"] // len(job["nodes"])
        facts = NodeFacts(node, job["start_unix_seconds"], job["end_unix_seconds"], cpus)
        with open(Path(scratch, "journal"), "rb") as journal:
            seal(journal, job, facts, part)
    return part


def store_run(store, job, on=None, **samples):
    """`on` holds, by node, the samples that differ there."""
    on = on or {}
    with tempfile.TemporaryDirectory() as scratch:
        parts = [
            write_part(Path(scratch, node), job, node, **samples | on.get(node, {}))
            for node in job["nodes"]
        ]
        return Parts(parts).publish(job, Store(store), private=False)


def report_of(path, settings=None):
    return build_report(read_summary(path), settings or Settings())


def steady_host(cores=2, memory=2 * GIB):
    return lambda t: {"cpu_seconds": cores * t, "memory_bytes": memory}


def steady_gpu(watts=300, busy=0.5):
    return lambda t: {
        "gpu_board_total_energy_joules": 1e9 + watts * t,
        "gpu_board_power_draw_watts": watts,
        "gpu_nvml_busy_time_fraction": busy,
    }


def a_run(job_id="1", start=MARCH, seconds=3600, **facts):
    known = {"raw_id": job_id, "cluster": "lab", "user": "ada", "account": "physics", "cpus": 4}
    known |= {"state": "COMPLETED", "gpus": 0, "memory_bytes": 8 * GIB, "elapsed_seconds": seconds}
    if start is not None:
        known |= {"submit_unix_seconds": start - 60, "start_unix_seconds": start}
        known |= {"end_unix_seconds": start + seconds}
    return AccountedRun(job_id, **known | facts)


def load(store, *runs):
    return import_runs(runs, Store(store), Settings())


def from_slurm(run, at, by_id=False):
    """A record as a sync reads it at this Unix time."""
    asked = at if by_id else None
    return run._replace(read_from=FROM_SLURM, read_unix_seconds=at, all_runs_unix_seconds=asked)


def add_records(store, *runs):
    """Add records with the origins that they have, and compact."""
    with Ledger(Store(store)) as ledger, tempfile.NamedTemporaryFile("w") as file:
        stage(runs, file)
        ledger.add_accounting(file.name)
        ledger.save()
        ledger.compact(force=True)


def ledger_rows(store, columns="*", where="true"):
    """Columns of the ledger's runs, in a fixed order."""
    with Ledger(Store(store)) as ledger:
        ledger.load()
        return sorted(
            ledger.db.sql(f"SELECT {columns} FROM runs WHERE {where}").fetchall(), key=str
        )


def said(at, phase, tokens=None, steps=None):
    state = {"phase": phase, "tokens": tokens, "steps": steps, "step": steps}
    return {"kind": "annotation", "at": 1000 + at, "iteration": None, "request_id": None} | state

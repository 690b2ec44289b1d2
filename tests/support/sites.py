"""A small site with prices, profiled jobs and snapshots of its nodes, for analytics."""

import pytest

from kempnerpulse import analytics as an
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.core.metrics.model import Metric
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.new_job_files import NewJobFiles
from kempnerpulse.ledger.sync import _save_snapshot
from kempnerpulse.sources.slurm.node_state import NodeState

from .runs import MARCH, a_job, a_run, load, steady_gpu, steady_host, store_run
from .scenarios import HOUR

READ_BYTES = Metric("read_bytes", "bytes", "counter", "Read")
PRICES = """
[energy]
pue = 1.2
node_base_watts = 100
cores_per_node = 16
[cost]
currency = "EUR"
per_core_hour = 0.02
per_kwh = 0.3
[partition.gpu]
pue = 1.5
[gpu_model.h100]
per_gpu_hour = 2
"""


def working(busy, sm, celsius=50):
    """A GPU that is idle for `sm` = 0, and else at tensor work."""
    active = {f.name: sm for f in (fields.SM, fields.TENSOR, fields.ENGINE, fields.DRAM)}
    return lambda t: (
        steady_gpu(100 + 400 * busy, busy)(t) | active | {fields.TEMPERATURE.name: celsius}
    )


def profiled_jobs(store, *others):
    """Synced, or every query would begin by joining them to the ledger."""
    host = {"host": steady_host(), "step": 20}
    store_run(
        store, a_job("901", MARCH, 2 * HOUR), gpus=[working(1, 0.9, 99), working(0, 0)], **host
    )
    law = a_job("902", MARCH + 1.5 * HOUR, HOUR, account="law", user="bob", name="sweep")
    reading_job(store, law, gpus=[working(0.25, 0.9, 99)], step=20)
    with Ledger(Store(store)) as ledger:
        ledger.add_profiles(new := NewJobFiles(ledger.store, ledger.files, pytest.fail))
        ledger.save()
        new.remember()
    unprofiled = a_run("903", MARCH + 3 * HOUR, HOUR, gpus=4, gpu_model="a100", cpu_seconds=60)
    load(store, unprofiled, *others)


def snapshot(store, at, *nodes, cluster="lab"):
    """Each node, of 10 cores and 2 GPUs, as its state, partitions and allocated cores."""
    states = [
        NodeState(f"n{n}", state, p, 10, used, 0, 0, 2, 0, "a100")
        for n, (state, p, used) in enumerate(nodes)
    ]
    with Ledger(Store(store)) as ledger:
        _save_snapshot(ledger, cluster, states, at)


def ok(answer):
    result, status = answer
    assert status is an.ResultStatus.OK
    return result


def reading_job(store, job, bytes_per_second=1000, **samples):
    """Store a simulated run that has one declared metric, READ_BYTES."""

    def host(t):
        return steady_host()(t) | {READ_BYTES.name: bytes_per_second * t}

    return store_run(store, job, host=host, metrics=[READ_BYTES], **samples)

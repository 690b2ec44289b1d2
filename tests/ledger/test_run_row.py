"""The billing rules in Python (`run_row_of`) and in SQL (resolve.sql) give the same row."""

import random

import pytest

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.merge import Parts
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.metrics.gpu import SHARE
from kempnerpulse.core.metrics.node_meter import METRICS
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.node_gpus import NodeGpus, Span
from kempnerpulse.ledger.profile import profile_of
from kempnerpulse.ledger.queries import run_rows
from kempnerpulse.ledger.run_row import FAILED_STATES, RunRow, job_number, run_row_of
from kempnerpulse.ledger.schema import sql_types
from tests.support.runs import GIB, MARCH, a_job, steady_gpu, write_part

PROFILES = 100
GPUS = {
    "metered": steady_gpu(),
    "unmetered": lambda t: {"gpu_nvml_busy_time_fraction": 0.25},
    "shared": lambda t: steady_gpu()(t) | {SHARE: 0.5},
}
# What the simulated profiles must include, so that a change to their odds cannot lose a case.
CASES = {
    "complete": lambda row, s: row["complete"],
    "a missing node": lambda row, s: len(s["nodes"]) < row["node_count"],
    "an incomplete node": lambda row, s: not row["complete"] and row["cpu_seconds"],
    "no CPU reading": lambda row, s: row["cpu_seconds"] is None,
    "no memory reading": lambda row, s: row["memory_peak_bytes"] is None,
    "RAPL on some nodes": lambda row, s: row["cpu_joules"] and row["unmetered_cpu_seconds"],
    "a memory meter on some": lambda row, s: row["memory_joules"] and row["unmetered_gib_seconds"],
    "a node meter on some": lambda row, s: row["base_joules"] and row["unmetered_node_seconds"],
    "a node meter that stopped": lambda row, s: row["unsampled_base_joules"],
    "no RAPL": lambda row, s: row["cpu_joules"] is None,
    "an unmetered GPU": lambda row, s: row["unmetered_gpu_seconds"],
    "a shared GPU": lambda row, s: any(g["shared"] for node in s["nodes"] for g in node["gpus"]),
    "no length or size": lambda row, s: row["elapsed_seconds"] == 0 and row["cpus"] is None,
    "unknown CPUs": lambda row, s: row["complete"] and row["core_seconds"] is None,
    "unknown memory": lambda row, s: row["memory_bytes"] is None,
    "an unknown node size": lambda row, s: row["unsized_core_seconds"],
    "more CPUs than its nodes saw": lambda row, s: (
        row["complete"] and (row["cpus"] or 0) > sum(node["cpus"] for node in s["nodes"])
    ),
    "a GPU's meter that stopped": lambda row, s: row["unsampled_gpu_joules"],
    "RAPL that stopped": lambda row, s: row["unsampled_memory_joules"],
    "suspended, and sampled in part": lambda row, s: (
        row["suspended_seconds"] and row["sampled_gpu_seconds"] and not row["complete"]
    ),
    "suspended GPUs": lambda row, s: row["suspension_factor"] > 1 and row["gpu_efficiency"],
    "a log that lacks power": lambda row, s: row["unmodelled_gpu_seconds"],
    "CPUs left out in part": lambda row, s: 0 < row["cpu_left_out_fraction"] < 1,
    "memory left out": lambda row, s: row["memory_left_out"],
    "the type of its nodes": lambda row, s: row["gpu_model"] == "gpu80" and row["gpu_product"],
    "a command": lambda row, s: s["job"]["source"] == "run",
    "an import with GPUs that it lacks": lambda row, s: (
        s["job"]["source"] == "import" and row["gpus"] > sum(len(n["gpus"]) for n in s["nodes"])
    ),
}


def node_samples(chance, seconds):
    """The arguments of `write_part` for a simulated node, which may lack any reading."""
    rates = {}
    if chance.random() < 0.85:
        rates["cpu_seconds"] = chance.uniform(0, 4)
    if chance.random() < 0.5:
        rates |= {"node_package_joules": 180, "node_cpu_seconds": 10}
        if chance.random() < 0.6:
            rates["node_dram_joules"] = 20
    levels = {"memory_bytes": chance.randrange(GIB)} if chance.random() < 0.8 else {}
    if chance.random() < 0.4:
        outer = chance.choice(["node_meter_watts", "node_meter_watts", "node_modules_watts"])
        levels |= {outer: 1500, "node_gpu_watts": 900}
    complete = chance.random() < 0.8
    sampled_seconds = seconds if complete else seconds / 2
    return {
        "host": lambda t: levels | {name: rate * t for name, rate in rates.items()},
        "gpus": chance.choices(list(GPUS.values()), k=chance.choice([0, 0, 1, 2])),
        "times": [0, sampled_seconds / 2, sampled_seconds] if seconds else [0],
        "complete": complete,
        "node_cpus": chance.choice([4, 16, None]),
        "longest_gap_seconds": 7200,
        "metrics": METRICS,
    }


def a_summary(chance, number, directory):
    """The summary of a simulated run, through the real seal and merge."""
    nodes = ["n1", "n2"][: chance.choice([1, 2])]
    seconds = chance.choice([0, 45.5, 45.5, 600, 5000])
    start = MARCH + chance.choice([-0.25, 0, 1800, 40 * 86400])
    job = a_job(str(number), start, seconds, nodes=nodes, cpus=4 * len(nodes))
    reported = nodes if chance.random() < 0.7 else nodes[:1]
    parts = [
        write_part(directory / f"{number}-{node}", job, node, **node_samples(chance, seconds))
        for node in reported
    ]
    job |= {
        "id": chance.choice([str(number), f"{1000 + number}_3", f"mine-{number}"]),
        "source": chance.choice(["hooks", "hooks", "run", "import"]),
        "state": chance.choice([None, "COMPLETED", "CANCELLED", *FAILED_STATES]),
        "submit_unix_seconds": chance.choice([None, start - 86400]),
        "elapsed_seconds": seconds * chance.choice([1, 1, 0.75]),  # Less if it was suspended.
        "cpus": chance.choice([job["cpus"], job["cpus"], 2 * job["cpus"], None]),
        "gpus": chance.choice([None, None, 0, 3]),
        "gpu_model": chance.choice([None, "a100", "A100"]),
        "memory_bytes": chance.choice([8 * GIB, 8 * GIB, 0, None]),
    }
    return read_summary(Parts(parts).publish(job, Store(directory), private=False))


def test_python_and_sql_give_the_same_row_for_a_profile_alone(store, tmp_path):
    chance = random.Random(1)
    summaries = {f"lab/{n}.h5": a_summary(chance, n, tmp_path) for n in range(1, PROFILES + 1)}
    node_gpus = NodeGpus()
    node_gpus.add_span("lab", "n1", Span("a100+h100_80gb", MARCH - 86400, MARCH + 600))
    node_gpus.add_span("lab", "n1", Span("gpu80", MARCH + 86400, MARCH + 2 * 86400))
    node_gpus.add_span("lab", "n2", Span("gpu80", MARCH + 10 * 86400, MARCH + 11 * 86400))
    node_gpus.products["gpu80"] = ["simulated h100"]
    node_gpus.write(Store(store).node_gpus)
    with Ledger(Store(store)) as ledger:
        ledger.add_profiles(profile_of(file, summary) for file, summary in summaries.items())
        ledger.load()
        from_sql = {row["file"]: row for row in run_rows(ledger, "", {})}

    assert from_sql.keys() == summaries.keys()
    for file, summary in summaries.items():
        assert run_row_of(summary, file, ledger.node_gpus) == from_sql[file]
    for case, holds in CASES.items():
        assert any(holds(from_sql[file], summary) for file, summary in summaries.items()), case


def test_a_run_row_has_exactly_the_columns_and_types_of_the_sql(store):
    declared = ", ".join(f'"{name}" {kind}' for name, kind in sql_types(RunRow).items())
    with Ledger(Store(store)) as ledger:
        ledger.load()
        assert list(run_rows(ledger, "", {})) == []
        found = {name: str(kind) for name, kind, *_ in ledger.db.description}
        ledger.db.execute(f"CREATE TABLE declared ({declared}); FROM declared")
        assert found == {name: str(kind) for name, kind, *_ in ledger.db.description}


@pytest.mark.parametrize("job_id", ["7", "007", "12_3", "12+1", "run-5", "٣", "9" * 18, "9" * 19])
def test_python_and_sql_find_the_same_number_in_an_id(store, job_id):
    with Ledger(Store(store)) as ledger:
        ((number,),) = ledger.db.execute("SELECT job_number(?)", [job_id]).fetchall()
    assert job_number(job_id) == number

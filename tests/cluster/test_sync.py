"""`kpulse sync` against a real slurmdbd."""

import re
from collections import Counter

import duckdb
import pytest
from pytest import approx

from kempnerpulse.core.slurm_syntax import count_gpus, parse_tres
from tests.support import eventually


def state(lab, job):
    return lab.sh(f"sacct -nPX -j {job} -o State").partition("\n")[0].partition(" ")[0]


def sacct_rows(lab):
    columns = "Account,State,ElapsedRaw,AllocCPUS,AllocTRES,JobID,Submit,Start"
    ids = ",".join(map(str, range(1, 1000)))  # By id, since a held job is in no span of time.
    forms = "SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT=%s"  # Whole lists of tasks, and Unix times.
    rows = lab.sh(f"{forms} sacct -anPXD -j {ids} -o {columns}")
    return [line.split("|") for line in rows.splitlines()]


def tasks_in(job_id):
    """Tasks that never started can share one row, such as 7_[2-30%1]."""
    ranges = re.findall(r"[\[,](\d+)(?:-(\d+))?(?::(\d+))?", job_id)
    return sum(len(range(int(a), int(b or a) + 1, int(step or 1))) for a, b, step in ranges) or 1


def test_the_ledger_equals_sacct_to_the_second(lab):
    squares = ",".join(str(n * n) for n in range(3, 31))
    waiting = lab.submit("true", f"--array=1-4,{squares} --hold")
    eventually(lambda: "[" in lab.sh(f"sacct -nPX -j {waiting} -o JobID"))
    lab.sh(f"scancel {waiting}")
    # Its next run never starts, and may be submitted in the second in which this one did.
    at_once = lab.submit("scontrol requeuehold $SLURM_JOB_ID; sleep 60", "--begin=now+2")
    eventually(lambda: "REQUEUED" in lab.sh(f"sacct -nPXD -j {at_once} -o State"))
    next_week = lab.submit("true", "--begin=now+7days")
    eventually(lambda: state(lab, next_week) == "PENDING")
    eventually(lambda: not lab.sh(f"squeue -h -t R,CG -j {at_once}"))
    lab.sh(f"scancel {at_once} {next_week}")
    (lab.work / "het2.sh").write_text("#!/bin/sh\nsleep 2\n")
    again = lab.submit(
        '[ -n "$SLURM_RESTART_COUNT" ] || { touch again; sleep 60; }; sleep 1', "--gres=gpu:1"
    )
    eventually((lab.work / "again").exists)
    lab.submit("sleep 1", "--array=1-3 --gres=gpu:2", "bob")
    lab.sh("sbatch -w n1 : -w n2 --gres=gpu:1 het2.sh", "bob")
    held, queued = lab.submit("true", "--hold"), lab.submit("true", "--exclusive -N2")
    eventually(lambda: (state(lab, again), state(lab, queued)) == ("RUNNING", "PENDING"))
    lab.sh("kpulse sync")
    assert lab.json(f"report {again}")[0]["job"]["state"] == "RUNNING"
    lab.sh(f"scancel {held} {queued}; scontrol requeue {again}")
    lab.settle()

    with lab.without_hooks():
        unprofiled = lab.submit("sleep 2", "--gres=gpu:3")
        lab.settle()
    # Records reach the database a few seconds late.
    eventually(lambda: state(lab, unprofiled) == "COMPLETED")
    eventually(lambda: not {row[1] for row in sacct_rows(lab)} & {"RUNNING", "PENDING"})
    lab.sh("kpulse sync & kpulse sync; wait $!")

    expected = Counter()
    for account, _, elapsed, cpus, tres, job_id, submit, start in sacct_rows(lab):
        # After a job shrinks, its new record is submitted at that time but has the job's start.
        at_earlier_size = max(0, int(submit) - int(start)) if int(elapsed) else 0
        seconds = int(elapsed) - at_earlier_size
        expected[account, "runs"] += tasks_in(job_id)
        expected[account, "core_hours"] += seconds * int(cpus) / 3600
        expected[account, "gpu_hours"] += seconds * (count_gpus(parse_tres(tres)) or 0) / 3600
    listed = Counter(row[5] for row in sacct_rows(lab) if "[" not in row[5])
    ours = Counter(row["id"] for row in lab.json("jobs --all --limit 0"))
    assert {job: ours[job] for job in listed} == listed
    rows = {row["account"]: row for row in lab.json("accounts")}
    assert {(account, key): rows[account][key] for account, key in expected} == approx(
        dict(expected), rel=1e-9
    )
    runs = lab.json(f"report {again} {unprofiled} {held} {queued}")
    assert [(r["job"]["state"], r["profiled"]) for r in runs] == [
        ("REQUEUED", True),
        ("COMPLETED", True),
        ("COMPLETED", False),
        ("CANCELLED", False),
        ("CANCELLED", False),
    ]
    tree = {row["account"]: row for row in lab.json("accounts --tree")}
    assert tree["science"]["core_hours"] == approx(sum(row["core_hours"] for row in rows.values()))


def test_a_controller_or_database_that_is_down_changes_nothing(lab):
    lab.sh("kpulse sync")
    before = {path: path.read_bytes() for path in lab.store.glob("ledger/**/*.*")}
    lab.submit("true")
    lab.settle()
    for setting in ("SlurmctldPort=9", "AccountingStoragePort=9"):
        (conf := lab.work / "down.conf").write_text(
            f"{(lab.root / 'etc/slurm.conf').read_text()}\nMessageTimeout=1\n{setting}\n"
        )
        done = lab.run(f"SLURM_CONF={conf} kpulse sync")
        assert (done.returncode, "The ledger is as it was" in done.stderr) == (1, True), done.stderr
    assert {path: path.read_bytes() for path in lab.store.glob("ledger/**/*.*")} == before


@pytest.mark.slow
def test_a_rebuild_as_a_job_array_equals_a_local_one(lab):
    lab.submit("sleep 1", "--gres=gpu:1")
    lab.settle()
    lab.sh(
        "printf 'JobID|Account|NCPUS|Elapsed\\n900001|old|2|01:00:00\\n' | kpulse import sacct -"
    )
    lab.sh("kpulse sync")
    snapshots = (
        f"SELECT name, cpus, gpus FROM '{lab.store}/ledger/v1/nodes/*/*.parquet' ORDER BY ALL"
    )
    before = duckdb.sql(snapshots).fetchall()
    assert set(before) == {("n1", 2, 4), ("n2", 2, 4)}

    accounts = "accounts --account physics,biology,old"
    lab.sh("kpulse sync --rebuild")
    local, manifests = lab.json(accounts), set(lab.store.glob("ledger/v1/manifests/*"))
    final = lab.sh("kpulse sync --rebuild --slurm 3").split()[-1].rstrip(".")
    lab.settle()
    assert lab.report(final)["job"]["state"] == "COMPLETED"
    assert set(lab.store.glob("ledger/v1/manifests/*")) > manifests
    assert lab.json(accounts) == [approx(row) for row in local]
    assert ("old", 2) in [(row["account"], row["core_hours"]) for row in local]
    assert duckdb.sql(snapshots).fetchall() == before

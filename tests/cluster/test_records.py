"""The ledger against `sacct -j`, for jobs that are long, corrected, runaway or shrunk.

Such jobs are made in seconds by changing rows of slurmdbd's database. Each test has its own store.
"""

import json

import pytest
from pytest import approx

from kempnerpulse.sources.sacct.cells import cpu_time
from tests.support import eventually
from tests.support.cluster.database import sql
from tests.support.cluster.jobs import python
from tests.support.release import released_source

HOUR = 3600
BIG_STEP = "srun " + python("import time\nwhile time.process_time() < 0.5: pass")


def sacct(lab, job, columns):
    """The cells of each of a job's records. They are listed with steps, for their CPU time."""
    rows = (
        line.split("|") for line in lab.sh(f"sacct -nPD -j {job} -o JobID,{columns}").splitlines()
    )
    return [cells for job_id, *cells in rows if job_id == job]


def is_recorded(lab, job):
    """True once the controller has told the database of a running job's start."""
    records = sacct(lab, job, "State,Eligible")
    return any(state == "RUNNING" and eligible[0].isdigit() for state, eligible in records)


def ended(lab, *jobs):
    lab.settle()
    for job in jobs:
        eventually(lambda job=job: sacct(lab, job, "State")[-1:] == [["COMPLETED"]])


@pytest.fixture
def kpulse(lab, request):
    """Call with a command's arguments to run it on a new store. It returns the output."""
    store = lab.work / request.node.name
    lab.sh(f"mkdir {store}", "kpulse")

    def run(arguments, program="kpulse"):
        return lab.sh(f"{program} {arguments} --store {store}")

    return run


def runs_of(kpulse, job):
    return json.loads(kpulse(f"report {job} --format json"))


def test_long_moved_and_runaway_jobs_end_as_slurm_has_them(lab, kpulse):
    with lab.without_hooks():
        wait = "until [ -e recorded ]; do sleep 0.2; done"
        jobs = [lab.submit(script) for script in (f"{BIG_STEP}; {wait}", wait, wait)]
        # A start that reached the database only after the changes below would add another row.
        for job in jobs:
            eventually(lambda job=job: is_recorded(lab, job))
        (lab.work / "recorded").touch()
        ended(lab, *jobs)
    long, moved, runaway = jobs
    earlier = """time_submit = time_submit - {0}, time_eligible = time_submit,
        time_start = time_start - {0}"""
    steps = f"job_db_inx = (SELECT job_db_inx FROM lab_job_table WHERE id_job = {long})"
    sql(
        lab,
        f"""
        UPDATE lab_job_table SET {earlier.format(5 * HOUR)} WHERE id_job = {long};
        UPDATE lab_step_table SET time_start = time_start - {5 * HOUR} WHERE {steps};
        UPDATE lab_step_table SET time_end = time_end - {5 * HOUR} WHERE {steps} AND id_step = 0;
        UPDATE lab_job_table SET {earlier.format(240 * HOUR)}, time_end = 0, state = 1
            WHERE id_job = {runaway}""",
    )

    def agrees_on_cpu_time():
        ((total,),) = sacct(lab, long, "TotalCPU")
        (report,) = runs_of(kpulse, long)
        assert cpu_time(total) > 0.5
        return report["cpu"]["seconds"] == approx(cpu_time(total))

    # The first release leaves out the big step, and the first sync after the upgrade mends that.
    source = released_source(lab.work / "release-of-records")
    kpulse("sync --since 2h", f"cd {source}; python -m kempnerpulse")
    assert not agrees_on_cpu_time()
    sql(lab, f"UPDATE lab_job_table SET time_end = time_end - {2 * HOUR} WHERE id_job = {long}")
    kpulse("sync")
    assert agrees_on_cpu_time()
    assert [r["job"]["state"] for r in runs_of(kpulse, runaway)] == ["RUNNING"]

    sql(
        lab,
        f"""
        UPDATE lab_job_table SET time_end = time_end + {2 * HOUR} WHERE id_job = {long};
        UPDATE lab_job_table SET account = 'biology', id_user = 5002,
            id_assoc = (SELECT id_assoc FROM lab_assoc_table WHERE user = 'bob')
            WHERE id_job = {moved}""",
    )
    lab.sh("sacctmgr -i show runawayjobs")
    assert sacct(lab, runaway, "State") == [["COMPLETED"]]
    assert sacct(lab, moved, "User,Account") == [["bob", "biology"]]
    kpulse("sync", "TZ=Pacific/Kiritimati kpulse")
    assert agrees_on_cpu_time()
    for job in (long, moved, runaway):
        assert [
            [run["user"], run["account"], run["state"], f"{run['elapsed_seconds']:.0f}"]
            for run in (report["job"] for report in runs_of(kpulse, job))
        ] == sacct(lab, job, "User,Account,State,ElapsedRaw")

    # Other tests compare all of Slurm's jobs with the cluster's own store.
    sql(lab, f"DELETE FROM lab_job_table WHERE id_job IN ({long}, {moved}, {runaway})")


def test_a_job_that_shrinks_is_billed_for_what_it_held(lab):
    wait = "until [ -e shrunk-$SLURM_JOB_ID ]; do sleep 0.2; done"
    shrink = "scontrol update JobId=$SLURM_JOB_ID NumNodes=1"
    job = lab.submit(f"{BIG_STEP}; sleep 1; {shrink}; {wait}", "-N2 --gres=gpu:1")
    eventually(lambda: sacct(lab, job, "State") == [["RESIZING"], ["RUNNING"]])
    lab.sh(f"kpulse sync; touch shrunk-{job}")
    ended(lab, job)
    lab.sh("kpulse sync")
    (start, resize), (_, end) = (map(int, row) for row in times_of(lab, job))
    held_seconds = 2 * (resize - start) + end - resize
    reports = lab.json(f"report {job}")
    for resource in ("cpus", "gpus"):
        assert (
            sum(r["job"][resource] * r["job"]["elapsed_seconds"] for r in reports) == held_seconds
        )
    assert [(len(r["gpus"]), r["energy"]["gpu"]["basis"]) for r in reports] == [(1, "measured")] * 2

    # From accounting alone, its CPU time counts once too.
    other = f"--store {lab.work}/shrunk-store"
    lab.sh(f"kpulse sync --since 1h {other}")
    used = sum(r["cpu"]["seconds"] or 0 for r in lab.json(f"report {job} {other}"))
    assert used == approx(sum(cpu_time(total) for (total,) in sacct(lab, job, "TotalCPU")))


def times_of(lab, job):
    listed = lab.sh(f"SLURM_TIME_FORMAT=%s sacct -nPDX -j {job} -o Start,End")
    return [line.split("|") for line in listed.splitlines()]

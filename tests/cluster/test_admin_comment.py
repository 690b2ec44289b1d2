"""Jobstats' summaries in real accounting: refused on Slurm 22.05, and written on later ones."""

import os

import pytest

from tests.support import eventually
from tests.support.cluster.database import sql
from tests.support.jobstats import SHIELD_CONFIG, numbers_in, pack, unpack

pytestmark = pytest.mark.vm


def comments(lab):
    return dict(line.split("|") for line in lab.sh("sacct -anPX -o JobID,AdminComment").split())


def wait_for_records(lab, *jobs):
    lab.settle()
    eventually(
        lambda: set(lab.sh(f"sacct -anPX -j {','.join(jobs)} -o State").split()) == {"COMPLETED"}
    )


def test_sync_writes_each_jobs_own_summary_or_refuses(lab):
    lab.configure("[jobstats]\nwrite_admin_comment = true\n")
    job = lab.submit("sleep 6", "-w n1 --gres=gpu:2 --mem=200M")
    if lab.sh("sacctmgr --version").split()[1] < "23":
        wait_for_records(lab, job)
        done = lab.run("kpulse sync")
        assert (done.returncode, "Synced" in done.stdout) == (1, True)
        assert "would damage it" in done.stderr
        assert comments(lab)[job] == ""
        return
    array = lab.submit("sleep $((2 * SLURM_ARRAY_TASK_ID))", "-w n2 -a 1-3 --mem=100M")
    wait_for_records(lab, job, array)
    lab.sh(f"sacctmgr -i modify job where jobid={array}_2 set AdminComment=Ours")
    lab.sh("kpulse sync")
    written = comments(lab)
    assert written[f"{array}_2"] == "Ours"
    for one in (job, f"{array}_1", f"{array}_3"):
        assert written[one] == lab.sh(f"kpulse report {one} --format jobstats").strip()
    assert unpack(written[job])["nodes"]["n1"]["gpu_utilization"] == {"0": 10, "1": 30}
    assert written[f"{array}_1"] != written[f"{array}_3"]
    assert "AdminComment of 0 jobs" in lab.sh("kpulse sync")

    if os.path.exists(readers := "/opt/readers/bin"):
        columns = "--no-color --format JobID,GPUEff"
        assert numbers_in(lab.sh(f"{readers}/reportseff {columns} {job}")) == [int(job), 20]
        lab.sh(f"sacctmgr -i modify job where jobid={array}_2 set AdminComment=JS1:None")
        (lab.work / "config.yaml").write_text(SHIELD_CONFIG)
        said = lab.sh(f"{readers}/job_defense_shield --low-gpu-efficiency")
        assert any(20 in numbers_in(line) for line in said.splitlines() if "ada" in line), said


def test_sync_reads_a_summary_that_jobstats_left(lab):
    with lab.without_hooks():
        job = lab.submit("sleep 2", "--gres=gpu:1")
        wait_for_records(lab, job)
    value = pack({"gpus": 1, "total_time": 2, "nodes": {"n1": {"gpu_utilization": {"3": 42.5}}}})
    sql(lab, f"UPDATE lab_job_table SET admin_comment = '{value}' WHERE id_job = {job}")
    lab.sh("kpulse sync")
    assert lab.json(f"report {job}")[0]["gpu"]["busy_fraction"] == 0.425

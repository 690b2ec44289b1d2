"""The main job, on a real Slurm: sbatch, then `kpulse report`, then `kpulse accounts`."""

import os
import re
import shlex
from collections import Counter

import pytest

from kempnerpulse import open_job
from kempnerpulse.core.slurm_syntax import parse_duration
from tests.support import burn, eventually
from tests.support.cluster.jobs import SAMPLERS, python, running
from tests.support.cluster.lab import USERS
from tests.support.spools import CLOCK
from tests.support.standin import true_joules

from .conftest import GPUS

# Under cgroup v2, slurmstepd lives in the job's cgroup, and sacct leaves its CPU time out.
STEPD = """import glob
job = open("/proc/self/cgroup").read().split("::")[-1].partition("/step_")[0]
files = glob.glob(f"/sys/fs/cgroup{job}/step_*/slurm/cpu.stat")
print(sum(int(open(file).read().split()[1]) for file in files) / 1e6)
"""


@pytest.mark.vm
def test_two_jobs_on_a_node_each_see_only_their_own(lab):
    def script(name, work):
        cpus = python("import os; print(*sorted(os.sched_getaffinity(0)))")
        return f"echo $SLURM_JOB_GPUS $({cpus}) >{name}.t; mv {name}.t {name}; {work}; " + (
            "until [ -e both-seen ]; do sleep 0.2; done"
        )

    jobs = {
        "busy": lab.submit(script("busy", python(burn(2))), "-w n1 --gres=gpu:1"),
        "idle": lab.submit(script("idle", "sleep 2"), "-w n1 --gres=gpu:2", user="bob"),
    }
    held = {}
    for name, job in jobs.items():
        eventually((lab.work / name).exists)
        gpus, *cpus = (lab.work / name).read_text().split()
        held[name] = [GPUS["n1"][int(i)] for i in gpus.split(",")], [int(cpu) for cpu in cpus]
        pid = lab.sh(SAMPLERS.format(f".*/{job}[.]0")).strip()
        allowed = f"grep -h Cpus_allowed_list /proc/{pid}/task/*/status | cut -f2 | sort -u"
        eventually(lambda allowed=allowed, cpus=cpus: lab.sh(allowed).split() == cpus, 10)
    (lab.work / "both-seen").touch()

    assert len(held["busy"][1]) == 1
    assert held["busy"][1] != held["idle"][1]
    reports = {name: lab.report(job) for name, job in jobs.items()}
    for name, (gpus, cpus) in held.items():
        assert reports[name]["nodes"][0]["cpuset"] == cpus
        assert [g["uuid"] for g in reports[name]["gpus"]] == [g["uuid"] for g in gpus]
        busy = [g["busy_fraction"] for g in reports[name]["gpus"]]
        assert busy == pytest.approx([g["busy"] / 100 for g in gpus])
    assert len({g["uuid"] for report in reports.values() for g in report["gpus"]}) == 3
    assert reports["busy"]["cpu"]["seconds"] > 2 > 0.5 > reports["idle"]["cpu"]["seconds"]


@pytest.mark.vm
def test_a_two_node_job_is_one_file_with_all_its_metadata(lab):
    on_gpu = "echo $SLURM_STEP_GPUS $$ 1234 >>/var/spool/nvml.scenario.pids; exec sleep 2.5"
    job = lab.submit(f"srun sh -c '{on_gpu}'", "-N2 --gres=gpu:1 --mem=300M -t 5 -J 'a|b=c'")
    report = lab.report(job)

    (path,) = lab.store.glob(f"jobs/*/*/{job}@*")
    assert path.stat().st_uid == USERS["kpulse"][0]
    assert not list(lab.store.glob("meetings/*"))
    assert 'GROUP "n2"' in lab.sh(f"h5dump {path}", "bob")
    facts = {"name": "a|b=c", "user": "ada", "account": "physics", "state": "COMPLETED"}
    facts |= {"nodes": ["n1", "n2"], "cpus": 2, "gpus": 2, "time_limit_seconds": 300}
    assert report["job"].items() >= facts.items()
    assert report["memory"]["limit_bytes"] == 600 * 2**20
    assert report["simulated"]
    assert report["coverage"]["fraction"] > 0.5
    with open_job(path) as file:
        assert {step["step"] for step in file.steps("n2")} == {"extern", "0"}
        records = [record for record in file.records() if record.entity_process_id]
    assert {
        (r.record_hostname, r.record_node_index_in_job, r.record_mpi_rank, r.entity_gpu_uuid)
        for r in records
    } == {("n1", 0, 0, "GPU-n1-0"), ("n2", 1, 1, "GPU-n2-0")}
    for record in records:
        record.validate()
        assert (record.record_slurm_job_id, record.record_slurm_step_id) == (job, "0")
        assert record.entity_process_command_line_truncated in ("sleep", "dash")


@pytest.mark.vm
def test_cpu_seconds_match_sacct_and_gpu_energy_the_scenario(lab):
    job = lab.submit(python(f"held = b'x' * (150 << 20)\n{burn(3)}{STEPD}"), "-w n1 --gres=gpu:2")
    report = lab.report(job)
    stepd_seconds = float((lab.work / f"slurm-{job}.out").read_text())

    def total_cpu():
        return parse_duration(lab.sh(f"sacct -nP -j {job} -o TotalCPU").split()[0])

    eventually(lambda: total_cpu() > 2)
    assert report["cpu"]["seconds"] - stepd_seconds == pytest.approx(
        total_cpu(), rel=0.01, abs=0.05
    )
    assert 150 < report["memory"]["peak_bytes"] / 2**20 < 175
    with open_job(job, store=lab.store) as file:
        clock = file.gpu_arrays("n1")[CLOCK]
    assert clock[-1] - clock[0] > 2
    truth = [true_joules(gpu, clock[0], clock[-1]) for gpu in GPUS["n1"][:2]]
    assert [gpu["energy_joules"] for gpu in report["gpus"]] == pytest.approx(truth, rel=0.01)
    assert report["energy"]["gpu"] == {
        "joules": pytest.approx(sum(truth), rel=0.01),
        "basis": "measured",
    }


def test_array_tasks(lab):
    job = lab.submit("sleep 1; exit $((SLURM_ARRAY_TASK_ID % 2))", "--array=6-8")
    task = lab.report(f"{job}_7")["job"]
    assert (task["id"], task["state"], task["array_job_id"]) == (f"{job}_7", "FAILED", job)
    assert lab.report(task["raw_id"])["job"] == task
    assert [r["job"]["id"] for r in lab.json(f"report {job}")] == [f"{job}_{i}" for i in (6, 7, 8)]


def test_a_heterogeneous_job(lab):
    (lab.work / "het.sh").write_text("#!/bin/sh\nsleep 1\n")
    job = lab.sh("sbatch --parsable -w n1 : -w n2 --gres=gpu:1 het.sh", "ada").strip()
    second = lab.report(f"{job}+1")
    assert (second["job"]["nodes"], len(second["gpus"])) == (["n2"], 1)
    assert [r["job"]["id"] for r in lab.json(f"report {job}")] == [f"{job}+0", f"{job}+1"]


def test_a_requeued_job_has_two_runs(lab):
    work = f'{python(burn(0.5))}; [ -n "$SLURM_RESTART_COUNT" ] || {{ touch requeue; sleep 60; }}'
    job = lab.submit(work, "-N2 --gres=gpu:1 -J again")
    eventually((lab.work / "requeue").exists)
    lab.sh(f"scontrol requeue {job}")
    eventually(lambda: lab.sh(f"squeue -h -j {job} -o %T").strip() == "PENDING")
    lab.settle()
    runs = lab.json(f"report {job}")
    assert [(r["job"]["restart_count"], r["job"]["state"], r["job"]["name"]) for r in runs] == [
        (0, "REQUEUED", "again"),
        (1, "COMPLETED", "again"),
    ]
    assert [(len(r["nodes"]), len(r["gpus"])) for r in runs] == [(2, 2)] * 2
    assert runs[1]["cpu"]["seconds"] == pytest.approx(0.5, abs=0.2)


def test_cancelled_failed_and_killed_jobs(lab):
    cancelled = lab.submit(f"{python(burn(1.5))}; touch cancel; sleep 60", "--gres=gpu:1")
    failed = lab.submit("sleep 0.5; exit 3")
    killed = lab.submit("sleep 1; " + python("b'x' * (400 << 20)"), "--mem=100M")
    eventually((lab.work / "cancel").exists)
    lab.sh(f"sleep 1.1; scancel {cancelled}", "ada")

    report = lab.report(cancelled)
    assert report["job"]["state"] == "CANCELLED"
    assert report["cpu"]["seconds"] == pytest.approx(1.5, abs=0.2)
    assert report["energy"]["gpu"]["joules"] > 0
    report = lab.report(failed)
    assert (report["job"]["state"], report["job"]["exit_code"]) == ("FAILED", 3)
    assert (report["gpus"], report["energy"]["gpu"]["joules"]) == ([], None)
    assert report["memory"]["oom_kills"] == 0
    assert lab.report(killed)["memory"]["oom_kills"] >= 1


@pytest.mark.vm
def test_a_step_killed_for_memory_and_one_that_is_not(lab):
    step = (
        "srun --mem=100M "
        + python("import time; time.sleep(0.5); b'x' * ({} << 20)")
        + "; sleep 0.5"
    )
    jobs = [lab.submit(step.format(mebibytes), "--mem=900M") for mebibytes in (400, 10)]
    assert [bool(lab.report(job)["memory"]["oom_kills"]) for job in jobs] == [True, False]


def test_a_node_given_back_is_billed_only_until_then(lab):
    job = lab.submit("sleep 1; scontrol update JobId=$SLURM_JOB_ID NumNodes=1; sleep 5", "-N2")
    lab.settle()
    runs = {r["job"]["state"]: r["job"] for r in lab.json(f"report {job}")}
    assert (runs["RESIZING"]["nodes"], runs["COMPLETED"]["nodes"]) == (["n2"], ["n1"])
    assert runs["RESIZING"]["elapsed_seconds"] < runs["COMPLETED"]["elapsed_seconds"] - 3


def test_a_suspension_is_as_long_as_sacct_says(lab):
    job = lab.submit("touch suspend; until [ -e resumed ]; do sleep 0.2; done", "--gres=gpu:1")
    eventually((lab.work / "suspend").exists)
    lab.sh(f"sleep 1; scontrol suspend {job}; sleep 7; scontrol resume {job}; sleep 1")
    (lab.work / "resumed").touch()
    report = lab.report(job)

    def accounted():
        return lab.sh(f"sacct -nPX -j {job} -o State,Suspended").strip().split("|")

    eventually(lambda: accounted()[0] == "COMPLETED")
    assert report["job"]["suspended_seconds"] == parse_duration(accounted()[1]) >= 6
    (gpu,) = report["gpus"]
    assert gpu["metered_seconds"] > report["job"]["elapsed_seconds"] + 4
    assert report["energy"]["gpu"]["basis"] == "measured"
    assert "Suspended for" in lab.sh(f"kpulse report {job}")


def test_an_srun_only_job(lab):
    work = shlex.quote(f"echo $SLURM_JOB_ID; {python(burn(1))}")
    report = lab.report(lab.sh(f"srun --gres=gpu:1 sh -c {work}", "bob").strip())
    assert (report["job"]["state"], report["job"]["account"]) == ("COMPLETED", "biology")
    assert report["cpu"]["seconds"] == pytest.approx(1, abs=0.2)
    assert len(report["gpus"]) == 1


def test_a_node_with_no_driver(lab):
    (lab.root / "n1" / "nvml.scenario").unlink()
    job = lab.submit(python(burn(1)), "-w n1 --gres=gpu:1")
    report = lab.report(job)
    assert report["cpu"]["seconds"] > 1
    assert report["energy"]["gpu"] == {"joules": None, "basis": None}
    assert "no NVIDIA driver" in lab.sh(f"kpulse report {job}", "ada")


def test_a_broken_configuration_harms_no_job_and_loses_nothing(lab):
    lab.configure("[energy]\npeu = 1.2\n")
    job = lab.submit(python(burn(1)), "-w n1")
    log = lab.root / "n1/kpulse/kpulse.log"
    eventually(lambda: log.exists() and f"run {job}.0: kept in the spool" in log.read_text())
    assert "'energy.pue'" in log.read_text()
    assert "JobState=COMPLETED" in lab.sh(f"scontrol show job {job}")
    eventually(lambda: not lab.sh("pgrep -f 'archive[.]sealer'", check=False))
    lab.configure()
    lab.submit("true", "-w n1")
    assert lab.report(job)["cpu"]["seconds"] > 1


def test_jobs_without_a_profile_are_explained(lab):
    held, active = lab.submit("true", "--hold"), lab.submit("sleep 60")
    running(lab, active)
    for job, cause in ((held, "is pending"), (active, "still running"), ("999999", "is unknown")):
        done = lab.run(f"kpulse report {job}", "ada")
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    lab.sh(f"scancel {held}")
    assert "never started" in lab.run(f"kpulse report {held}", "ada").stderr


def test_run_inside_a_job_goes_to_the_personal_store(lab):
    personal = f"XDG_DATA_HOME={lab.work}/ada"
    job = lab.submit(f"{personal} kpulse run -- {python(burn(0.5))}", "-w n1 --gres=gpu:1")
    lab.settle()
    assert len(list(lab.store.glob(f"jobs/*/*/{job}@*"))) == 1
    assert len(list(lab.work.glob(f"ada/kpulse/jobs/lab/*/{job}@*"))) == 1
    assert lab.sh(f"{personal} kpulse report {job}", "ada").count(f"Job {job} ") == 2


def test_a_private_job_is_closed_to_other_users(lab):
    lab.configure("private = true\n")
    job = lab.submit("true")
    assert lab.report(job)["job"]["user"] == "ada"
    (path,) = lab.store.glob(f"jobs/*/*/{job}@*")
    assert "Permission denied" in lab.run(f"kpulse report {job}", "bob").stderr
    os.chmod(path, 0o644)  # The other tests' site is public.


@pytest.mark.slow
def test_accounts_equal_the_sum_of_reports_before_and_after_sync(lab):
    lab.configure("[energy]\npue = 1.3\nnode_base_watts = 90\n[carbon]\ngrams_per_kwh = 200\n")
    for synced in (False, True, False):
        if synced:
            lab.sh("kpulse sync")
        else:
            lab.submit("sleep 1", "--gres=gpu:1", "ada")
            lab.submit("sleep 1", "-N2", "bob")
            lab.settle()
        expected = Counter()
        # By id, so that runs without a profile are there too.
        ids = {re.match(r"\d+", row["id"])[0] for row in lab.json("jobs --all --limit 0")}
        for report in lab.json(f"report {' '.join(ids)}"):
            job, hours = report["job"], report["job"]["elapsed_seconds"] / 3600
            expected[job["account"], "core_hours"] += (job["cpus"] or 0) * hours
            expected[job["account"], "gpu_hours"] += (job["gpus"] or 0) * hours
            expected[job["account"], "energy_kwh"] += (
                report["energy"]["total_joules"] or 0
            ) / 3.6e6
            expected[job["account"], "co2_kg"] += (report["carbon"]["grams"] or 0) / 1000
        rows = {row["account"]: row for row in lab.json("accounts", "bob")}
        assert rows.keys() == {"physics", "biology"}
        assert {(a, key): rows[a][key] for a, key in expected} == pytest.approx(dict(expected))


@pytest.mark.slow
def test_100_instant_jobs_leave_100_files_and_nothing_else(lab):
    before = set(lab.store.glob("jobs/*/*/*.h5"))
    lab.submit("true", "--array=1-100 --gres=gpu:1 -o /dev/null")
    lab.settle()
    files = set(lab.store.glob("jobs/*/*/*.h5")) - before
    assert len(files) == 100
    reports = lab.json(f"report {' '.join(map(str, files))}")
    assert {r["job"]["array_task_id"] for r in reports} == {str(i) for i in range(1, 101)}
    assert {r["job"]["state"] for r in reports} == {"COMPLETED"}
    eventually(lambda: not lab.sh("pgrep -f 'kempnerpulse[.]'", check=False), 10)
    assert not list(lab.root.glob("n?/kpulse/tenants/*/*"))

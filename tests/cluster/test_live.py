"""Live reports, annotations and advice, on a real Slurm."""

import re
import subprocess

import pytest

from kempnerpulse import open_job
from tests.support import burn, eventually
from tests.support.cluster.jobs import python
from tests.support.spools import CLOCK, journal_times

QUICK = "[sampler]\nlive_interval_seconds = 1\n"
WAIT = "until [ -e {} ]; do sleep 0.2; done"


def live_report(lab, job, nodes):
    def seen():
        done = lab.run(f"kpulse report {job}", "ada")
        return (
            not done.returncode
            and len((report := lab.json(f"report {job}")[0])["nodes"]) == nodes
            and report
        )

    return eventually(seen, 90, lab.logs)


def test_a_running_two_node_job_is_reported_and_watched_to_its_end(lab):
    lab.configure(QUICK)
    job = lab.submit(
        f"kpulse mark warm-up; {WAIT.format('watched')}", "-N2 --gres=gpu:1 -t 9 -J live"
    )
    with lab.popen(f"kpulse watch {job} --interval 1", "ada", stdout=subprocess.PIPE) as watch:
        try:
            first = live_report(lab, job, 2)
            facts = {"state": "RUNNING", "name": "live", "time_limit_seconds": 540, "gpus": 2}
            assert first["job"].items() >= facts.items()
            assert first["live"]["age_seconds"] < 60
            assert [gpu["busy_fraction"] for gpu in first["gpus"]] == pytest.approx([0.10, 0.11])

            def later():
                (report,) = lab.json("report")  # The caller's latest.
                grew = report["energy"]["gpu"]["joules"] > first["energy"]["gpu"]["joules"]
                return grew and report["phases"] and report

            report = eventually(later)
            (*_, phase), whole = report["phases"], report["energy"]
            assert (phase["name"], phase["nodes"]) == ("warm-up", 1)
            assert (
                0
                < phase["total_joules"] - phase["gpu_joules"]
                < whole["total_joules"] - whole["gpu"]["joules"]
            )
            assert any("RUNNING" in line for line in watch.stdout)
        finally:
            (lab.work / "watched").touch()
        assert f"Job {job}  live  COMPLETED" in watch.stdout.read()
    assert watch.returncode == 0
    assert lab.report(job)["live"] is None
    eventually(lambda: not list(lab.store.glob("live/*")))


def test_a_hung_store_delays_no_sample(lab):
    lab.configure(QUICK)
    job = lab.submit(WAIT.format("hung"), "-w n1 --gres=gpu:1")
    live_report(lab, job, 1)
    # Opening a pipe that nobody reads blocks, as a dead file server does.
    (summary,) = lab.store.glob(f"live/{job}/*.json")
    pipe = summary.with_suffix(".tmp")
    eventually(lambda: not lab.run(f"mkfifo -m 666 {pipe}").returncode)
    before = summary.read_bytes()

    def samples():
        with open(lab.root / f"n1/kpulse/{job}.0.journal", "rb") as journal:
            return len(journal_times(journal)[1])

    enough = samples() + 5
    eventually(lambda: samples() >= enough)
    assert summary.read_bytes() == before
    (lab.work / "hung").touch()
    report = lab.report(job)
    lab.sh(f"timeout 5 cat {pipe}", check=False)
    # As the job's live file, the pipe would block whoever lists running jobs.
    for path in (pipe, summary):
        path.unlink(missing_ok=True)
    assert (report["coverage"]["gaps"], report["job"]["state"]) == ([], "COMPLETED")
    with open_job(job, store=lab.store) as file:
        clock = file.gpu_arrays("n1")[CLOCK]
    assert max(clock[1:] - clock[:-1]) < 3


def test_only_the_owner_annotates_a_job(lab):
    train = "from kempnerpulse import annotate; import time; time.sleep(1)\n"
    train += "for step in range(10): annotate(step=step, tokens=100)"
    script = f"sleep 1; kpulse mark load; touch marked; {WAIT.format('refused')}; "
    job = lab.submit(
        script + f"kpulse mark train; srun {python(train)}; sleep 1", "-N2 --gres=gpu:1"
    )
    eventually((lab.work / "marked").exists)
    as_if_inside = f"SLURM_JOB_ID={job} SLURMD_NODENAME=n1 kpulse mark"
    refused, heard = lab.run(f"{as_if_inside} bobs", "bob"), lab.run(f"{as_if_inside} adas", "ada")
    (lab.work / "refused").touch()
    assert ("Nothing was marked" in refused.stderr, heard.stderr) == (True, "")
    phases = {phase["name"]: phase for phase in lab.report(job)["phases"]}
    assert list(phases) == ["(none)", "load", "adas", "train"]
    train = phases["train"]
    assert (train["nodes"], train["tokens"], train["steps"]) == (2, 2000, 10)
    assert train["gpu_joules"] > 0
    assert not lab.sh(f"find /run/kpulse -name '{job}.*'")


def test_a_wasteful_job_does_better_with_the_suggested_block(lab):
    lab.configure(
        "[findings]\nmin_runtime_seconds = 0\nmin_coverage_fraction = 0.5\n"
        "excess_memory_gib = 1\nexcess_time_seconds = 600\n"
    )
    lab.set_gpus("n1", *({"uuid": f"GPU-n1-{i}", "busy": 90 * (i == 0)} for i in range(4)))
    # The same length however loaded the host is.
    body = (
        "sleep 4 & " + python(f"held = b'x' * (100 << 20)\n{burn(0.6)}time.sleep(1.1)") + "; wait"
    )

    def run(name, lines):
        (script := lab.work / f"{name}.sh").write_text("\n".join(["#!/bin/sh", *lines, body, ""]))
        return lab.sh(f"sbatch --parsable -w n1 {script}", "ada").strip()

    asked = {
        "gpu": ["--gres=gpu:3", "--mem=1900M", "--time=60"],
        "cpu": ["-c 2", "--mem-per-cpu=900"],
    }
    before = {
        name: run(name, [f"#SBATCH {option}" for option in options])
        for name, options in asked.items()
    }
    lab.settle()
    texts = {name: lab.sh(f"kpulse report {job}", "ada") for name, job in before.items()}
    no_gpu = run("none", ["#SBATCH --gres=none  # What a job that used none is told."])
    blocks = {name: re.findall("(?m)^#SBATCH .*", text) for name, text in texts.items()}
    # On a loaded host the job waits for its CPUs, and then none may be taken from it.
    keeps_cpus = not any("--cpus-per-task" in line for line in blocks["cpu"])
    assert not keeps_cpus or "[cpu-contention]" in texts["cpu"], texts["cpu"]
    blocks["cpu"] += ["#SBATCH -c 2"] if keeps_cpus else []
    after = {name: run(name, block) for name, block in blocks.items()}
    lab.settle()
    assert lab.report(no_gpu)["job"]["gpus"] == 0
    for name, own in (("gpu", "gpu_busy_fraction"), ("cpu", "cpu_efficiency")):
        comparison = lab.json(f"compare {before[name]} {after[name]}")
        assert comparison["b"]["job"]["state"] == "COMPLETED"
        for key in (own, "memory_efficiency", "time_efficiency"):
            if not (keeps_cpus and key == "cpu_efficiency"):
                assert comparison["changes"][key]["ratio"] > 1.1, texts[name]

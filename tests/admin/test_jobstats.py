"""Jobstats' summary: what kpulse writes, what real readers make of it, and what it reads."""

import json
import os
import subprocess
import sys

import pytest

from kempnerpulse.admin import admin_comment
from kempnerpulse.core.metrics import gpu as fields
from tests.support import DATA, ROOT, kpulse_in_process
from tests.support.bills import as_json
from tests.support.jobstats import READERS, SHIELD_CONFIG, numbers_in, pack, unpack
from tests.support.runs import GIB, MARCH, a_job, a_run, steady_gpu, steady_host, store_run
from tests.support.simulated_history import SimulatedHistory

# It answers any list of columns from a record of Slurm 26.05, whose times were set to two hours.
SACCT = """#!{python}
import json, re, sys
record, asked = json.load(open({record!r})), " ".join(sys.argv)
if "--helpformat" in asked:
    sys.exit(print(*record))
record = {{name.lower(): value for name, value in record.items()}}
names = re.search(r"(?:--format=|-o )(\\S+)", asked)[1].lower().split(",")
delimiter = (re.search(r"--delimiter=(\\S+)", asked) or "||")[1]
end = delimiter * ("--parsable" in asked) + "\\n"
print(*(record[name] for name in names), sep=delimiter, end=end)
"""


def gpu(busy, gib):
    memory = {fields.MEMORY_USED.name: gib * 1024, fields.MEMORY_TOTAL.name: 80 * 1024}
    return lambda t: steady_gpu(busy=busy)(t) | memory


def value_of(store, *gpus, job_id="7", **samples):
    job = a_job(job_id, seconds=7200, cpus=8, gpus=len(gpus), memory_bytes=64 * GIB)
    store_run(store, job, host=steady_host(2, 16 * GIB), gpus=gpus, step=20, **samples)
    return kpulse_in_process("report", job_id, "--format", "jobstats").stdout.strip()


def test_the_value_has_the_reports_figures(store):
    assert unpack(value_of(store, gpu(0.9, 40), gpu(0.0001, 0))) == {
        "gpus": 2,
        "total_time": 7200,
        "nodes": {
            "n1": {
                "cpus": 8,
                "total_time": 14400,
                "total_memory": 64 * GIB,
                "used_memory": 16 * GIB,
                "gpu_total_memory": {"0": 80 * GIB, "1": 80 * GIB},
                "gpu_used_memory": {"0": 40 * GIB, "1": 0},
                "gpu_utilization": {"0": 90, "1": 0.1},
            }
        },
    }


def test_what_is_unknown_is_never_written_as_zero(store):
    assert value_of(store, gpu(0.9, 40), gpu(None, 0), job_id="1") == "JS1:None"
    early = range(0, 600, 20)
    assert value_of(store, gpu(0, 1), job_id="2", times=early, complete=False) == "JS1:None"
    store_run(store, a_job("3", gpus=1), host=steady_host())
    assert kpulse_in_process("report", 3, "--format", "jobstats").stdout == "JS1:None\n"


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="the readers' libraries may lack builds")
def test_real_readers_give_the_reports_figures(store, tmp_path):
    subprocess.run([ROOT / "slurm/make-venv", sys.executable, tmp_path / "venv"], check=True)
    programs = tmp_path / "venv/bin"
    subprocess.run([programs / "pip", "install", "--quiet", "--no-compile", *READERS], check=True)
    record = json.loads((DATA / "sacct-record.json").read_text())
    record |= {"JobID": "7", "JobIDRaw": "7"}
    record["AdminComment"] = value_of(store, gpu(0.9, 40), gpu(0, 0))
    (tmp_path / "record.json").write_text(json.dumps(record))
    sacct = SACCT.format(python=sys.executable, record=str(tmp_path / "record.json"))
    for name, script in {"sacct": sacct, "scontrol": "#!/bin/sh\n"}.items():
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    (tmp_path / "config.yaml").write_text(SHIELD_CONFIG)

    def lines(command, word):
        env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        done = subprocess.run(
            command.split(), cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return [numbers_in(line) for line in done.stdout.splitlines() if word in line]

    (report,) = as_json("report", 7)
    ours = (
        report["cpu"]["efficiency"],
        report["memory"]["efficiency"],
        report["gpu"]["busy_fraction"],
    )
    theirs = lines("reportseff --no-color --format JobID,CPUEff,MemEff,GPUEff,GPUMem 7", "%")
    assert theirs == [[7, *(100 * fraction for fraction in ours), 25]] == [[7, 25, 25, 45, 25]]
    (idle,) = lines("job_defense_shield --zero-util-gpu-hours", "ada")
    assert idle[1] == 2  # GPU-hours at 0%, after the row's number.
    (low,) = lines("job_defense_shield --low-gpu-efficiency", "ada")
    assert 45 in low


def summary(percents, seconds=3600):
    node = {"gpu_utilization": dict(enumerate(percents)), "gpu_used_memory": {0: GIB, 1: GIB}}
    return pack({"gpus": 2, "total_time": seconds, "nodes": {"n1": node}})


def test_a_dump_from_jobstats_keeps_its_gpu_history(store, tmp_path):
    comments = [
        summary([90, 0]),
        summary([90]),  # One of its GPUs has no figure.
        summary([90, 0], seconds=60),  # It is of another run.
        summary([900, 0]),
        summary([90, 0]).lower(),  # Slurm 22.05 did this.
        summary([90, 0])[:40],
        *("JS1:None", "JS1:Short", "moved | by hand", pack([]), pack({"nodes": {"n1": 3}}), ""),
    ]
    rows = [
        f"{at}|ada|physics|COMPLETED|2026-03-01T00:00:00|01:00:00|cpu=1,gres/gpu=2|{text}|x"
        for at, text in enumerate(comments, 1)
    ]
    heading = "JobID|User|Account|State|Start|Elapsed|AllocTRES|AdminComment|JobName"
    (tmp_path / "dump").write_text("\n".join([heading, *rows[:8], *rows[9:], ""]))
    assert "AdminComment" not in kpulse_in_process("import", "sacct", tmp_path / "dump").stderr
    # A later dump without the column takes nothing away.
    (tmp_path / "dump").write_text("JobID|Start|QOS\n1|2026-03-01T00:00:00|long\n")
    kpulse_in_process("import", "sacct", tmp_path / "dump")

    runs = as_json("jobs", "--all")
    assert len(runs) == 11
    known = {run["id"]: run["gpu_efficiency"] for run in runs if run["gpu_efficiency"] is not None}
    assert known == {"1": 0.45}
    (account,) = as_json("accounts")
    assert (account["gpu_efficiency"], account["idle_gpu_hours"]) == pytest.approx((0.45, 1.1))
    assert not account["gpu_from_accounting"]
    assert as_json("report", 1)[0]["gpu"]["accounted_memory_bytes"] == 2 * GIB
    assert "by Jobstats" in kpulse_in_process("report", 1).stdout


def test_plain_syncs_finish_the_comments_that_an_earlier_since_began(store, config, monkeypatch):
    config.write_text("[jobstats]\nwrite_admin_comment = true\n")
    SimulatedHistory(monkeypatch, a_run("1"), a_run("2"))
    for job_id in "12":
        store_run(store, a_job(job_id, seconds=3600), host=steady_host(), step=20)
    written = []

    def slurm(program, *options):
        if "modify" in options:  # There is time for one in each pass.
            written.append(options[4])
            monkeypatch.setattr(admin_comment, "_PATIENCE_SECONDS", 0)
        return f"{MARCH}|\n" if program == "sacct" else "slurm 24.05.1"

    monkeypatch.setattr(admin_comment, "run_slurm", slurm)
    monkeypatch.setattr(admin_comment, "local_cluster", lambda: "lab")
    for options in (["--since", "2026-01"], [], []):
        monkeypatch.setattr(admin_comment, "_PATIENCE_SECONDS", 240)
        kpulse_in_process("sync", *options)
    assert sorted(written) == ["jobid=1", "jobid=2"]

"""Kinds of task, and a job's own energy, on the real cluster."""

import json
import shlex

from tests.support import eventually

COMMENT = "rule_map_wildcards_SECRET|\n# 9|x\n\n"
METERED = """
import json, time, kempnerpulse
while not (so_far := kempnerpulse.energy()):
    time.sleep(0.1)
print(json.dumps(so_far))
"""


def test_a_rule_is_kept_without_its_comment_and_nothing_is_cut_while_a_sibling_waits(lab):
    options = f"--mem=3G --comment={shlex.quote(COMMENT)} -J"
    ended = lab.submit("sleep 1", f"{options} first")
    lab.settle()
    held = lab.submit("true", f"--hold {options} second")
    (row,) = lab.json(f"workflow {ended}")
    assert (row["task"], row["suggested_memory_bytes"]) == ("map", None)
    assert "still run or wait" in row["nothing_cut_because"]
    lab.sh(f"scancel {held}")
    (row,) = lab.json(f"workflow {ended}")
    assert row["suggested_memory_bytes"] == 100 * 2**20

    # Accounting knows the rule of the job that never started.
    eventually(lambda: "CANCELLED" in lab.sh(f"sacct -nPX -j {held} -o State"))
    lab.sh("kpulse sync")
    assert [(row["task"], row["jobs"]) for row in lab.json(f"workflow {ended} {held}")] == [
        ("map", 2)
    ]
    assert "SECRET" not in lab.sh(f"kpulse report {ended} --format json")


def test_a_job_reads_its_own_energy(lab):
    lab.configure("[sampler]\ninterval_seconds = 0.2\nlive_interval_seconds = 1\n")
    job = lab.submit(f"python -c '{METERED}'", "--gres=gpu:1 -t 2")
    report = lab.report(job)
    so_far = json.loads((lab.work / f"slurm-{job}.out").read_text())
    assert 0 < so_far["gpu_energy_kwh"] * 3.6e6 <= report["energy"]["gpu"]["joules"]
    assert f"{job}." not in lab.sh("ls /run/kpulse")

"""Bills for 500 accounts, of a simulated month of a million jobs, against `accounts`."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from .ledger import KPULSE, MONTH_JOBS, a_month, best, in_a_child, repeat
from .measure import run_measured, verdict

COPIES = 10
RATES = """timezone = "UTC"
[cost]
per_core_hour = 0.01
per_gpu_hour = 2
[[rate]]
since = 2026-03-15
per_gpu_hour = 2.5
"""


def build(scratch):
    repeat(a_month(scratch, users=2500), scratch / "large", COPIES, apart_seconds=0)


def main():
    os.environ["SLURM_CONF"] = "/nonexistent"  # Never the host's cluster.
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        in_a_child(build, scratch)
        (scratch / "config.toml").write_text(RATES)
        site = "--store", scratch / "large", "--config", scratch / "config.toml"
        show = *KPULSE, "bill", "show", "2026-03", *site
        listed = json.loads(subprocess.check_output([*show, "--format=json"]))
        assert (len(listed), sum(bill["job_count"] for bill in listed)) == (
            500,
            COPIES * MONTH_JOBS,
        )
        accounts = best(*KPULSE, "accounts", "--since", "2026-03", "--until", "2026-04", *site)
        print(f"accounts      {accounts[0]:.2f} s  {accounts[1]:.0f} MiB")
        for name in ("text", "html"):
            ours = best(*show, "--no-jobs", "--format", name, "--output-dir", scratch / name)
            ratio = ours[0] / accounts[0]
            figures = f"{ours[0]:.2f} s  {ours[1]:.0f} MiB"
            print(f"bills, {name}   {figures}  {ratio:.1f} ×; {verdict(ratio, 5, ' ×')}")
        seconds, mib = run_measured(*show, "--jobs", "--output-dir", scratch / "whole")
        print(f"with the jobs {seconds:.2f} s  {mib:.0f} MiB  {seconds / accounts[0]:.1f} ×")

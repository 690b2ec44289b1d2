"""`kpulse top` for 5,000 running jobs on 1,000 nodes, beside one report.

No controller here can run that many, so a stand-in prints its answer at once, and the figure leaves
out the controller's own time. The nodes' files are copies of one that a publisher's code has made.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kempnerpulse.archive.node.live_summary import LiveSummary
from kempnerpulse.archive.store.node_files import write_jobs
from kempnerpulse.archive.store.paths import Store
from tests.archive.test_live import running_journal
from tests.support.runs import store_run
from tests.support.scenarios import gpu, gpu_job

from .measure import verdict
from .report import RACE

NODES = 1000
JOBS_ON_EACH = 5
ROUNDS = 9
# It puts the caller's delimiter into rows that have its fields in order.
SQUEUE = """#!/bin/sh
echo >>{scratch}/calls
delimiter=$(echo "$*" | sed 's/.*://')
exec sed "s/\t/$delimiter/g" {scratch}/queue
"""
COUNT_FILES = """
import sys
from kempnerpulse.cli import main
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
try:
    main(["top", "--store", sys.argv[1]])
finally:
    print(sum(path.startswith(sys.argv[1]) for path in opened), file=sys.stderr)
"""


def make_site(scratch):
    start = int(time.time()) - 7200
    job, samples = gpu_job(gpu(0.5), facts={"start": start})
    store_run(scratch, job, **samples)
    (journal := scratch / "journal").write_bytes(running_journal(journal, job, samples))
    (live := LiveSummary(str(journal))).catch_up()
    rows = []
    for node in range(NODES):
        ids = [str(100 + JOBS_ON_EACH * node + at) for at in range(JOBS_ON_EACH)]
        runs = [live.now | {"raw_id": one, "fresh_seconds": 3600} for one in ids]
        write_jobs(Store(scratch), "lab", f"n{node}", runs, private=False)
        rows += [
            f"{one} {one} N/A N/A N/A 0 RUNNING normal 3:00:00 {start} {start} {start + 10800} "
            f"2:00:00 cpu=8,mem=64G,node=1,gres/gpu=1 1 n{node} train (null) lab "
            f"user{node % 300} 5001 group{node % 40} gpu (null) 1 \n"
            for one in ids
        ]
    (scratch / "queue").write_text("".join(rows).replace(" ", "\t"))
    (scratch / "squeue").write_text(SQUEUE.format(scratch=scratch))
    (scratch / "squeue").chmod(0o755)


def main():
    with tempfile.TemporaryDirectory() as name:
        make_site(scratch := Path(name))
        env = os.environ | {"PATH": f"{scratch}:{os.environ['PATH']}"}
        count = [sys.executable, "-c", COUNT_FILES, name]
        done = subprocess.run(count, env=env, capture_output=True, text=True, check=True)
        assert "5,000 jobs · 40,000 CPUs, 38% used · 5,000 GPUs, 50% busy" in done.stdout
        calls = len((scratch / "calls").read_text())
        print(f"Calls of the controller: {calls}. Files opened: {done.stderr.strip()}.")
        forms = ("report 1", "top", "top --by node", "top --format json", "top --format csv")
        commands = [f"{sys.executable} -m kempnerpulse --store {name} {form}" for form in forms]
        race = [sys.executable, "-c", RACE, str(ROUNDS), *commands]
        report, *tops = map(float, subprocess.check_output(race, env=env).split())
    for form, seconds in zip(forms[1:], tops, strict=True):
        ratio = seconds / report
        print(f"{form}: {seconds:.3f} s, {ratio:.2f} × a report; {verdict(ratio, 4)}")

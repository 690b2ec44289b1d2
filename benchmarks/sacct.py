"""Importing a simulated dump of a million lines, beside slurm2sql."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import ROOT

from .measure import run_measured, speed_verdict, verdict
from .release import released_kpulse

LINES = 1_000_000
PEER = "slurm2sql==0.9.9"
# What slurm2sql asks sacct for. Both read this same file.
COLUMNS = """JobID JobIDRaw JobName User Group Account SubmitLine State Timelimit Elapsed Submit
Start End Partition ExitCode NodeList Priority ReqNodes NNodes AllocNodes ReqTRES NTasks AllocTRES
TRESUsageInTot TRESUsageOutTot NCPUS ReqCPUS AllocCPUS CPUTime TotalCPU UserCPU SystemCPU MinCPU
MinCPUNode MinCPUTask ReqMem AveRSS MaxRSS MaxRSSNode MaxRSSTask MaxPages MaxVMSize AveDiskRead
AveDiskWrite MaxDiskRead MaxDiskWrite Comment ConsumedEnergyRaw TRESUsageInAve"""


def job_rows(number, noise):
    """A job and its two steps."""
    start, seconds, cpus = (
        1735689600 + 90 * number,
        noise.randrange(1, 80_000),
        2 ** noise.randrange(6),
    )
    user, used = noise.randrange(500), noise.randrange(seconds)

    def clock(layout, t):
        return time.strftime(layout, time.gmtime(t))

    times = {"Submit": start - noise.randrange(9000), "Start": start, "End": start + seconds}
    shared = {name: clock("%FT%T", t) for name, t in times.items()} | {
        **dict.fromkeys(("NCPUS", "ReqCPUS", "AllocCPUS"), cpus),
        **dict.fromkeys(("NNodes", "ReqNodes", "AllocNodes"), 1),
        "Account": f"lab{user // 5}",
        "State": "COMPLETED",
        "ExitCode": "0:0",
        "Elapsed": clock("%T", seconds),
        "CPUTime": clock("%T", seconds),
        "AllocTRES": f'"cpu={cpus},mem={4 * cpus}G,node=1"',
        "NodeList": f"n{number % 400}",
        **dict.fromkeys(("TotalCPU", "UserCPU"), clock("%T", used)),
        "SystemCPU": "00:00:00",
    }
    own = {"JobName": f"job{number % 977}", "User": f"u{user}", "Partition": "cpu"}
    own |= {"Timelimit": "1-00:00:00", "ReqMem": f"{4 * cpus}G"}
    for step in ("", ".batch", ".extern"):
        usage = {"NTasks": 1, "MaxRSS": f"{noise.randrange(4_000_000)}K", "JobName": step[1:]}
        yield (
            shared
            | (usage if step else own)
            | dict.fromkeys(("JobID", "JobIDRaw"), f"{number}{step}")
        )


def main():
    with tempfile.TemporaryDirectory() as directory:
        scratch, noise, names = Path(directory), random.Random(1), COLUMNS.split()
        with open(dump := scratch / "dump.csv", "w") as file:
            print(*names, sep=",", file=file)
            for number in range(1, LINES // 3 + 2):
                for row in job_rows(number, noise):
                    file.write(",".join(str(row.get(name, "")) for name in names) + "\n")
        subprocess.run([ROOT / "slurm/make-venv", sys.executable, scratch / "peer"], check=True)
        subprocess.run([scratch / "peer/bin/pip", "install", PEER], check=True, capture_output=True)
        ours = run_measured(
            sys.executable, "-m", "kempnerpulse", "import", "sacct", dump, "--store", scratch
        )
        print(
            f"kpulse     {ours[0]:6.1f} s  {ours[1]:4.0f} MiB; {verdict(ours[1], 1024, ' MiB')}",
            flush=True,
        )
        released = released_kpulse(scratch / "release")
        theirs, _ = run_measured(*released, "import", "sacct", dump, "--store", scratch / "release")
        print(f"The first release takes {theirs:.1f} s: {speed_verdict(ours[0], theirs, 3)}")
        peer = run_measured(
            scratch / "peer/bin/slurm2sql", "--csv-input", dump, scratch / "peer.db"
        )
    print(f"slurm2sql  {peer[0]:6.1f} s  {peer[1]:4.0f} MiB")
    share = ours[0] / peer[0]
    print(f"Time       {share:.2f} × slurm2sql's; {verdict(share, 1 / 3, ' ×')}")

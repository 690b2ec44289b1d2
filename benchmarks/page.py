"""The page of a simulated job of 64 GPUs for 24 hours, and of one with eight times the samples."""

import sys
import tempfile
from pathlib import Path

from tests.support.training import training_run

from .measure import run_measured, verdict

DAY = 86400
MAKE = """\
import sys
from pathlib import Path
from kempnerpulse.core.config import Settings
from kempnerpulse.views.html.job import job_page
from kempnerpulse.reports.find import find_reports
Path(sys.argv[2]).write_text(job_page(find_reports(sys.argv[1], Settings(), sys.exit)), "utf-8")
"""


def main(jobs=((8, 1), (64, 1))):
    costs = []
    for nodes, days in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            job_file = training_run(scratch, days * DAY, nodes, gpus_per_node=8)
            page = Path(scratch, "page.html")
            seconds, mebibytes = run_measured(sys.executable, "-c", MAKE, job_file, page)
            megabytes = page.stat().st_size / 1e6
        costs.append((megabytes, mebibytes))
        job = f"{8 * nodes:>3} GPUs × {24 * days} h"
        print(f"{job}  {megabytes:.2f} MB  {seconds:5.1f} s  {mebibytes:4.0f} MiB")
    (small, small_memory), (large, large_memory) = costs
    print(f"Size    {small:.2f} and {large:.2f} MB; {verdict(max(small, large), 10, ' MB')}")
    larger = large_memory / small_memory
    print(f"Memory  {larger:.2f} ×; {verdict(larger, 2, ' ×')}")

from __future__ import annotations

import sys
import tempfile

import click

from ..archive.lookup import find_runs
from ..config import Settings
from ..demo import JOBS, run_demo_job
from ..summary.report import build_report
from . import report
from .options import warn


@click.command("demo")
@click.option("--keep", is_flag=True, help="Keep the scratch store, to try other commands on.")
def command(keep: bool) -> None:
    """Profile a few short commands on simulated GPUs."""
    with tempfile.TemporaryDirectory(prefix="kpulse-demo-") as scratch:
        settings = Settings(store=tempfile.mkdtemp(prefix="kpulse-demo-") if keep else scratch)
        for job in JOBS:
            warn(f"Running job {job.id} ({job.name}, account {job.account}) for {job.seconds:g} s")
            run_demo_job(job, settings)
        from . import accounts  # Only now: DuckDB starts threads, and the jobs are forked.

        click.secho(f"\n$ kpulse report {JOBS[0].id}\n", bold=True)
        report.show([build_report(find_runs(JOBS[0].id, settings)[0][1], settings)], sys.stdout)
        click.secho("\n$ kpulse accounts\n", bold=True)
        accounts.show(settings, "account", "text")
        if keep:
            warn(f"\nTry: kpulse report {JOBS[-1].id} --store {settings.store}")

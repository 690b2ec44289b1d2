"""`kpulse demo`: a report and a statement of simulated jobs."""

from __future__ import annotations

import sys
import tempfile

import click

from kempnerpulse.admin.demo import JOBS, run_demo_job
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.finding_settings import FindingSettings
from kempnerpulse.reports.build import build_report
from kempnerpulse.reports.lookup import find_runs
from kempnerpulse.views.formats import write_reports

from .options import warn


@click.command("demo")
@click.option("--keep", is_flag=True, help="Keep the scratch store, to try other commands on.")
def command(keep: bool) -> None:
    """Profile a few short commands on simulated GPUs."""
    with tempfile.TemporaryDirectory(prefix="kpulse-demo-") as scratch:
        store = tempfile.mkdtemp(prefix="kpulse-demo-") if keep else scratch
        settings = Settings(store=store, findings=FindingSettings(min_runtime_seconds=0))
        for job in JOBS:
            warn(f"Running job {job.id} ({job.name}, account {job.account}) for {job.seconds:g} s")
            run_demo_job(job, settings)
        # These load DuckDB, whose threads must not exist while the jobs are forked.
        from kempnerpulse.ledger.queries import current_ledger
        from kempnerpulse.ledger.rollup import roll_up
        from kempnerpulse.ledger.selection import Selection
        from kempnerpulse.views.listings import write_statement
        from kempnerpulse.views.statement import Statement

        click.secho(f"\n$ kpulse report {JOBS[0].id}\n", bold=True)
        _, summary = find_runs(JOBS[0].id, settings)[0]
        write_reports([build_report(summary, settings)], "text", sys.stdout)
        click.secho("\n$ kpulse accounts\n", bold=True)
        with current_ledger(Store(settings.store_path), warn) as ledger:
            groups = roll_up(ledger, settings, ["account"], Selection())
        statement = Statement(settings, Selection(), ["account"], groups)
        write_statement(statement, "text", sys.stdout, warn)
        if keep:
            click.echo(err=True)
            warn(f"Try: kpulse report {JOBS[-1].id} --store {settings.store}")

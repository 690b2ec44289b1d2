"""`kpulse workflow`: a sweep or a pipeline, by its kinds of task."""

from __future__ import annotations

import sys

import click

from kempnerpulse.core.caller import user_name
from kempnerpulse.ledger.pricing.tariff import tariff_of
from kempnerpulse.ledger.rollup import Label, Totals
from kempnerpulse.ledger.task_runs import Wanted
from kempnerpulse.reports.wording import listed
from kempnerpulse.reports.workflow.build import find_workflow
from kempnerpulse.views.formats import WORKFLOW_FORMATS, write_workflow
from kempnerpulse.views.phrases import price_mistake
from kempnerpulse.views.statement import Statement
from kempnerpulse.views.workflow.model import WorkflowOutput

from .options import current_settings, format_option, site_options, warn
from .selection import selected, selection_options


@click.command("workflow")
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@click.option(
    "--match",
    "globs",
    multiple=True,
    metavar="GLOB",
    help="Only jobs whose name or kind of task is like this, as in 'nf-*'.",
)
@click.option("--all", "everyone", is_flag=True, help="Everyone's, as with --user or --account.")
@selection_options
@format_option(WORKFLOW_FORMATS)
@site_options
def command(
    jobs: tuple[str, ...],
    globs: tuple[str, ...],
    everyone: bool,
    output_format: str,
    since: float | None,
    until: float | None,
    **filters: tuple[str, ...],
) -> None:
    """Sum up a sweep or a pipeline, and tune its tasks.

    JOB is an id, or a range of them such as 100-120. Of the jobs that match, your own are taken if
    there are any.
    """
    settings = current_settings()
    if mistake := tariff_of(settings).mistake:
        warn(price_mistake(mistake))
    ids = list(dict.fromkeys(one for text in jobs for one in text.replace(",", " ").split()))
    selection = selected(since, until, filters)
    everyone = everyone or bool(filters["user"] or filters["account"])
    workflow = find_workflow(Wanted(ids, globs), selection, everyone, settings, warn)
    if not workflow.tasks:
        warn("No job matches. One without a profile is known only after the next `kpulse sync`.")
        if output_format not in ("json", "csv"):
            sys.exit(1)
    elif not everyone and workflow.users != [user_name()] and output_format != "text":
        warn(f"These are jobs of {listed(workflow.users or ['an unknown user'])}.")
    groups: dict[Label, Totals] = {(task.name,): task.totals for task in workflow.tasks}
    statement = Statement(settings, selection, ["task"], groups)
    write_workflow(WorkflowOutput(workflow, statement), output_format, sys.stdout)

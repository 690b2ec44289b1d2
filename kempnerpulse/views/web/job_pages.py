"""The pages of `kpulse jobs`, `kpulse report` and `kpulse workflow`."""

from __future__ import annotations

from kempnerpulse.core.caller import user_name
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import check_job_id
from kempnerpulse.ledger.pricing.tariff import tariff_of
from kempnerpulse.ledger.queries import ListedRun, current_ledger, list_runs, warn_of_unmatched
from kempnerpulse.ledger.rollup import Label, Totals
from kempnerpulse.ledger.task_runs import Wanted
from kempnerpulse.reports.choice import choose_job
from kempnerpulse.reports.clusters import are_several
from kempnerpulse.reports.find import find_reports
from kempnerpulse.reports.lookup import is_path
from kempnerpulse.reports.stacks.recorded import add_stacks
from kempnerpulse.reports.workflow.build import find_workflow
from kempnerpulse.views.html.job import job_page
from kempnerpulse.views.phrases import SIMULATED, price_mistake
from kempnerpulse.views.sections.job_list import job_list_section
from kempnerpulse.views.sections.model import Section
from kempnerpulse.views.statement import Statement, unknown_energy
from kempnerpulse.views.workflow import sections
from kempnerpulse.views.workflow.methods import methods_paragraph
from kempnerpulse.views.workflow.model import WorkflowOutput

from .visit import TABLE_COLUMNS, Visit, page

_MOST_JOBS = 50


def jobs(visit: Visit) -> str:
    """The running and the latest jobs: by default, the visitor's own."""
    selection = visit.selection()._replace(search=visit.text("search"))
    filters = selection.filters
    only_own = not (visit.text("whose") == "all" or filters["user"] or filters["account"])
    if only_own:
        selection = selection._replace(filters={**filters, "user": [user_name()]})
    elif not visit.sees_accounts:
        visit.warn("This site is private: you see only your own jobs.")
    if mistake := tariff_of(visit.settings).mistake:
        visit.warn(price_mistake(mistake))
    with current_ledger(visit.store.visible(), visit.warn, live=selection) as ledger:
        runs = list_runs(
            ledger, visit.settings, selection, "start", False, _MOST_JOBS + 1, running_first=True
        )
        several_clusters = are_several(ledger.clusters())
        warn_of_unmatched(ledger, selection, visit.warn)

    def table(title: str, listed: list[ListedRun]) -> Section:
        section = job_list_section(listed, "begins", several_clusters, TABLE_COLUMNS)
        if not visit.sees_accounts:
            rows = [row._replace(links={0: row.links[0]}) for row in section.rows]
            section = section._replace(rows=rows)
        return section._replace(title=title)

    shown = runs[:_MOST_JOBS]
    running = [run for run in shown if run["state"] in ("RUNNING", "SUSPENDED")]
    return page(
        "jobs.html",
        title=f"Jobs of {user_name()}" if only_own else "Jobs",
        form=visit.form("search", "since", "until", "whose", main="search"),
        simulated=SIMULATED if any(run["simulated"] for run in shown) else None,
        tables=[table("Running", running), table("Recent", shown[len(running) :])],
        first=_MOST_JOBS if runs[_MOST_JOBS:] else None,
    )


def job(visit: Visit, job: str) -> str:
    """A job's page, by its id. An address never names a file."""
    if is_path(check_job_id(job)):
        raise KpulseError(f"{job!r} is not a job id.")
    cluster = visit.text("cluster") or None
    found = find_reports(
        job, visit.settings, lambda error: visit.warn(str(error)), cluster, for_people=True
    )
    meant = choose_job(found)
    if note := meant.note(job):
        visit.warn(note)
    add_stacks(meant.runs, visit.settings)
    return job_page(meant.runs)


def workflow(visit: Visit) -> str:
    """A sweep or a pipeline, by its kinds of task."""
    ids = list(dict.fromkeys(visit.text("jobs").replace(",", " ").split()))
    globs = [visit.text("match")] if visit.text("match") else []
    since = "" if ids or globs else "7d"
    selection = visit.selection(since)
    everyone = bool(selection.filters["user"] or selection.filters["account"])
    found = find_workflow(Wanted(ids, globs), selection, everyone, visit.settings, visit.warn)
    form = visit.form("match", "jobs", "since", "until", main="match", since=since)
    if not found.tasks:
        return page("workflow.html", form=form, tables=[])
    groups: dict[Label, Totals] = {(task.name,): task.totals for task in found.tasks}
    statement = Statement(visit.settings, selection, ["task"], groups)
    for warning in unknown_energy(found.total()):
        visit.warn(warning)
    return page(
        "workflow.html",
        form=form,
        heading=sections.heading(found),
        simulated=SIMULATED if found.total().row()["simulated"] else None,
        tables=sections.task_sections(found),
        methods=methods_paragraph(WorkflowOutput(found, statement)),
        notes=statement.notes(),
    )

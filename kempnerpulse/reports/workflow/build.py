"""Finding a workflow's jobs in the ledger, and working out its figures."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.units import count
from kempnerpulse.ledger import task_runs
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.pricing.tariff import tariff_of
from kempnerpulse.ledger.queries import current_ledger, run_rows
from kempnerpulse.ledger.rollup import Totals, roll_up
from kempnerpulse.ledger.selection import Selection
from kempnerpulse.reports.arrays import common_findings
from kempnerpulse.reports.build import report_of_row
from kempnerpulse.reports.clusters import local_cluster
from kempnerpulse.reports.findings import add_findings
from kempnerpulse.reports.findings.needs import Needs
from kempnerpulse.reports.model import Report
from kempnerpulse.reports.siblings import SiblingDoubts
from kempnerpulse.reports.wording import listed

from .model import Spread, TaskKind, Workflow
from .resources import Resources, resources_for

MOST_JUDGED_RUNS = 10_000  # Each has its job file read. Beyond this, there are only totals.


def find_workflow(
    wanted: task_runs.Wanted,
    selection: Selection,
    everyone: bool,
    settings: Settings,
    warn: Callable[[str], None],
) -> Workflow:
    """The wanted jobs. Unless `everyone` is meant, the caller's own come before others'."""
    store = Store(settings.store_path).visible()
    with current_ledger(store, warn) as ledger:
        task_runs.gather_workflow(ledger, selection, wanted, settings.tasks.patterns)
        if not everyone:
            task_runs.prefer(ledger, "user", user_name(), wanted.ids)
        if wanted.ids:
            if len(ledger.clusters()) > 1:
                task_runs.prefer(ledger, "cluster", local_cluster(), wanted.ids)
            if not selection.bounded:
                task_runs.drop_earlier_jobs(ledger)
            if missing := task_runs.missing_ids(ledger, wanted.ids):
                warn(f"Left out: no job that matches is known under {listed(missing)}.")
        return _workflow(ledger, selection, settings)


def _workflow(ledger: Ledger, selection: Selection, settings: Settings) -> Workflow:
    def totals_by(key: str) -> dict[str, Totals]:
        groups = roll_up(ledger, settings, [key], selection, tariff_of(settings))
        return {name: totals for (name,), totals in groups.items()}

    def spread(column: str) -> str:
        parts = (
            f"{name}({column}) FILTER (state = 'COMPLETED')" for name in ("min", "median", "max")
        )
        return f"[{', '.join(parts)}]::DOUBLE[]"

    ((runs, users, since, until),) = ledger.db.execute(
        'SELECT count(*), list(DISTINCT "user"), min(begins), max(stops) FROM workflow'
    ).fetchall()
    is_judged = runs <= MOST_JUDGED_RUNS
    rows = task_runs.largest_left_out(ledger, settings.tasks.patterns) if is_judged else []
    left_out = [report_of_row(row, ledger.store, settings) for row in rows]
    task_runs.narrow_to_workflow(ledger)
    by_task = totals_by("task")
    doubts = SiblingDoubts(settings.tasks.patterns)
    tasks = []
    for name, failed_runs, seconds, memory_bytes in ledger.db.execute(
        f"""SELECT coalesce(nullif(task, ''), 'unknown'), count_if(failed),
            {spread("elapsed_seconds")}, {spread("memory_peak_bytes")}
        FROM runs GROUP BY 1 ORDER BY min(begins), 1"""
    ).fetchall():
        too_many = Resources(withheld=f"over {count(MOST_JUDGED_RUNS, 'run')} are not judged")
        spreads = Spread(*seconds), Spread(*memory_bytes)
        task = TaskKind(name, None, by_task[name], failed_runs, *spreads, too_many, None)
        tasks.append(_judged(task, ledger, left_out, doubts, settings) if is_judged else task)
    # A paper names the product, and not the site's word for it.
    sampled = (
        "array_to_string(list_sort(list_distinct([g.model FOR g IN profile.gpu_health])), ' or ')"
    )
    ledger.db.execute(f"""CREATE OR REPLACE VIEW runs AS
        SELECT *, coalesce(nullif({sampled}, ''), gpu_product, gpu_model) AS board FROM workflow
        WHERE (start_unix_seconds IS NULL AND elapsed_seconds = 0
            AND state NOT IN ('COMPLETED', 'PENDING')) IS NOT TRUE""")
    ((runs_of_unknown_gpus,),) = ledger.db.execute(
        "SELECT count(*) FROM runs WHERE gpus IS NULL AND file IS NULL AND elapsed_seconds > 0"
    ).fetchall()
    return Workflow(
        tasks=tasks,
        by_state=totals_by("state"),
        by_gpu_model={n: one for n, one in totals_by("board").items() if one.row()["gpu_hours"]},
        users=sorted(filter(None, users or ())),
        clusters=ledger.clusters(),
        since_unix_seconds=since,
        until_unix_seconds=until,
        runs_of_unknown_gpus=runs_of_unknown_gpus,
    )


def _judged(
    task: TaskKind,
    ledger: Ledger,
    left_out: Sequence[Report],
    doubts: SiblingDoubts,
    settings: Settings,
) -> TaskKind:
    """The task with its suggested resources and its main finding, from its runs' reports."""
    clauses = "WHERE coalesce(nullif(task, ''), 'unknown') = $task ORDER BY begins, id"
    rows = list(run_rows(ledger, clauses, {"task": task.name}, whole=True))
    reports = [report_of_row(row, ledger.store, settings) for row in rows]
    last = reports[-1]["job"]
    # A setting applies to all jobs of its kind, also to those that were not asked about.
    siblings = [run for run in left_out if run["job"]["task"] == task.name]
    needs = Needs.of(reports + siblings, settings.findings, doubts.of_task(last, even_alone=True))
    resources = resources_for(reports, needs, settings.findings)
    for report in reports:
        add_findings(report, settings, needs)
    managers = {report["job"]["workflow_manager"] for report in reports}
    return task._replace(
        manager=managers.pop() if len(managers) == 1 else None,
        resources=resources,
        finding=next(iter(common_findings(reports)), None),
    )

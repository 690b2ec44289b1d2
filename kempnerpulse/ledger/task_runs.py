"""Runs by their kind of task, which the ledger does not store, since a site's patterns change."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.job import check_job_id
from kempnerpulse.core.tasks import task_of

from .database import Ledger, sql_text
from .queries import RULE, run_rows
from .run_row import RunRow
from .selection import Selection

_LONGEST_JOB_SECONDS = 90 * 86400  # Runs of one id that are further apart are of two jobs.
_NEAR_SECONDS = 86400
_MOST_LEFT_OUT = 10  # For each kind of task and each need, since each has its job file read.


class Wanted(NamedTuple):
    """Which of the selected runs belong to a workflow. What is empty leaves none out."""

    ids: Sequence[str] = ()  # Each is an id, or a range of them such as 100-120.
    globs: Sequence[str] = ()  # Of names or of kinds of task.


def _task_table(
    ledger: Ledger,
    source: str,
    parameters: Mapping[str, object],
    patterns: Sequence[str],
    keep: Callable[[str, str], bool],
) -> str:
    """The SQL that joins runs to their `task`, and keeps those whose name and task pass `keep`."""
    pairs = ledger.db.execute(f"SELECT DISTINCT name, {RULE} FROM {source}", parameters).fetchall()
    rows = (
        {"for_name": name, "for_rule": rule, "task": task}
        for name, rule in pairs
        if keep(name or "", (task := task_of(name, rule, patterns).name) or "")
    )
    table = ledger.table_of(rows, dict.fromkeys(("for_name", "for_rule", "task"), "VARCHAR"))
    same = f"name IS NOT DISTINCT FROM for_name AND {RULE} IS NOT DISTINCT FROM for_rule"
    return f"JOIN {table} ON {same}"


def runs_of_task(
    store: Store, cluster: str | None, user: str, task: str, patterns: Sequence[str], most: int
) -> list[RunRow]:
    """A user's latest runs of a kind of task on a cluster: `most` with a profile, and without."""
    where, parameters = Selection(
        filters={"cluster": [cluster or "unknown"], "user": [user]}
    ).where()
    with Ledger(store) as ledger:
        ledger.load()
        source = f"runs WHERE {where}"
        join = _task_table(ledger, source, parameters, patterns, lambda _, its: its == task)
        latest = f"row_number() OVER (PARTITION BY file IS NULL ORDER BY begins DESC) <= {most:d}"
        clauses = f"SEMI {join} WHERE {where} QUALIFY {latest}"
        return list(run_rows(ledger, clauses, parameters, whole=True))


def gather_workflow(
    ledger: Ledger, selection: Selection, wanted: Wanted, patterns: Sequence[str]
) -> None:
    """Make the table `workflow` of the wanted runs, with the further column `task`."""
    where, parameters = selection.where()
    if wanted.ids:
        where += f" AND {_has_id(wanted.ids)}"

    def keep(name: str, task: str) -> bool:
        matches = (fnmatchcase(text, glob) for glob in wanted.globs for text in (name, task))
        return not wanted.globs or any(matches)

    join = _task_table(ledger, f"runs WHERE {where}", parameters, patterns, keep)
    query = f"SELECT runs.*, task FROM runs {join} WHERE {where}"
    ledger.db.execute(f"CREATE TABLE workflow AS {query}", parameters)


def largest_left_out(ledger: Ledger, patterns: Sequence[str]) -> list[RunRow]:
    """The runs that needed most, of the workflow's users and kinds of task, that it leaves out.

    They are of about its time, and so probably samples that a range of ids or a filter cut off.
    """
    tasks = {task for (task,) in ledger.db.execute("SELECT DISTINCT task FROM workflow").fetchall()}
    where = f"""counted AND elapsed_seconds > 0
        AND (cluster, "user") IN (SELECT (cluster, "user") FROM workflow)
        AND stops > (SELECT min(begins) FROM workflow) - {_NEAR_SECONDS}
        AND begins < (SELECT max(stops) FROM workflow) + {_NEAR_SECONDS}
        AND (cluster, id, begins) NOT IN (SELECT (cluster, id, begins) FROM workflow)"""
    join = _task_table(ledger, f"runs WHERE {where}", {}, patterns, lambda _, its: its in tasks)
    needs = (
        "if(state = 'OUT_OF_MEMORY', memory_bytes, memory_peak_bytes)",
        "elapsed_seconds",
        "cpu_seconds / elapsed_seconds",
    )
    is_largest = " OR ".join(
        f"row_number() OVER (PARTITION BY task ORDER BY {need} DESC NULLS LAST) <= {_MOST_LEFT_OUT}"
        for need in needs
    )
    return list(run_rows(ledger, f"{join} WHERE {where} QUALIFY {is_largest}", {}, whole=True))


def narrow_to_workflow(ledger: Ledger) -> None:
    """Leave only the workflow in the view `runs`."""
    ledger.db.execute("CREATE OR REPLACE VIEW runs AS FROM workflow")


def prefer(ledger: Ledger, column: str, value: str | None, ids: Sequence[str]) -> None:
    """Narrow a workflow to the runs with a value, if it has any.

    An id that was named by itself is meant, so its runs give way only to others of that id.
    """
    named = [text for text in ids if not _range(text)]
    is_named = f"coalesce({_has_id(named)}, false)" if named else "false"
    preferred = f'FROM workflow WHERE "{column}" = $value'
    ledger.db.execute(
        f"""DELETE FROM workflow WHERE "{column}" IS DISTINCT FROM $value
        AND if({is_named}, id IN (SELECT id {preferred}), EXISTS ({preferred}))""",
        {"value": value},
    )


def drop_earlier_jobs(ledger: Ledger) -> None:
    """Narrow a workflow to the latest job of each id that Slurm has used again."""
    ledger.db.execute(f"""DELETE FROM workflow WHERE EXISTS (FROM workflow later
        WHERE later.number = workflow.number AND later.number >= 0
            AND later.cluster IS NOT DISTINCT FROM workflow.cluster
            AND later.submit_unix_seconds > workflow.stops + {_LONGEST_JOB_SECONDS})""")


def missing_ids(ledger: Ledger, ids: Sequence[str]) -> list[str]:
    """Those of the ids and ranges under which a workflow has no run."""
    found = ledger.db.execute("SELECT DISTINCT id, raw_id, number FROM workflow").fetchall()
    names = {str(name) for row in found for name in row}

    def is_there(text: str) -> bool:
        span = _range(text)
        return any(number in span for *_, number in found) if span else text in names

    return [text for text in ids if not is_there(text)]


def _range(text: str) -> range | None:
    if not (span := re.fullmatch(r"([0-9]{1,15})-([0-9]{1,15})", text)):
        return None
    first, last = map(int, span.groups())
    if first > last:
        raise KpulseError(f"The range {text} runs backwards. Write it as {last}-{first}.")
    return range(first, last + 1)


def _has_id(ids: Sequence[str]) -> str:
    """The SQL that is true of the runs of these ids, of their members, and of these ranges."""
    tests = [f"number BETWEEN {span[0]} AND {span[-1]}" for span in map(_range, ids) if span]
    if listed := ", ".join(sql_text(check_job_id(text)) for text in ids if not _range(text)):
        tests += (f"{name} IN ({listed})" for name in ("id", "raw_id", "CAST(number AS VARCHAR)"))
    return f"({' OR '.join(tests)})"

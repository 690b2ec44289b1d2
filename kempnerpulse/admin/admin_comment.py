"""Putting Jobstats' summary of each profiled job into Slurm's accounting, after a sync."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.files import LedgerFiles
from kempnerpulse.ledger.queries import current_ledger, run_rows
from kempnerpulse.ledger.run_row import RunRow
from kempnerpulse.reports.build import report_of_row
from kempnerpulse.reports.clusters import local_cluster
from kempnerpulse.sources.slurm.client import run_slurm
from kempnerpulse.views.export.as_jobstats import summary_of

_FIRST_RELEASE = (23, 2)  # 22.05 puts the value in lower case, and earlier ones cannot set it.
_LOOK_BACK_SECONDS = 2 * 86400  # For job files that come late, and for passes that failed.
_PATIENCE_SECONDS = 240  # The next sync goes on.
_LONGEST_VALUE = 65535
_DUE = """WHERE counted AND cluster = $cluster AND profile.source = 'hooks' AND stops >= $since
    AND accounting.end_unix_seconds IS NOT NULL AND state NOT IN ('REQUEUED', 'RESIZING')"""


def write_comments(settings: Settings, since: float | None, warn: Callable[[str], None]) -> int:
    """Write the summaries of the runs that ended lately, or after `since`. Returns how many."""
    _require_release()
    cluster, store = local_cluster() or "", Store(settings.store_path)
    began = time.time()
    files = LedgerFiles(store, settings.private)
    state, due = files.commented(cluster), files.comments_due_since
    with as_service_account(settings), current_ledger(store, warn) as ledger:
        earlier = state.read()
        asked = began if since is None else since
        since = min(asked, due.read().get(cluster, began), began - _LOOK_BACK_SECONDS)
        due.write(due.read() | {cluster: since})
        # The latest first, so that no backlog and no old record holds up today's jobs.
        wanted = {"cluster": cluster, "since": since}
        recent = list(run_rows(ledger, f"{_DUE} ORDER BY stops DESC", wanted))
    done = {file: 1 for run in recent if (file := run["file"]) and file in earlier}
    written = 0
    try:
        for run in recent:
            if time.time() - began > _PATIENCE_SECONDS:
                warn("Some jobs are left for the next sync to write their AdminComment.")
                break
            if run["file"] and run["file"] not in done:
                with as_service_account(settings):
                    report = report_of_row(run, store, settings)
                if report["profiled"] and not report["missing_nodes"]:  # A node may yet report.
                    written += _write(run, summary_of(report))
                    done[run["file"]] = 1
        else:
            with as_service_account(settings):
                due.write({name: at for name, at in due.read().items() if name != cluster})
    finally:
        with as_service_account(settings):
            state.write(done)
    return written


def _require_release() -> None:
    printed = run_slurm("sacctmgr", "--version").strip()
    found = re.search(r"(\d+)\.(\d+)", printed)
    if not found or (int(found[1]), int(found[2])) < _FIRST_RELEASE:
        raise KpulseError(
            f"No AdminComment is written, since {printed} would damage it. Upgrade to Slurm "
            "23.02 or later, or unset jobstats.write_admin_comment."
        )


def _write(run: RunRow, value: str) -> bool:
    """Write a value, unless the record has any or is another run's. True if it was written.

    sacctmgr changes the records that sacct lists for an id: those of its latest run. The id is
    the one with its task or component, since a bare number would stand for them all.
    """
    listed = run_slurm("sacct", "-anPX", f"--jobs={run['id']}", "--format=Start,AdminComment")
    is_free = listed.splitlines() == [f"{run['start_unix_seconds']:.0f}|"]
    if is_free and len(value) <= _LONGEST_VALUE:
        where = f"jobid={run['id']}", f"cluster={run['cluster']}"
        run_slurm(
            "sacctmgr", "-i", "modify", "job", "where", *where, "set", f"AdminComment={value}"
        )
        return True
    return False

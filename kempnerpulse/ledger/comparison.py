"""Comparing the ledger with Slurm's accounting, run by run, and reading again what differs.

If every run has the same account, user, times and seconds on both sides, then so has every day of
every account. Comparing the runs also finds errors that would cancel out in a sum.
"""

from __future__ import annotations

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, TypedDict

from kempnerpulse.archive.store.atomic import as_service_account
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.sources.sacct.query import History

from .database import Ledger, read_parquet
from .files import LedgerFiles
from .queries import current_ledger
from .resolve import resolve_facts
from .staging import staged

COMPARED_DAYS = 35  # Each day. That is a month, and the days that it takes to bill it.
_IN_FLIGHT_SECONDS = 10  # A record takes this long from the controller to the database.
_LATE_SYNC_SECONDS = 3600  # What a sync should have read longer ago than this counts as missing.
_MOST_NAMED_JOBS = 1000
_MOST_PURGED_JOBS_ASKED = 1000
# Each side's runs, with a row for each id and start, from the ledger's `rows`. Where Slurm
# tracks no GPUs, the ledger has the profile's count, which is no difference.
_RUNS = """
    SELECT id, coalesce(accounting.start_unix_seconds, start_unix_seconds) AS start,
        {{
            'account': arg_max(account, stops), 'user': arg_max("user", stops),
            'start_unix_seconds': min(begins), 'stop_unix_seconds': max(stops),
            'core_seconds': sum(core_seconds)::DOUBLE,
            'gpu_seconds': sum(if(accounting.id IS NOT NULL AND coalesce(accounting.gpus, 0) = 0,
                0, gpu_seconds))::DOUBLE
        }} AS figures,
        bool_or(accounting.id IS NOT NULL) AS accounted,
        coalesce(bool_or(accounting.state IN ('RUNNING', 'SUSPENDED')), false) AS ongoing,
        coalesce(bool_or(state IN ('REQUEUED', 'PREEMPTED', 'NODE_FAIL')), false) AS requeued,
        min(submit_unix_seconds) AS submitted, count(accounting.id) AS sizes
    FROM {rows} WHERE counted AND start_unix_seconds IS NOT NULL GROUP BY ALL"""


class RunFigures(TypedDict):
    """What one side says of a run. The parts of a resized job are one run here."""

    account: str | None
    user: str | None
    start_unix_seconds: float
    stop_unix_seconds: float  # Of a run that goes on, how far it is known.
    core_seconds: float | None
    gpu_seconds: float | None


class DifferingJob(TypedDict):
    """A job, and those of its runs on each side that the other side does not have alike."""

    id: str
    ledger: list[RunFigures]
    slurm: list[RunFigures]


class DayDifference(TypedDict):
    """How much more the ledger has than Slurm, for one account on one local day."""

    day: str
    account: str | None
    core_seconds: float
    gpu_seconds: float


class Comparison(TypedDict):
    """How the ledger compares with one cluster's accounting."""

    cluster: str
    since_unix_seconds: float | None  # None is all of Slurm's history.
    until_unix_seconds: float
    runs: int  # Slurm's, in that period.
    purged_runs: int  # Only in the ledger, and older than all that Slurm still has.
    mended_jobs: int
    differing_jobs: int
    jobs: list[DifferingJob]  # The latest of those.
    days: list[DayDifference]


class _Period(NamedTuple):
    """The Unix times that bound a comparison."""

    since: float
    until: float
    synced: float  # The ledger need not know yet what happened after this.


class _Found(NamedTuple):
    """A comparison, and the ids that Slurm may be asked for next."""

    comparison: Comparison
    differing_ids: set[str]
    purge_test_ids: list[str]  # Those that show whether Slurm has purged what it seems to have.


def compare(
    settings: Settings,
    history: History,
    since: float | None = None,
    until: float | None = None,
    mend: bool = False,
) -> Comparison:
    """How the runs between two Unix times differ. With `mend`, that is after reading those again.

    `history` must have accounting. Without `since`, it begins where the first sync did.
    """
    store = Store(settings.store_path)
    cluster = history.cluster or ""
    now = time.time()
    with as_service_account(settings):
        files = LedgerFiles(store)
        synced = max(files.synced_until.read().get(cluster, now), now - _LATE_SYNC_SECONDS)
        if since is None:
            since = first_synced_time(store, cluster)
    until = now if until is None else min(until, now)
    period = _Period(since, until, min(synced, now) - _IN_FLIGHT_SECONDS)

    with ExitStack() as stack:
        in_period, _ = stack.enter_context(staged(history.runs(since or None, until), settings))
        found = _find_differences(settings, cluster, period, [in_period.name])
        # A job that seems purged may only have been moved out of the period.
        ids = {*found.purge_test_ids, *(found.differing_ids if mend else ())}
        by_id, records = stack.enter_context(staged(history.runs_by_id(ids), settings))
        if not records:
            return found.comparison
        if mend:
            with as_service_account(settings), Ledger(store, settings.private) as ledger:
                ledger.add_accounting(by_id.name)
                ledger.save()
        after = _find_differences(settings, cluster, period, [in_period.name, by_id.name])
    if mend:
        after.comparison["mended_jobs"] = len(found.differing_ids - after.differing_ids)
    return after.comparison


def first_synced_time(store: Store, cluster: str, for_repair: bool = False) -> float:
    """The Unix time from which a cluster's runs were read. Older ones were left out on purpose.

    The first release did not note it. There it is taken from the earliest run that it stored, and
    leaves room for records that came late.
    """
    files = LedgerFiles(store)
    known = files.synced_since.read()
    if cluster in known or cluster not in files.synced_until.read():
        return known.get(cluster, 0)
    with Ledger(store, for_repair=for_repair) as ledger:
        ledger.load()
        earliest = "SELECT min(stops) FROM runs WHERE cluster = ? AND accounting.id IS NOT NULL"
        ((stop,),) = ledger.db.execute(earliest, [cluster]).fetchall()
    return float(min(stop or math.inf, time.time() - COMPARED_DAYS * 86400))


def _find_differences(
    settings: Settings, cluster: str, period: _Period, staged_paths: Sequence[str]
) -> _Found:
    """Compare the ledger, as every command sees it, with the staged records alone."""
    store = Store(settings.store_path)
    with as_service_account(settings), tempfile.TemporaryDirectory(prefix="kpulse-") as scratch:
        slurm_runs = Path(scratch, "slurm.parquet")
        with Ledger(store) as slurm:  # It loads none of the ledger's files.
            for path in staged_paths:
                slurm.add_accounting(path)
            resolve_facts(slurm.db, [])
            slurm.export(_RUNS.format(rows="resolved"), slurm_runs)
        # Unreadable job files are not this function's to report.
        with current_ledger(store, lambda _: None) as ledger:
            ledger.db.execute(f"CREATE VIEW slurm AS FROM {read_parquet([slurm_runs])}")
            query = Path(__file__).with_name("comparison.sql").read_text()
            query = query.replace("{{ledger_runs}}", _RUNS.format(rows="comparable"))
            ledger.db.execute(query, {"cluster": cluster, **period._asdict()})
            return _summarise(ledger, cluster, period)


def _summarise(ledger: Ledger, cluster: str, period: _Period) -> _Found:
    """What the table `pairs` shows."""
    ((runs, purged_runs),) = ledger.db.execute("""
        SELECT count(theirs) FILTER (verdict <> 'too new'), count(*) FILTER (verdict = 'purged')
        FROM pairs""").fetchall()
    purged = ledger.db.execute(f"""
        SELECT id FROM pairs WHERE verdict = 'purged'
        ORDER BY start DESC LIMIT {_MOST_PURGED_JOBS_ASKED}""").fetchall()
    # If Slurm still has runs from before the period, it has purged none in it.
    earlier = """SELECT id FROM runs WHERE cluster = ? AND accounting.end_unix_seconds < ?
        ORDER BY stops DESC LIMIT 20"""
    if purged:
        purged += ledger.db.execute(earlier, [cluster, period.since]).fetchall()
    ids: set[str] = set()
    named: dict[str, DifferingJob] = {}
    days = _DayDifferences(period)
    for row in ledger.rows("FROM pairs WHERE verdict = 'differs' ORDER BY start DESC, id", {}):
        ids.add(row["id"])
        days.add(row["ours"], 1)
        days.add(row["theirs"], -1)
        if row["id"] in named or len(named) < _MOST_NAMED_JOBS:
            job = named.setdefault(row["id"], DifferingJob(id=row["id"], ledger=[], slurm=[]))
            if row["ours"]:
                job["ledger"].append(row["ours"])
            if row["theirs"]:
                job["slurm"].append(row["theirs"])
    comparison = Comparison(
        cluster=cluster,
        since_unix_seconds=period.since or None,
        until_unix_seconds=min(period.until, period.synced + _IN_FLIGHT_SECONDS),
        runs=runs,
        purged_runs=purged_runs,
        mended_jobs=0,
        differing_jobs=len(ids),
        jobs=list(named.values()),
        days=days.rows(),
    )
    return _Found(comparison, ids, [job_id for (job_id,) in purged])


class _DayDifferences:
    """The seconds of runs, added or subtracted by local day and account."""

    def __init__(self, period: _Period) -> None:
        self._period = period
        self._core_seconds: defaultdict[tuple[date, str], float] = defaultdict(float)
        self._gpu_seconds: defaultdict[tuple[date, str], float] = defaultdict(float)

    def add(self, run: RunFigures | None, sign: int) -> None:
        """Count a run, split over its days by time as a statement would split it."""
        if run is None:
            return
        for day, share in self._shares(run["start_unix_seconds"], run["stop_unix_seconds"]):
            key = day, run["account"] or ""
            self._core_seconds[key] += sign * share * (run["core_seconds"] or 0)
            self._gpu_seconds[key] += sign * share * (run["gpu_seconds"] or 0)

    def rows(self) -> list[DayDifference]:
        """The days and accounts whose sums are not zero."""
        rows = (
            DayDifference(
                day=day.isoformat(),
                account=account or None,
                core_seconds=round(self._core_seconds[day, account], 3),
                gpu_seconds=round(self._gpu_seconds[day, account], 3),
            )
            for day, account in sorted(self._core_seconds)
        )
        return [row for row in rows if row["core_seconds"] or row["gpu_seconds"]]

    def _shares(self, start: float, stop: float) -> Iterator[tuple[date, float]]:
        """Each day of a run that lies in the period, and the share of the run in it."""
        begins = max(start, self._period.since)
        last = min(stop, self._period.until)
        while begins < last:
            day = date.fromtimestamp(begins)
            midnight = datetime.combine(day + timedelta(days=1), datetime.min.time()).timestamp()
            yield day, (min(midnight, last) - begins) / (stop - start)
            begins = midnight

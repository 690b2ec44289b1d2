"""Making entries in the books: closing and reopening months, adjusting, and moving jobs."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

from kempnerpulse.archive.store.atomic import as_service_account, replacing
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core import units
from kempnerpulse.core.caller import user_name
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.database import Ledger
from kempnerpulse.ledger.files import unique_name
from kempnerpulse.ledger.pricing.tariff import Tariff
from kempnerpulse.ledger.pricing.zone import site_zone
from kempnerpulse.ledger.verify import verify

from .books import Adjusted, Books, Closed, Entry, EntryHead, Reassigned, Reopened, checksum_of
from .job_charges import charges_now, is_job
from .model import VERSION, Closing, MonthBills, cents
from .months import shifted, written
from .open_month import billed_ledger, late_unpriced, open_month

_LONGEST_JOB_SECONDS = 90 * 86400  # Runs of one id that are further apart are of two jobs.
_CLOCK_SLACK_SECONDS = 120  # A job file's start may give way to accounting's.


class Clerk:
    """Makes entries for an admin. Each is checked against the books that it is added to."""

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._store = Store(settings.store_path)
        self._warn = warn
        with as_service_account(settings):
            self._store.require()
        if not Store.writable(settings).is_configured(settings):
            raise KpulseError(
                f"Only admins may change the books: root, or the owner of {self._store.root}."
            )
        # Under sudo, the person is more telling than root.
        self._author = (os.getuid() == 0 and os.environ.get("SUDO_USER")) or user_name()

    def close(self, month: str, accept_late_unpriced: bool) -> MonthBills | None:
        """Freeze a month, and return it. None if it is closed already."""
        with as_service_account(self._settings):
            books = Books(self._store)
        if month in books.closed:
            return None
        self._require_verified(month, books)
        closed: list[MonthBills] = []

        def entry(books: Books) -> Entry | None:
            closed.clear()
            if month in books.closed:
                return None
            with billed_ledger(self._store, books, self._warn) as ledger:
                bills = open_month(month, ledger, books, self._settings)
                _require_priced(bills, accept_late_unpriced)
                closed.append(bills)
                return self._freeze(bills, ledger, books)

        self._append(entry)
        return closed[0] if closed else None

    def reopen(self, month: str, reason: str) -> None:
        """Take a closing back. Its files stay."""

        def entry(books: Books) -> Entry:
            if month not in books.closed:
                raise KpulseError(f"{month} is not closed.")
            if (following := shifted(month, 1)) in books.closed:
                raise KpulseError(
                    f"{following} is closed too, and may carry corrections of {month}. Reopen "
                    f"{shifted(books.first_open(month), -1)} first."
                )
            return Reopened(**self._head(month), event="reopen", reason=reason)

        self._append(entry)

    def adjust(self, month: str, account: str, amount: float, reason: str) -> None:
        """Add a charge, or with a negative amount a credit, to an open month."""

        def entry(books: Books) -> Entry:
            _require_open(month, books)
            head = self._head(month)
            return Adjusted(**head, event="adjust", account=account, amount=amount, reason=reason)

        with as_service_account(self._settings):
            books = Books(self._store)
            _require_open(month, books)
            with billed_ledger(self._store, books, self._warn) as ledger:
                self._warn_if_unknown(account, ledger)
        self._append(entry)

    def reassign(
        self, month: str, job: str, cluster: str | None, account: str, reason: str
    ) -> None:
        """Bill a job to another account. What was billed in closed months is corrected."""

        def entry(books: Books) -> Entry:
            _require_open(month, books)
            zone = site_zone(self._settings)
            _, until = books.bounds(month, zone)
            with billed_ledger(self._store, books, self._warn) as ledger:
                found = _find_job(ledger, job, cluster, until, month)
                self._warn_if_unknown(account, ledger)
            if found.accounts == [account]:
                raise KpulseError(f"Job {job} is billed to {account} already.")
            return Reassigned(
                **self._head(month),
                event="reassign",
                account=account,
                reason=reason,
                job=job,
                cluster=found.cluster,
                user=found.user,
                former_account=next(name for name in found.accounts if name != account),
                months=_billed_in(found, books, zone),
                since_unix_seconds=found.begins - _CLOCK_SLACK_SECONDS,
                until_unix_seconds=found.begins + _LONGEST_JOB_SECONDS,
            )

        self._append(entry)

    def _append(self, make: Callable[[Books], Entry | None]) -> None:
        """Add the entry that `make` gives, and make it afresh whenever another comes between."""
        with as_service_account(self._settings):
            while True:
                books = Books(self._store)
                books.prepare(self._settings.private)
                if (entry := make(books)) is None or books.append(entry):
                    return

    def _head(self, month: str) -> EntryHead:
        return EntryHead(
            format_version=VERSION, unix_seconds=time.time(), author=self._author, month=month
        )

    def _require_verified(self, month: str, books: Books) -> None:
        zone = site_zone(self._settings)
        since, until = books.bounds(month, zone)
        if time.time() < until:
            raise KpulseError(
                f"{month} is not over until {written(until, zone)}, so it stays open."
            )
        if not verify(self._settings, since, until, mend=False)["ok"]:
            raise KpulseError(
                f"{month} stays open, since the ledger does not verify. Run `kpulse sync`. Then "
                f"`kpulse verify --since {month} --until {shifted(month, 1)}` shows what differs."
            )

    def _freeze(self, bills: MonthBills, ledger: Ledger, books: Books) -> Closed:
        """Write a month's two files, and return the entry that would make them count."""
        month = bills["month"]
        head = self._head(month)
        day = written(head["unix_seconds"], site_zone(self._settings))[:10]
        bills["closed"] = Closing(unix_seconds=head["unix_seconds"], day=day, author=self._author)
        name = f"{month}-{unique_name()}"
        bounds = bills["since_unix_seconds"], bills["until_unix_seconds"]
        charges = charges_now(ledger, Tariff(bills["tariff"]), month, *bounds)
        with replacing(books.month_file(name, ".parquet")) as temporary:
            ledger.export(f"FROM {charges} UNION ALL BY NAME FROM changes", temporary)
        with replacing(books.month_file(name, ".json")) as temporary:
            temporary.write_text(json.dumps(bills, allow_nan=False))
        return Closed(
            **head,
            event="close",
            name=name,
            checksums={
                end: checksum_of(books.month_file(name, end)) for end in (".json", ".parquet")
            },
            since_unix_seconds=bounds[0],
            until_unix_seconds=bounds[1],
            total=sum(cents(bill["own_total"]) for bill in bills["accounts"]) / 100,
        )

    def _warn_if_unknown(self, account: str, ledger: Ledger) -> None:
        has_runs = ledger.db.execute("SELECT 1 FROM runs WHERE account = ? LIMIT 1", [account])
        if not has_runs.fetchall() and account not in ledger.files.account_parents.read():
            self._warn(f"Warning: neither Slurm nor any job has the account {account!r}.")


def _require_open(month: str, books: Books) -> None:
    if month in books.closed:
        raise KpulseError(f"{month} is closed. Put this into {books.first_open(month)}.")


def _require_priced(bills: MonthBills, accept_late: bool) -> None:
    month = bills["month"]
    tops = [bill for bill in bills["accounts"] if bill["parent"] is None]
    unpriced = {
        "GPU": sum(bill["unpriced_gpu_hours"] for bill in tops),
        "shard": sum(bill["unpriced_shard_hours"] for bill in tops),
        "core": sum(bill["unpriced_core_hours"] for bill in tops),
    }
    if amounts := [units.hours(hours, kind) for kind, hours in unpriced.items() if hours]:
        raise KpulseError(
            f"{month} stays open, since {' and '.join(amounts)} are unpriced. Give them a rate, "
            f"which may be 0. To find them: kpulse accounts --since {month} --until "
            f"{shifted(month, 1)} --by partition,gpu-model"
        )
    if bills["late_unpriced_hours"] and not accept_late:
        late = "; ".join(late_unpriced(bills))
        raise KpulseError(
            f"{month} stays open, since {late}. Charge them with `kpulse bill adjust`, and "
            "add --accept-late-unpriced."
        )


class _Job(NamedTuple):
    """A job with all its runs."""

    cluster: str | None
    user: str | None
    accounts: list[str]
    begins: float
    stops: float


def _billed_in(job: _Job, books: Books, zone: tzinfo | None) -> list[str]:
    """The open months that have a job's hours, or the corrections of them."""
    month = written(job.begins, zone)[:7]
    last = written(max(job.begins, job.stops - 1), zone)[:7]
    months = set()
    while month <= last:
        months.add(books.first_open(month))
        month = shifted(month, 1)
    return sorted(months)


def _find_job(ledger: Ledger, job: str, cluster: str | None, until: float, month: str) -> _Job:
    """The last job with an id that began before a time."""
    query = f"""
        SELECT cluster, max("user"), list_sort(list(DISTINCT coalesce(account, 'unknown'))),
            min(begins), max(coalesce(stops, begins))
        FROM (
            SELECT cluster, "user", account, begins, stops FROM runs
            WHERE counted AND {is_job("$job")} AND begins < $until
                AND ($cluster IS NULL OR cluster = $cluster)
            QUALIFY begins > max(begins) OVER (PARTITION BY cluster) - {_LONGEST_JOB_SECONDS}
                AND "user" IS NOT DISTINCT FROM arg_max("user", begins) OVER (PARTITION BY cluster)
        ) GROUP BY 1 ORDER BY 1"""
    found = ledger.db.execute(query, {"job": job, "until": until, "cluster": cluster}).fetchall()
    if not found:
        raise KpulseError(f"The ledger has no job {job} that began by the end of {month}.")
    if len(found) > 1:
        names = " and ".join(str(row[0]) for row in found)
        raise KpulseError(f"{names} each have a job {job}. Choose one with --cluster.")
    return _Job(*found[0])

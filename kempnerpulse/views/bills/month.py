"""A month's bills, from its record if it is closed, and else from the ledger."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core import units
from kempnerpulse.core.config import Settings
from kempnerpulse.ledger.billing.books import Books
from kempnerpulse.ledger.billing.job_charges import Appendix, charges_now
from kempnerpulse.ledger.billing.open_month import billed_ledger, late_unpriced, open_month
from kempnerpulse.ledger.database import Ledger, read_parquet
from kempnerpulse.ledger.pricing.tariff import Tariff
from kempnerpulse.ledger.queries import require_admin
from kempnerpulse.ledger.rollup import count_undated
from kempnerpulse.ledger.selection import Selection

from .sheet import Bills


@contextmanager
def month_bills(
    month: str, settings: Settings, with_jobs: bool, warn: Callable[[str], None]
) -> Iterator[Bills]:
    """A month's bills. Those of a closed month need neither the ledger nor today's rates."""
    store = Store(settings.store_path)
    require_admin(store)
    books = Books(store)
    if month in books.closed:
        record = books.record(month)
        source = read_parquet([books.checked_file(month, ".parquet")]) if with_jobs else None
        with Ledger(store) as empty:
            yield Bills(
                record, record["accounts"], Appendix(empty, month, source) if source else None
            )
        return
    with billed_ledger(store, books, warn) as ledger:
        record = open_month(month, ledger, books, settings)
        if undated := count_undated(ledger, Selection()):
            warn(f"Left out of every month: {units.count(undated, 'run')} without a date.")
        for words in late_unpriced(record):
            warn(f"UNPRICED: {words}.")
        appendix = None
        if with_jobs:
            bounds = record["since_unix_seconds"], record["until_unix_seconds"]
            appendix = Appendix(
                ledger, month, charges_now(ledger, Tariff(record["tariff"]), month, *bounds)
            )
        yield Bills(record, record["accounts"], appendix)

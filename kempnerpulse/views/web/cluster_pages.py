"""The pages of `kpulse top`, `kpulse bill show` and `kpulse dashboard`."""

from __future__ import annotations

import re
import time

import flask

from kempnerpulse.analytics.workload import Workload, as_provider_errors
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.ledger.pricing.tariff import tariff_of
from kempnerpulse.ledger.queries import require_admin, warn_of_unmatched
from kempnerpulse.ledger.selection import Selection, parse_moment
from kempnerpulse.reports.top.look import GROUPINGS, look_at_cluster, sees_only_own_jobs
from kempnerpulse.views.bills.as_html import bills_page
from kempnerpulse.views.bills.month import month_bills
from kempnerpulse.views.html import dashboard as dashboard_page
from kempnerpulse.views.phrases import SIMULATED
from kempnerpulse.views.sections import top
from kempnerpulse.views.sections.model import Link

from .visit import TABLE_COLUMNS, Visit, page

_MOST_ROWS = 200
_DEFAULT_SINCE = "30d"


def now(visit: Visit) -> str:
    """The running jobs, the most wasteful first."""
    by = visit.text("by") if visit.text("by") in GROUPINGS else None
    look = look_at_cluster(visit.settings, visit.selection().filters, by)
    if sees_only_own_jobs(visit.settings):
        visit.warn("This site is private: you see only your own jobs.")
    if by:
        table = top.groups_section(by, look.groups[:_MOST_ROWS])
    else:
        table = top.jobs_section(look.jobs[:_MOST_ROWS], TABLE_COLUMNS)
    notes = [*table.notes, *top.power_legend([look.total, *look.jobs])]
    if more := len(look.groups or look.jobs) - len(table.rows):
        notes.append(f"{more:,} more waste less than these.")
    return page(
        "now.html",
        form=visit.form("account", "user", "partition", "by"),
        facts=top.totals_line(look.total).split(" · "),
        simulated=SIMULATED if look.total["simulated"] else None,
        table=table._replace(title="The most wasteful first", notes=notes),
    )


def account(visit: Visit, account: str) -> str:
    """An account's statement: its dashboard or, with `month`, its bill for that month."""
    require_admin(visit.store)
    if month := visit.text("month"):
        return _bill(visit, account, month)
    selection = visit.selection(_DEFAULT_SINCE)
    selection = selection._replace(filters={**selection.filters, "account": [account]})
    bills = []
    if tariff_of(visit.settings).rate_keys:
        this_month = time.strftime("%Y-%m")
        last_month = time.strftime("%Y-%m", time.localtime(parse_moment(this_month) - 1))
        bills = [
            (f"Bill for {one}", Link("account", {"account": account, "month": one}))
            for one in (this_month, last_month)
        ]
    return _dashboard(visit, selection, ["user", "partition"], bills)


def dashboard(visit: Visit) -> str:
    """The cluster's dashboard, of the last thirty days unless the address says otherwise."""
    require_admin(visit.store)
    selection = visit.selection(_DEFAULT_SINCE)
    return _dashboard(visit, selection, ["account", "user", "partition", "gpu_model"], [])


def _dashboard(
    visit: Visit, selection: Selection, fields: list[str], links: list[tuple[str, Link]]
) -> str:
    form = visit.form("since", "until", *fields, since=_DEFAULT_SINCE)
    filters = {name: values for name, values in selection.filters.items() if values}
    workload = Workload(
        visit.store.root,
        filters,
        selection.since,
        selection.until,
        config=visit.config,
        warn=visit.warn,
    )
    with as_provider_errors(), workload:
        warn_of_unmatched(workload.ledger, selection, visit.warn)
        if not workload.exists(workload.runs):
            return page("refusal.html", reason="No job matches the filters and dates.", form=form)
        return dashboard_page.dashboard(workload, None, form, links)


def _bill(visit: Visit, account: str, month: str) -> str:
    if not re.fullmatch(r"(19[7-9][0-9]|2[0-9]{3})-(0[1-9]|1[0-2])", month):
        flask.abort(400, f"{month!r} is not a month. Write it as 2026-10.")
    with month_bills(month, visit.settings, True, visit.warn) as bills:
        if not (own := [bill for bill in bills.accounts if bill["account"] == account]):
            raise KpulseError(f"The account {account!r} has no bill in {month}.")
        return bills_page(bills._replace(accounts=own))

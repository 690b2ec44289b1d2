"""Bills for programs: JSON with a row for each account, and CSV with one for each line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Literal, TextIO

from kempnerpulse.ledger.billing.model import AccountBill, cents
from kempnerpulse.views.export import as_csv, as_json
from kempnerpulse.views.formats import Listing

from .sheet import Bills

_CSV_COLUMNS = (
    *("account", "bill_month", "provisional", "kind", "month", "user", "description", "item"),
    *("quantity", "unit", "rate", "amount", "currency", "jobs", "author", "parent", "timezone"),
    *("subaccount_total", "job_core_hours", "job_gpu_hours", "job_cost", "simulated"),
)
_UNPRICED: dict[
    str, Literal["unpriced_gpu_hours", "unpriced_shard_hours", "unpriced_core_hours"]
] = {
    "GPU-hours": "unpriced_gpu_hours",
    "shard-hours": "unpriced_shard_hours",
    "core-hours": "unpriced_core_hours",
}


def write_json(bills: Bills, out: TextIO) -> None:
    """Write a list with each account's bill."""
    month = bills.month
    head = {
        "month": month["month"],
        "provisional": not month["closed"],
        "closed": month["closed"],
        "since": month["since"],
        "until": month["until"],
        "since_unix_seconds": month["since_unix_seconds"],
        "until_unix_seconds": month["until_unix_seconds"],
        "timezone": month["timezone"],
        "currency": month["currency"],
        "issuer": month["issuer"],
    }

    def row(bill: AccountBill) -> Mapping[str, object]:
        jobs = {"jobs": list(bills.jobs_of(bill["account"]))} if bills.jobs_of else {}
        return {**bill, **head, **jobs}

    as_json.write_listing(Listing(map(row, bills.accounts), lambda _: None, long=True), out)


def write_csv(bills: Bills, out: TextIO) -> None:
    """Write a row for each line. The column `amount` adds up to what is due, each cent once."""
    month = bills.month
    beneath = defaultdict(list)
    for bill in month["accounts"]:
        beneath[bill["parent"]].append(bill)
    rows = (
        dict.fromkeys(_CSV_COLUMNS)
        | {"account": bill["account"], "parent": bill["parent"], "simulated": bill["simulated"]}
        | {
            "bill_month": month["month"],
            "month": month["month"],
            "provisional": not month["closed"],
        }
        | {"currency": month["currency"], "timezone": month["timezone"]}
        | own
        for bill in bills.accounts
        for own in _csv_rows(bill, beneath[bill["account"]], bills)
    )
    as_csv.write_csv(_CSV_COLUMNS, rows, out)


def _csv_rows(
    bill: AccountBill, beneath: list[AccountBill], bills: Bills
) -> Iterator[dict[str, object]]:
    for line in bill["lines"]:
        amount = Decimal(cents(line["amount"])).scaleb(-2)
        column = "subaccount_total" if line["kind"] == "subaccount" else "amount"
        yield {**line, "jobs": " ".join(line["jobs"]), "amount": None, column: amount}
    for unit, key in _UNPRICED.items():
        if hours := round(bill[key] - sum(child[key] for child in beneath), 6):
            yield {
                "kind": "unpriced",
                "description": "No rate applies",
                "quantity": hours,
                "unit": unit,
            }
    for job in bills.jobs_of(bill["account"]) if bills.jobs_of else ():
        yield {
            "kind": "job",
            "user": job["user"],
            "description": job["name"],
            "jobs": job["id"],
            "job_core_hours": job["core_hours"],
            "job_gpu_hours": job["gpu_hours"],
            "job_cost": job["cost"],
        }

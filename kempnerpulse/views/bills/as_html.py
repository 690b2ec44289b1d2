"""Bills as one HTML page, on which each account begins a new sheet of paper."""

from __future__ import annotations

import io
from typing import TextIO

from kempnerpulse.views.html.page import render

from .sheet import Bills, sheets


def write_bills(bills: Bills, out: TextIO) -> None:
    """Write the page, in UTF-8 whatever the locale."""
    if isinstance(out, io.TextIOWrapper):
        out.reconfigure(encoding="utf-8", errors="replace")
    out.write(bills_page(bills))


def bills_page(bills: Bills) -> str:
    """The page, which stands alone."""
    names = [bill["account"] for bill in bills.accounts]
    title = f"Statement for {names[0]}" if len(names) == 1 else "Statements"
    return render("bill.html", title=f"{title}, {bills.month['month']}", sheets=sheets(bills))

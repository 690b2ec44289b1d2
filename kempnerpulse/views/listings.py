"""The output of `kpulse accounts` and `kpulse jobs`, in any of the formats for tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from kempnerpulse.archive.store.atomic import replacing
from kempnerpulse.archive.store.paths import distinct_names
from kempnerpulse.ledger.queries import ListedRun
from kempnerpulse.ledger.rollup import Label, Totals
from kempnerpulse.ledger.selection import FILTERS

from .formats import Listing, write_listing
from .statement import Statement, StatementLine, unknown_energy
from .terminal.accounts import show_jobs, show_statement
from .terminal.screen import Screen

NOTES_FILE = "factors.txt"


def write_jobs(
    runs: Sequence[ListedRun],
    sorted_by: str,
    several_clusters: bool,
    output_format: str,
    out: TextIO,
) -> None:
    """Write a list of runs, which is sorted by the column `sorted_by`."""
    listing = Listing(
        runs,
        lambda out: show_jobs(runs, sorted_by, several_clusters, Screen(out)),
        ["id", *FILTERS],
    )
    write_listing(listing, output_format, out)


def write_statement(
    statement: Statement, output_format: str, out: TextIO, say: Callable[[str], None]
) -> None:
    """Write a statement. Only text has room for its notes; for other formats they go to `say`."""
    listing = Listing(
        (_flat(statement, line) for line in statement.lines()),
        lambda out: show_statement(statement, Screen(out)),
        [*statement.keys, *Totals().row()],
    )
    write_listing(listing, output_format, out)
    if output_format != "text" and statement.groups:
        for note in _all_notes(statement):
            say(note)


def write_each_account(statement: Statement, output_format: str, directory: Path) -> list[Path]:
    """Write a file for each account, which must be the first key, and return their paths.

    Where the format has no room for the notes, they go into one more file.
    """
    accounts: defaultdict[str, dict[Label, Totals]] = defaultdict(dict)
    for label, totals in statement.groups.items():
        accounts[label[0]][label] = totals
    suffix = "txt" if output_format == "text" else output_format
    paths = []
    names = distinct_names(accounts)
    for account, groups in accounts.items():
        path = directory / f"{names[account]}.{suffix}"
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as out:
            write_statement(
                _of_account(statement, account, groups), output_format, out, lambda _: None
            )
        paths.append(path)
    if output_format != "text" and paths:
        (directory / NOTES_FILE).write_text(
            "\n".join([*_all_notes(statement), ""]), encoding="utf-8"
        )
    return paths


def _of_account(statement: Statement, account: str, groups: Mapping[Label, Totals]) -> Statement:
    """One account's statement, which names no other account's rates."""
    filters = {**statement.selection.filters, "account": [account]}
    return statement._replace(
        groups=groups, selection=statement.selection._replace(filters=filters)
    )


def _all_notes(statement: Statement) -> list[str]:
    return [*unknown_energy(statement.total()), *statement.notes()]


def _flat(statement: Statement, line: StatementLine) -> Mapping[str, object]:
    names = dict(zip(statement.keys, line.label, strict=True))
    place = {} if statement.parents is None else {"parent": line.parent, "depth": line.depth}
    return {**names, **place, **line.figures}

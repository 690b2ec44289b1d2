"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TextIO

from kempnerpulse.views.escaping import printable
from kempnerpulse.views.formats import Listing

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_listing(listing: Listing, out: TextIO) -> None:
    """Write a table under the keys of its first row."""
    rows = iter(listing.rows)
    if (first := next(rows, None)) is not None:
        write_csv(list(first), chain([first], rows), out)
    elif listing.columns_if_empty:
        write_csv(listing.columns_if_empty, (), out)


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]], out: TextIO) -> None:
    """Write a header, and these columns of each row. None is an empty cell."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value)
    # The apostrophe keeps a spreadsheet from running the text as a formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

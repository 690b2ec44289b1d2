"""Output that needs no library: JSON, CSV, and text made safe for a terminal."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO


def printable(text: object) -> str:
    """Show control characters instead of obeying them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def write_json(value: object, out: TextIO) -> None:
    print(json.dumps(value, indent=2, allow_nan=False), file=out)


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

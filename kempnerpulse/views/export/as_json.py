"""JSON. It is strict: an unknown value is null, and NaN is an error."""

from __future__ import annotations

import json
from typing import TextIO

from kempnerpulse.views.formats import Listing, Result


def write_json(value: object, out: TextIO) -> None:
    """Write any JSON value, indented."""
    print(json.dumps(value, indent=2, allow_nan=False), file=out)


def write_result(result: Result, out: TextIO) -> None:
    """Write a command's result."""
    write_json(result.value, out)


def write_listing(listing: Listing, out: TextIO) -> None:
    """Write a table as a list of objects. A long one is written as it comes, a row on each line."""
    if not listing.long:
        write_json(list(listing.rows), out)
        return
    out.write("[")
    separator = ""
    for row in listing.rows:
        out.write(f"{separator}\n  {json.dumps(row, allow_nan=False)}")
        separator = ","
    out.write("\n]\n")

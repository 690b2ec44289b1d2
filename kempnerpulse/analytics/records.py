"""The runs themselves, with every field, a page at a time."""

from __future__ import annotations

from .columns import FIELDS, Field
from .results import JobRecord
from .workload import Workload


def page(
    workload: Workload, sort: Field, descending: bool, offset: int, limit: int
) -> list[JobRecord]:
    """One page of runs. Unknown values come last, and ties have a fixed order, so none repeats."""
    order = "number" if sort.name == "JobID" else _selected(sort)
    query = f"""SELECT {", ".join(map(_selected, FIELDS.values()))} FROM {workload.runs}
        ORDER BY {order} {"DESC" if descending else "ASC"} NULLS LAST,
            raw_number, id, begins, cluster, account, accounting.repeat
        LIMIT {limit:d} OFFSET {offset:d}"""
    return [
        {
            field.name: workload.moment(value) if value and field.unit == "time" else value
            for field, value in zip(FIELDS.values(), row, strict=True)
        }
        for row in workload.execute(query).fetchall()
    ]


def _selected(field: Field) -> str:
    """A text field is a column whose name may be a keyword, such as `user`, so it is quoted."""
    return f'"{field.sql}"' if field.unit == "text" else field.sql

"""The samples or processes of job files, streamed out as CSV, JSON lines or Parquet."""

from __future__ import annotations

import json
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple, TextIO

from kempnerpulse.archive.jobfile.columns import Columns, TableName
from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.records import EXTRA_COLUMNS
from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.record import CanonicalRecord, canonical_field_names
from kempnerpulse.reports.job_file import JobFile
from kempnerpulse.summary.job import is_simulated

from .as_csv import write_csv

_SQL_TYPES = {"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN"}


class Records(NamedTuple):
    """One table of some job files."""

    paths: Sequence[Path]
    table: TableName


def export_csv(records: Records, open_output: Callable[[], TextIO]) -> None:
    """Write CSV. That of GPUs has the further columns by which an import gets the same figures."""
    if records.table == "gpu":
        columns = [*canonical_field_names(), *EXTRA_COLUMNS]
        rows: Iterable[Row] = ({**row, **extras} for row, extras in _gpu_rows(records.paths))
    else:
        columns = list(_types(records))
        rows = _rows(records)
    with open_output() as out:
        write_csv(columns, rows, out)


def export_jsonl(records: Records, open_output: Callable[[], TextIO]) -> None:
    """Write a JSON object on each line. That of a simulated GPU has one more key, to say so."""
    with open_output() as out:
        out.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in _rows(records))


def export_parquet(records: Records, open_output: Callable[[], TextIO]) -> None:
    """Write Parquet, which DuckDB makes from the JSON lines. The output is opened only then."""
    from kempnerpulse.ledger.connection import connect

    types = _types(records)
    with tempfile.TemporaryDirectory(prefix="kpulse-") as scratch:
        lines = Path(scratch, "records.jsonl")
        parquet = Path(scratch, "records.parquet")
        export_jsonl(records, lambda: lines.open("w", encoding="utf-8"))
        with connect(scratch) as db:
            db.execute("SET threads = 1")
            rows = db.read_json(str(lines), columns=types, format="newline_delimited")
            rows.write_parquet(str(parquet), compression="zstd", row_group_size=16384)
        with parquet.open("rb") as source, open_output() as out:
            shutil.copyfileobj(source, out.buffer)


def _types(records: Records) -> dict[str, str]:
    """The SQL type of each column."""
    if records.table == "gpu":
        types = {
            field.name: _SQL_TYPES.get(str(field.type).split()[0], "VARCHAR")
            for field in fields(CanonicalRecord)
        }
        is_labelled = any(is_simulated(read_summary(path)["nodes"]) for path in records.paths)
        return types | ({"simulated": "BOOLEAN"} if is_labelled else {})
    return {"id": "VARCHAR", "node": "VARCHAR"} | {
        name: "VARCHAR" if values.dtype == object else "DOUBLE"
        for _, block in _blocks(records)
        for name, values in block.items()
    }


def _blocks(records: Records) -> Iterator[tuple[str, Columns]]:
    """The table's blocks, each with its job's id."""
    for path in records.paths:
        with JobFile(path) as job:
            yield from ((job._summary["job"]["id"], block) for block in job._blocks(records.table))


def _rows(records: Records) -> Iterator[Row]:
    if records.table == "gpu":
        for row, extras in _gpu_rows(records.paths):
            yield {**row, **({"simulated": True} if extras["simulated"] else {})}
        return
    empty = dict.fromkeys(_types(records))
    for job_id, block in _blocks(records):
        for cells in zip(*(values.tolist() for values in block.values()), strict=True):
            known = (None if isinstance(c, float) and math.isnan(c) else c for c in cells)
            yield {**empty, "id": job_id, **dict(zip(block, known, strict=True))}


def _gpu_rows(paths: Sequence[Path]) -> Iterator[tuple[Row, Row]]:
    """Each record's fields as plain values, and its further columns."""
    for path in paths:
        with JobFile(path) as job:
            for record, extras in job._records_with_extras():
                row = vars(record).copy()
                row["record_aggregation_mode"] = record.record_aggregation_mode.value
                row["record_provenance"] = record.record_provenance.value
                yield row, extras

"""The canonical GPU records of job files, streamed out as CSV, JSON lines or Parquet."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TextIO

from kempnerpulse.archive.jobfile.header import read_summary
from kempnerpulse.archive.jobfile.records import EXTRA_COLUMNS
from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.record import CanonicalRecord, canonical_field_names
from kempnerpulse.reports.job_file import JobFile
from kempnerpulse.summary.job import is_simulated

from .as_csv import write_csv

_SQL_TYPES = {"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN"}


def export_csv(paths: Sequence[Path], open_output: Callable[[], TextIO]) -> None:
    """Write CSV, with the further columns that an import needs to arrive at the same figures."""
    rows = ({**row, **extras} for row, extras in _rows(paths))
    with open_output() as out:
        write_csv((*canonical_field_names(), *EXTRA_COLUMNS), rows, out)


def export_jsonl(paths: Sequence[Path], open_output: Callable[[], TextIO]) -> None:
    """Write a JSON object on each line. That of a simulated GPU has one more key, to say so."""
    with open_output() as out:
        for row, extras in _rows(paths):
            label = {"simulated": True} if extras["simulated"] else {}
            out.write(json.dumps({**row, **label}, separators=(",", ":")) + "\n")


def export_parquet(paths: Sequence[Path], open_output: Callable[[], TextIO]) -> None:
    """Write Parquet, which DuckDB makes from the JSON lines. The output is opened only then."""
    import duckdb

    types = {
        field.name: _SQL_TYPES.get(str(field.type).split()[0], "VARCHAR")
        for field in fields(CanonicalRecord)
    }
    if any(is_simulated(read_summary(path)["nodes"]) for path in paths):
        types["simulated"] = "BOOLEAN"
    with tempfile.TemporaryDirectory(prefix="kpulse-") as scratch:
        lines = Path(scratch, "records.jsonl")
        parquet = Path(scratch, "records.parquet")
        export_jsonl(paths, lambda: lines.open("w", encoding="utf-8"))
        with duckdb.connect(config={"threads": 1}) as db:
            rows = db.read_json(str(lines), columns=types, format="newline_delimited")
            rows.write_parquet(str(parquet), compression="zstd", row_group_size=16384)
        with parquet.open("rb") as source, open_output() as out:
            shutil.copyfileobj(source, out.buffer)


def _rows(paths: Sequence[Path]) -> Iterator[tuple[Row, Row]]:
    """Each record's fields as plain values, and its further columns."""
    for path in paths:
        with JobFile(path) as job:
            for record, extras in job._records_with_extras():
                row = vars(record).copy()
                row["record_aggregation_mode"] = record.record_aggregation_mode.value
                row["record_provenance"] = record.record_provenance.value
                yield row, extras

"""Canonical records, streamed out as CSV, JSON lines or Parquet."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TextIO

from kempnerpulse.archive.jobfile.records import EXTRA_COLUMNS
from kempnerpulse.core.metrics.model import Row
from kempnerpulse.core.record import CanonicalRecord, canonical_field_names
from kempnerpulse.reports.job_file import JobFile

from .plain import write_csv

_SQL_TYPES = {"int": "BIGINT", "float": "DOUBLE", "bool": "BOOLEAN"}


def _rows(paths: Sequence[Path]) -> Iterator[tuple[Row, Row]]:
    for path in paths:
        with JobFile(path) as job:
            for record, extras in job._records_with_extras():
                row = vars(record).copy()
                row["record_aggregation_mode"] = record.record_aggregation_mode.value
                row["record_provenance"] = record.record_provenance.value
                yield row, extras


def export_csv(paths: Sequence[Path], out: TextIO) -> None:
    """With the further columns that an import needs to arrive at the same figures."""
    rows = ({**row, **extras} for row, extras in _rows(paths))
    write_csv((*canonical_field_names(), *EXTRA_COLUMNS), rows, out)


def export_jsonl(paths: Sequence[Path], out: TextIO) -> None:
    for row, extras in _rows(paths):
        label = {"simulated": True} if extras["simulated"] else {}
        out.write(json.dumps({**row, **label}, separators=(",", ":")) + "\n")


def export_parquet(paths: Sequence[Path], simulated: bool, destination: Path) -> None:
    import duckdb

    types = {
        f.name: _SQL_TYPES.get(str(f.type).split()[0], "VARCHAR") for f in fields(CanonicalRecord)
    }
    types |= {"simulated": "BOOLEAN"} if simulated else {}
    with tempfile.NamedTemporaryFile("w") as lines, duckdb.connect(config={"threads": 1}) as db:
        export_jsonl(paths, lines)  # type: ignore[arg-type]
        lines.flush()
        rows = db.read_json(lines.name, columns=types, format="newline_delimited")
        rows.write_parquet(str(destination), compression="zstd", row_group_size=16384)

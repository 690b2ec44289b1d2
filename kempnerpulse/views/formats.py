"""The output formats, which are also the choices of each command's `--format`.

To add a format, write a function that takes what is to be written and a stream, and give it a line
in one of the maps below, as "module:function". Its module is imported only when the format is used,
so it may load any library without slowing the others down. The first of each map is the default.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TextIO

from kempnerpulse.core.lazy import import_for_command
from kempnerpulse.reports.model import Report

if TYPE_CHECKING:
    from .bills.sheet import Bills
    from .export.records import Records
    from .workflow.model import WorkflowOutput

# For `report`. A function takes a sequence of reports.
REPORT_FORMATS = {
    "text": "kempnerpulse.views.terminal.reports:write_reports",
    "json": "kempnerpulse.views.export.as_json:write_json",
    "html": "kempnerpulse.views.html.job:write_page",
    "jobstats": "kempnerpulse.views.export.as_jobstats:write_summaries",
}
# For `accounts`, `jobs` and `analyze`. A function takes a `Listing`.
TABLE_FORMATS = {
    "text": "kempnerpulse.views.formats:write_text",
    "csv": "kempnerpulse.views.export.as_csv:write_listing",
    "json": "kempnerpulse.views.export.as_json:write_listing",
}
# For `compare`, `doctor`, `calibrate`, `prune`, `verify` and `stack`. A function takes a `Result`.
RESULT_FORMATS = {
    "text": "kempnerpulse.views.formats:write_text",
    "json": "kempnerpulse.views.export.as_json:write_result",
}
# For `bill show`. A function takes a `Bills`.
BILL_FORMATS = {
    "text": "kempnerpulse.views.bills.as_text:write_bills",
    "json": "kempnerpulse.views.bills.as_data:write_json",
    "csv": "kempnerpulse.views.bills.as_data:write_csv",
    "html": "kempnerpulse.views.bills.as_html:write_bills",
}
# For `workflow`. A function takes a `WorkflowOutput`.
WORKFLOW_FORMATS = {
    "text": "kempnerpulse.views.workflow.table:write_text",
    "csv": "kempnerpulse.views.workflow.table:write_csv",
    "json": "kempnerpulse.views.workflow.table:write_json",
    "snakemake": "kempnerpulse.views.workflow.settings:write_snakemake",
    "nextflow": "kempnerpulse.views.workflow.settings:write_nextflow",
    "methods": "kempnerpulse.views.workflow.methods:write_methods",
}
# For `export`. A function takes a `Records`, and a function that opens the stream.
RECORD_FORMATS = {
    "csv": "kempnerpulse.views.export.records:export_csv",
    "jsonl": "kempnerpulse.views.export.records:export_jsonl",
    "parquet": "kempnerpulse.views.export.records:export_parquet",
}


class Listing(NamedTuple):
    """A table: flat rows for programs, and a way to draw it for people."""

    rows: Iterable[Mapping[str, object]]  # All have the same keys. They can be read only once.
    show: Callable[[TextIO], None]
    columns_if_empty: Sequence[str] = ()
    long: bool = False  # It may have millions of rows, so they must not be gathered in memory.


class Result(NamedTuple):
    """What a command found: one JSON value for programs, and a way to draw it for people."""

    value: object
    show: Callable[[TextIO], None]


def write_reports(reports: Sequence[Report], output_format: str, out: TextIO) -> None:
    """Write reports in one of `REPORT_FORMATS`."""
    _load(REPORT_FORMATS[output_format])(reports, out)


def write_listing(listing: Listing, output_format: str, out: TextIO) -> None:
    """Write a table in one of `TABLE_FORMATS`."""
    _load(TABLE_FORMATS[output_format])(listing, out)


def write_result(result: Result, output_format: str, out: TextIO) -> None:
    """Write a result in one of `RESULT_FORMATS`."""
    _load(RESULT_FORMATS[output_format])(result, out)


def write_bills(bills: Bills, output_format: str, out: TextIO) -> None:
    """Write bills in one of `BILL_FORMATS`."""
    _load(BILL_FORMATS[output_format])(bills, out)


def write_workflow(workflow: WorkflowOutput, output_format: str, out: TextIO) -> None:
    """Write a workflow in one of `WORKFLOW_FORMATS`."""
    _load(WORKFLOW_FORMATS[output_format])(workflow, out)


def write_records(records: Records, output_format: str, open_output: Callable[[], TextIO]) -> None:
    """Write a table of job files in one of `RECORD_FORMATS`."""
    _load(RECORD_FORMATS[output_format])(records, open_output)


def write_text(output: Listing | Result, out: TextIO) -> None:
    """The format for people, in which each table or result draws itself."""
    output.show(out)


def _load(name: str) -> Callable[[object, object], None]:
    module, _, function = name.partition(":")
    writer: Callable[[object, object], None] = getattr(import_for_command(module), function)
    return writer

"""`kpulse export`: a job's GPU records, for other programs."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, cast

import click

from kempnerpulse.reports.profiled import find_profiled
from kempnerpulse.views.formats import RECORD_FORMATS, write_records

from .options import cluster_option, current_settings, format_option, site_options, warn

if TYPE_CHECKING:
    from kempnerpulse.archive.jobfile.columns import TableName


@click.command("export")
@click.argument("job")
@click.option(
    "--table",
    type=click.Choice(["gpu", "host", "tasks", "processes"]),
    default="gpu",
    show_default=True,
    help="GPU records, the host's samples, those of its processes together, or each program.",
)
@cluster_option
@format_option(RECORD_FORMATS)
@click.option("-o", "--output", metavar="FILE", default="-", help="Default: standard output.")
@site_options
def command(
    job: str, table: TableName, cluster: str | None, output_format: str, output: str
) -> None:
    """Write out a job's GPU records, or its other samples."""
    from kempnerpulse.archive.jobfile.prune import how_pruned
    from kempnerpulse.views.export.records import Records

    if output_format == "parquet" and output == "-" and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary: name a file with --output.")
    runs = find_profiled(job, current_settings(), cluster, warn)
    paths = [path for path, _ in runs]
    if output != "-" and Path(output).resolve() in {path.resolve() for path in paths}:
        raise click.UsageError("--output names the job file itself.")
    if table == "gpu" and not any(node["gpus"] for _, summary in runs for node in summary["nodes"]):
        warn(f"Job {job} has no GPU records.")
    for path in paths:
        if how := how_pruned(path):
            warn(f"{path} was pruned: its samples were {how}.")

    def open_output() -> TextIO:
        return cast(TextIO, click.open_file(output, "w", encoding="utf-8"))

    write_records(Records(paths, table), output_format, open_output)

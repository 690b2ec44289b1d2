from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

import click

from kempnerpulse.reports.lookup import find_runs
from kempnerpulse.summary.job import is_simulated

from .options import current_settings, format_option, site_options, warn


@click.command("export")
@click.argument("job")
@format_option("csv", "jsonl", "parquet")
@click.option("-o", "--output", metavar="FILE", default="-", help="Default: standard output.")
@site_options
def command(job: str, output_format: str, output: str) -> None:
    """Write out a job's canonical GPU records."""
    from kempnerpulse.archive.jobfile.prune import how_pruned
    from kempnerpulse.views.export import records

    if output_format == "parquet" and output == "-" and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary: name a file with --output.")
    runs = find_runs(job, current_settings())
    paths, nodes = [path for path, _ in runs], [n for _, summary in runs for n in summary["nodes"]]
    if Path(output).resolve() in {path.resolve() for path in paths}:
        raise click.UsageError("--output names the job file itself.")
    if not any(node["gpus"] for node in nodes):
        warn(f"Job {job} has no GPU records.")
    for path in paths:
        if how := how_pruned(path):
            warn(f"{path} was pruned: its samples were {how}.")
    if output_format == "parquet":
        with tempfile.TemporaryDirectory(prefix="kpulse-") as scratch:
            records.export_parquet(paths, is_simulated(nodes), made := Path(scratch, "records"))
            with made.open("rb") as source, click.open_file(output, "wb") as out:
                shutil.copyfileobj(source, out)
    else:
        with click.open_file(output, "w", encoding="utf-8") as out:
            export = records.export_csv if output_format == "csv" else records.export_jsonl
            export(paths, out)  # type: ignore[arg-type]

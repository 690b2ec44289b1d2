"""`kpulse setup`: installing or removing the hooks and what goes with them."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from kempnerpulse.admin.install.plan import SetupOptions, plan_removal, plan_setup
from kempnerpulse.admin.install.site import setup_warnings
from kempnerpulse.views.formats import RESULT_FORMATS, Result, write_result

from .options import chosen, format_option, site_options, warn


@click.command("setup")
@click.option("--prefix", metavar="DIR", help="For the hooks. It must be the same on every node.")
@click.option("--plugin", is_flag=True, help="Build the plugin that adds --kpulse, in DIR.")
@click.option("--system", is_flag=True, help="Write a first configuration, and a node's units.")
@click.option("--user", metavar="NAME", help="That configuration's account. Default: kpulse.")
@click.option("--sync", is_flag=True, help="Install the sync timer. One machine needs it.")
@click.option("--policies", is_flag=True, help="Install the timer of policies, likewise.")
@click.option("--digest", is_flag=True, help="Install the timer of weekly digests, likewise.")
@click.option("--metrics", metavar="FILE.prom", help="Install the timer that writes it, likewise.")
@click.option("--ondemand", metavar="DIR", help="Write the Open OnDemand application in DIR.")
@click.option("--mail", is_flag=True, help="Put reports in Slurm's mail. Run it on the controller.")
@click.option("--slurm", is_flag=True, help="Edit slurm.conf and plugstack.conf.")
@click.option("--remove", is_flag=True, help="Undo what the same flags did. Data is kept.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@format_option(RESULT_FORMATS)
@site_options
def command(
    prefix: str | None,
    user: str | None,
    metrics: str | None,
    ondemand: str | None,
    remove: bool,
    dry_run: bool,
    output_format: str,
    **parts: bool,
) -> None:
    """Install the hooks, and print the lines for slurm.conf.

    Without further flags, it writes only in DIR and the store. It is safe to repeat.
    """
    if user and not parts["system"]:
        raise click.UsageError("--user goes with --system.")
    if "" in (prefix, metrics, ondemand):
        raise click.UsageError(
            "--prefix needs a directory." if prefix == "" else "A path is empty."
        )
    if not prefix and (any(parts.values()) or not (metrics or ondemand)):
        raise click.UsageError(
            "Missing option '--prefix'. Only --ondemand and --metrics do without it."
        )
    if metrics and not metrics.endswith(".prom"):
        raise click.UsageError(
            "--metrics needs a file that ends in .prom, or node_exporter skips it."
        )
    options = SetupOptions(
        _absolute(prefix),
        chosen("config"),
        chosen("store"),
        user,
        metrics=_absolute(metrics),
        ondemand=_absolute(ondemand),
        **parts,
    )
    os.umask(0o022)
    plan = plan_removal(options) if remove else plan_setup(options)
    for change in plan.changes:
        if not dry_run:
            change.make()
        warn(f"{'Would' if dry_run else 'Done:'} {change.what}")
        # On standard error, since scripts take the output for the lines of slurm.conf.
        for line in change.diff.splitlines() if dry_run and output_format == "text" else ():
            warn(line.expandtabs())
    if not plan.changes:
        warn("Nothing needs to change.")
    warnings = []
    if plan.settings:
        warnings = setup_warnings(plan.settings, plan.slurm, options.prefix, not dry_run)
    for sentence in (*(f"Warning: {warning}" for warning in warnings), *plan.advice):
        warn(sentence)
    value = {
        "changed": bool(plan.changes),
        "dry_run": dry_run,
        "changes": [{"what": change.what, "diff": change.diff} for change in plan.changes],
        "warnings": warnings,
        "slurm_conf_lines": plan.lines.splitlines(),
    }
    lines = f"{plan.lines}\n" if plan.lines else ""
    write_result(
        Result(value, lambda out: click.echo(lines, out, nl=False)), output_format, sys.stdout
    )


def _absolute(path: str | None) -> Path | None:
    return Path(os.path.abspath(path)) if path else None

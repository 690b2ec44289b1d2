"""`kpulse setup`: installing or removing the hooks and what goes with them."""

from __future__ import annotations

import os
from pathlib import Path

import click

from kempnerpulse.admin.install.plan import SetupOptions, plan_removal, plan_setup
from kempnerpulse.admin.install.site import setup_warnings

from .options import chosen, site_options, warn


@click.command("setup")
@click.option(
    "--prefix", metavar="DIR", required=True, help="Must have the same path on every node."
)
@click.option("--plugin", is_flag=True, help="Build the plugin that adds --kpulse, in DIR.")
@click.option("--system", is_flag=True, help="Write a first configuration, and a node's units.")
@click.option("--user", metavar="NAME", help="That configuration's account. Default: kpulse.")
@click.option("--sync", is_flag=True, help="Install the sync timer. One machine needs it.")
@click.option("--policies", is_flag=True, help="Install the timer of policies, likewise.")
@click.option("--digest", is_flag=True, help="Install the timer of weekly digests, likewise.")
@click.option("--mail", is_flag=True, help="Put reports in Slurm's mail. Run it on the controller.")
@click.option("--slurm", is_flag=True, help="Edit slurm.conf and plugstack.conf.")
@click.option("--remove", is_flag=True, help="Undo what the same flags did. Data is kept.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@site_options
def command(prefix: str, user: str | None, remove: bool, dry_run: bool, **parts: bool) -> None:
    """Install the hooks, and print the lines for slurm.conf.

    Without further flags, it writes only in DIR and the store. It is safe to repeat.
    """
    if user and not parts["system"]:
        raise click.UsageError("--user goes with --system.")
    if not prefix:
        raise click.UsageError("--prefix needs a directory.")
    options = SetupOptions(
        Path(os.path.abspath(prefix)), chosen("config"), chosen("store"), user, **parts
    )
    os.umask(0o022)
    plan = plan_removal(options) if remove else plan_setup(options)
    for change in plan.changes:
        if not dry_run:
            change.make()
        warn(f"{'Would' if dry_run else 'Done:'} {change.what}")
    if not plan.changes:
        warn("Nothing needs to change.")
    if plan.settings:
        for warning in setup_warnings(plan.settings, plan.slurm, options.prefix, not dry_run):
            warn(f"Warning: {warning}")
    for advice in plan.advice:
        warn(advice)
    if plan.lines:
        click.echo(plan.lines)

from __future__ import annotations

import os
from pathlib import Path

import click

from ..config import find_file
from ..install import concerns, make_store, slurm_conf_lines, write_hooks
from .options import chosen, current_settings, site_options, warn


@click.command("setup")
@click.option(
    "--prefix", metavar="DIR", required=True, help="Must have the same path on every node."
)
@site_options
def command(prefix: str) -> None:
    """Install the hooks, and print the lines for slurm.conf."""
    settings, directory = current_settings(), Path(os.path.abspath(prefix))
    overridden = chosen("store") or os.environ.get("KPULSE_STORE") or settings.store is None
    os.umask(0o022)
    if settings.store:
        make_store(settings)
    write_hooks(
        directory,
        settings,
        find_file(chosen("config")),
        settings.store_path if overridden else None,
    )
    for concern in concerns(settings):
        warn(f"Warning: {concern}")
    warn(
        "The hooks are installed. Add these lines to slurm.conf, then restart slurmctld and slurmd:"
    )
    click.echo("\n".join(slurm_conf_lines(directory)))

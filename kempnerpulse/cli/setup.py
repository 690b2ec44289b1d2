from __future__ import annotations

import os
from pathlib import Path

import click

from ..archive.files import replacing
from ..config import find_file
from ..install import concerns, make_store, slurm_conf_lines, write_hooks
from ..install.plugin import PLUGIN, PLUGSTACK, build_plugin, include_line, plugstack
from .options import chosen, current_settings, site_options, warn


@click.command("setup")
@click.option(
    "--prefix", metavar="DIR", required=True, help="Must have the same path on every node."
)
@click.option("--plugin", is_flag=True, help="Also build DIR/kpulse.so, which adds --kpulse.")
@site_options
def command(prefix: str, plugin: bool) -> None:
    """Install the hooks, and print the lines for slurm.conf."""
    settings, directory = current_settings(), Path(os.path.abspath(prefix))
    overridden = chosen("store") or os.environ.get("KPULSE_STORE") or settings.store is None
    os.umask(0o022)
    built = build_plugin(find_file(chosen("config"))) if plugin else None
    if settings.store:
        make_store(settings)
    write_hooks(
        directory,
        settings,
        find_file(chosen("config")),
        settings.store_path if overridden else None,
    )
    if built:
        with replacing(directory / PLUGIN) as temporary:
            temporary.write_bytes(built)
        with replacing(directory / PLUGSTACK) as temporary:
            temporary.write_text(plugstack(directory))
        warn(f"Add this line to plugstack.conf: {include_line(directory)}")
    for concern in concerns(settings):
        warn(f"Warning: {concern}")
    warn(
        "The hooks are installed. Add these lines to slurm.conf, then restart slurmctld and slurmd:"
    )
    click.echo("\n".join(slurm_conf_lines(directory)))

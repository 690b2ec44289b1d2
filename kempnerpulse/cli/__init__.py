"""The `kpulse` command. A command's module is imported only when it runs."""

from __future__ import annotations

import atexit
import gc
import io
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.version import __version__
from kempnerpulse.views.export.plain import printable

from .options import site_options

_ORDER = (
    *("report", "watch", "compare", "jobs", "run", "mark", "import", "export"),
    *("accounts", "analyze", "dashboard", "sync", "prune"),
    *("setup", "doctor", "calibrate", "switch", "recover", "demo"),
)
_MODULES = {name: f"{__name__}.{name}{'s' * iskeyword(name)}" for name in _ORDER}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(_MODULES[cmd_name])
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KpulseError as error:
            raise click.ClickException(printable(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}.")) from None


@click.group("kpulse", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kpulse")
@site_options
def main() -> None:
    """Efficiency, energy and CO2 of Slurm jobs."""
    atexit.register(gc.freeze)  # Collecting at exit would take a tenth of a report's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")

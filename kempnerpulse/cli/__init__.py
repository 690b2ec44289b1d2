"""The `kpulse` command. A command's module is imported only when it runs."""

from __future__ import annotations

import atexit
import gc
import io
import sys

from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.lazy import import_for_command
from kempnerpulse.core.own_limits import limit_behind, was_interrupted
from kempnerpulse.core.version import __version__
from kempnerpulse.views.escaping import printable

# This loads click and the options faster than the two statements below would on their own.
import_for_command(f"{__name__}.options")

import click  # noqa: E402

from .options import site_options  # noqa: E402

# Each name is a module here that defines `command`. `--help` lists them under these titles.
_GROUPS = {
    "Commands for users": (
        "report",
        "watch",
        "stack",
        "compare",
        "workflow",
        "jobs",
        "top",
        "serve",
        "run",
        "mark",
        "client",
        "import",
        "export",
        "demo",
    ),
    "Commands for admins": (
        "accounts",
        "bill",
        "analyze",
        "dashboard",
        "policy",
        "digest",
        "mail",
        "sync",
        "verify",
        "prune",
        "forget",
        "metrics",
        "setup",
        "doctor",
        "calibrate",
        "switch",
        "recover",
    ),
}
_NAMES = [name for names in _GROUPS.values() for name in names]


def _load(name: str) -> click.Command:
    module = "imports" if name == "import" else name  # A module cannot be named after a keyword.
    command: click.Command = import_for_command(f"{__name__}.{module}").command
    return command


class _Commands(click.Group):
    """The commands, loaded on use, with expected errors turned into one sentence."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _NAMES else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, _NAMES))
        help_width = formatter.width - name_width - 4
        for title, names in _GROUPS.items():
            rows = [(n.ljust(name_width), _load(n).get_short_help_str(help_width)) for n in names]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KpulseError as error:
            raise click.ClickException(printable(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}.")) from None
        except Exception as error:
            if was_interrupted(error):
                raise click.Abort from None
            if cause := limit_behind(error):
                raise click.ClickException(cause) from None
            raise


@click.group("kpulse", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kpulse")
@site_options
def main() -> None:
    """Efficiency, energy and CO2 of Slurm jobs."""
    atexit.register(gc.freeze)  # Collecting at exit would take a tenth of a report's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")

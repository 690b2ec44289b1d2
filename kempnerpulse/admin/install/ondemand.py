"""Plans the directory that Open OnDemand serves as an application, as each of its users."""

from __future__ import annotations

import shlex
from pathlib import Path

from kempnerpulse.core.version import __version__

from .changes import Binding, Change, delete, write

_MARK = "# kpulse app: written by kpulse setup."
_MANIFEST = f"""\
{_MARK}
name: Job efficiency
description: The efficiency, energy and CO2 of your jobs, and what to change.
category: Jobs
icon: fa://chart-line
"""
_PYTHON = """\
#!/bin/sh
{mark} Open OnDemand starts the application with this Python.
exec {python} -E -s "$@"
"""
_WSGI = """\
{mark}
import os
import sys

PYTHON = {python!a}
if sys.executable != PYTHON and "KPULSE_RESTARTED" not in os.environ:  # Passenger's own Python.
    os.environ["KPULSE_RESTARTED"] = "1"
    os.execl(PYTHON, PYTHON, "-E", "-s", *sys.argv)
os.environ["PATH"] = {search_path!a}
{slurm_conf}
from kempnerpulse.core.own_limits import keep_libraries_small

keep_libraries_small()

from kempnerpulse.views.web.app import create_app

application = create_app({config!a}, {store!a})
"""


def install(directory: Path, binding: Binding, slurm_conf: str | None) -> list[Change]:
    """Plan to write the application's files."""
    setting = f'os.environ["SLURM_CONF"] = {slurm_conf!a}\n' if slurm_conf else ""
    wsgi = _WSGI.format(mark=_MARK, slurm_conf=setting, **binding._asdict())
    python = _PYTHON.format(mark=_MARK, python=shlex.quote(binding.python))
    return [
        *write(directory / "bin/python", python, 0o755, _MARK),
        *write(directory / "passenger_wsgi.py", wsgi, 0o644, _MARK),
        *write(directory / "manifest.yml", _MANIFEST, 0o644, _MARK),
        # Passenger starts an application afresh when this file changes, as after an upgrade.
        *write(directory / "tmp/restart.txt", f"{_MARK} {__version__}\n", 0o644, _MARK),
    ]


def remove(directory: Path) -> list[Change]:
    """Plan to delete them."""
    names = "manifest.yml", "passenger_wsgi.py", "bin/python", "tmp/restart.txt"
    return [change for name in names for change in delete(directory / name, _MARK)]

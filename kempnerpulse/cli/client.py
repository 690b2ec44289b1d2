"""`kpulse client`: a copy of the part of kpulse that runs inside a job's own program."""

from __future__ import annotations

import shutil
from pathlib import Path

import click

from kempnerpulse import client
from kempnerpulse.views.escaping import printable

# Under kpulse's own name, a copy on PYTHONPATH would hide the whole of kpulse from its commands.
_NAME = "kpulse_client"


@click.command("client")
@click.argument("directory", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(directory: Path) -> None:
    """Copy annotate, phase, energy and follow into your project.

    The copy, DIRECTORY/kpulse_client, needs only Python 3.9. By default it goes here.
    """
    (copy := directory / _NAME).mkdir(parents=True, exist_ok=True)
    for path in Path(client.__file__).parent.glob("*.py"):
        shutil.copyfile(path, copy / path.name)
    click.echo(printable(f"Wrote {copy}. In a script beside it: import {_NAME} as kempnerpulse"))

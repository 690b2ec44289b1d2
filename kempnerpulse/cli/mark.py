from __future__ import annotations

import time
from typing import Any

import click

from kempnerpulse.core.annotate import LARGEST_NUMBER, annotate, flush

from .options import warn

_COUNT = click.IntRange(0, LARGEST_NUMBER)


@click.command("mark")
@click.argument("name", metavar="[PHASE]", required=False)
@click.option("--phase", help="The phase that begins now; an empty one ends it.")
@click.option("--step", type=_COUNT, metavar="N", help="A number that only grows.")
@click.option("--iteration", type=_COUNT, metavar="N")
@click.option("--tokens", type=_COUNT, metavar="N", help="Processed since the last mark.")
@click.option("--request-id", metavar="ID")
def command(name: str | None, **facts: Any) -> None:
    """Annotate the job that this runs in.

    Outside a profiled job it does nothing, and still exits with 0.
    """
    if name is not None and facts["phase"] is not None:
        raise click.UsageError("Give the phase once.")
    facts["phase"] = facts["phase"] if name is None else name
    if all(value is None for value in facts.values()):
        raise click.UsageError("Give a phase, or one of the options.")
    annotate(**facts)
    if not flush():
        time.sleep(0.2)  # In a job's first moments, its sampler may still be starting.
        if not flush():
            warn("Nothing was marked: no sampler of yours is recording this job.")

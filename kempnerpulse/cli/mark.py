"""`kpulse mark`: annotating the running job from a shell."""

from __future__ import annotations

import time

import click

from kempnerpulse.client.channel import LARGEST_NUMBER, annotate, close

from .options import warn

_COUNT = click.IntRange(0, LARGEST_NUMBER)


@click.command("mark")
@click.argument("name", metavar="[PHASE]", required=False)
@click.option("--phase", help="The phase that begins now; an empty one ends it.")
@click.option("--step", type=_COUNT, metavar="N", help="It counts up, and may start again.")
@click.option("--iteration", type=_COUNT, metavar="N")
@click.option("--tokens", type=_COUNT, metavar="N", help="Processed since the last mark.")
@click.option("--request-id", metavar="ID")
def command(
    name: str | None,
    phase: str | None,
    step: int | None,
    iteration: int | None,
    tokens: int | None,
    request_id: str | None,
) -> None:
    """Annotate the job that this runs in.

    Outside a profiled job it does nothing, and still exits with 0.
    """
    if name is not None:
        if phase is not None:
            raise click.UsageError("Give the phase once.")
        phase = name
    if all(value is None for value in (phase, step, iteration, tokens, request_id)):
        raise click.UsageError("Give a phase, or one of the options.")
    annotate(phase=phase, step=step, iteration=iteration, tokens=tokens, request_id=request_id)
    if not close():
        time.sleep(0.2)  # In a job's first moments, its sampler may still be starting.
        if not close():
            warn("Nothing was marked: no sampler of yours is recording this job.")

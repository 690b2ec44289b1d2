"""When a job's annotated step counter rose."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kempnerpulse.sampler.events import Annotation

from .model import Progress


def step_changes(annotations: Sequence[Annotation]) -> list[Annotation]:
    """The annotations at which the step counter changed. It may start again with each epoch."""
    changes: list[Annotation] = []
    for state in annotations:
        if state["step"] is not None and not (changes and state["step"] == changes[-1]["step"]):
            changes.append(state)
    return changes


def progress_of(
    annotations: Sequence[Annotation], to_unix_seconds: float, sampled_until_unix_seconds: float
) -> Progress | None:
    """None if the job counted no steps. The journal has about one annotation for each tick."""
    if not (changes := step_changes(annotations)):
        return None
    times = [state["at"] + to_unix_seconds for state in changes]
    counts = [state["steps"] or 0 for state in changes]
    pauses = np.diff(times)
    paces = pauses / np.maximum(np.diff(counts), 1)
    return Progress(
        last_step=int(changes[-1]["step"] or 0),
        rises=len(times),
        last_rise_unix_seconds=times[-1],
        quiet_seconds=max(0.0, sampled_until_unix_seconds - times[-1]),
        seconds_per_step=float(np.median(paces)) if len(paces) else None,
        usual_pause_seconds=float(np.median(pauses)) if len(pauses) else None,
        longest_pause_seconds=float(pauses.max()) if len(pauses) else None,
    )

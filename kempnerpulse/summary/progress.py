"""When a job's annotated step counter rose."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kempnerpulse.sampler.events import Annotation

from .model import Progress


def progress_of(
    annotations: Sequence[Annotation], to_unix_seconds: float, sampled_until_unix_seconds: float
) -> Progress | None:
    """None if the job counted no steps. The journal has about one annotation for each tick."""
    times: list[float] = []
    counts: list[int] = []
    last_step = None
    for state in annotations:
        # Any change counts, since a counter may start again with each epoch.
        if state["step"] is not None and state["step"] != last_step:
            last_step = state["step"]
            times.append(state["at"] + to_unix_seconds)
            counts.append(state["steps"] or 0)
    if last_step is None:
        return None
    pauses = np.diff(times)
    paces = pauses / np.maximum(np.diff(counts), 1)
    return Progress(
        last_step=int(last_step),
        rises=len(times),
        last_rise_unix_seconds=times[-1],
        quiet_seconds=max(0.0, sampled_until_unix_seconds - times[-1]),
        seconds_per_step=float(np.median(paces)) if len(paces) else None,
        usual_pause_seconds=float(np.median(pauses)) if len(pauses) else None,
        longest_pause_seconds=float(pauses.max()) if len(pauses) else None,
    )

"""Checks for the ways to misread a log that no single row shows."""

from __future__ import annotations

import statistics
from typing import NamedTuple

import numpy as np

from kempnerpulse.core.metrics.gpu import ENERGY
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_FIELDS
from kempnerpulse.sources.text.lines import TextFile

from .ordering import OrderedReadings
from .table import TableLog

_SPREADSHEET_DAYS = 40_000, 60_000  # The years 2009 to 2064, in days since 1900.


class _Step(NamedTuple):
    """The time from one reading to the next, and the line of the later."""

    seconds: float
    line: int


def step_seconds(file: TextFile, log: OrderedReadings, host: str, table: TableLog | None) -> float:
    """The usual time between a host's samples. KpulseError if they make no sense as a series."""
    early = log.early_readings(host)
    differences = map(_Step, np.diff(early.seconds).tolist(), early.lines[1:].tolist())
    steps = [step for step in differences if step.seconds > 0]
    if not steps:
        return 0.0
    lengths = sorted(step.seconds for step in steps)
    usual_seconds = statistics.median(lengths)
    long_seconds = lengths[(len(lengths) - 2) * 19 // 20]  # About the 95th percentile.
    # Several GPUs show as bursts: about half of the rows or more follow another at once.
    at_once = sum(seconds < long_seconds / 8 for seconds in lengths)
    if table and not table.names_gpus and len(lengths) > 3 and at_once >= 0.45 * len(lengths):
        cause = "rows come in bursts, as from several GPUs, but none is named; log `index` too"
        raise file.error(min(steps).line, cause)
    # In days, such a step is up to five minutes. In seconds, it would be 250 rows a second.
    first, _ = log.span()
    like_days = usual_seconds < 0.004 and _SPREADSHEET_DAYS[0] < first < _SPREADSHEET_DAYS[1]
    if like_days and table and table.clock.saw_bare_number:
        cause = "the times look like a spreadsheet's day numbers; format them as date and time"
        raise file.error(steps[0].line, cause)
    if usual_seconds < 0.0005:
        raise file.error(steps[0].line, "the times are too close together to be in seconds")
    return usual_seconds


def refuse_row_numbers_as_gpus(file: TextFile, log: OrderedReadings) -> None:
    """Raise KpulseError if the column that was taken for the GPU's index numbers the rows."""
    first, last = log.span()
    if log.rows == len(log.entities) > 3 and len(log.hosts) == 1 and last - first >= 3:
        cause = "every row names another GPU; rename the column that numbers the rows to `row`"
        raise file.error(log.first_line, cause)


def refuse_energy_per_row(file: TextFile, log: OrderedReadings, host: str) -> None:
    """Raise KpulseError if the energy is that of each sample, and not a running total.

    A total falls only when the driver is loaded again, but energy per sample falls all the time.
    """
    name = RAW_FIELDS[ENERGY].name
    if name not in log.names:
        return
    early = log.early_readings(host)
    energy = early.values[:, log.names.index(name)]
    lines, energy = early.lines[~np.isnan(energy)], energy[~np.isnan(energy)]
    lines_of_falls = lines[1:][energy[1:] < energy[:-1]].tolist()
    if len(lines_of_falls) > max(1, len(energy) / 5):
        cause = "the energy keeps falling, so it is no running total; rename its column to skip it"
        raise file.error(lines_of_falls[0], cause)

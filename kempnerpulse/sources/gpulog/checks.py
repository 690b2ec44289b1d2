"""Misreadings that no single row shows."""

from __future__ import annotations

import statistics
from itertools import pairwise

from kempnerpulse.core.metrics.gpu import ENERGY
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_FIELDS
from kempnerpulse.sources.text.lines import TextFile

from .ordering import Ordered
from .table import TableLog

_SPREADSHEET_DAYS = 40_000, 60_000  # The years 2009 to 2064, in days since 1900.


def step_seconds(file: TextFile, log: Ordered, host: str, table: TableLog | None) -> float:
    """The usual time between samples, once the host's rows make sense as a series."""
    steps = [step for step in log.steps(host) if step[0] > 0]
    if not steps:
        return 0.0
    lengths = sorted(seconds for seconds, _ in steps)
    usual, pause = statistics.median(lengths), lengths[(len(lengths) - 2) * 19 // 20]
    # Several GPUs show as bursts: about half of the rows or more follow another at once.
    at_once = sum(seconds < pause / 8 for seconds in lengths)
    if table and not table.names_gpus and len(lengths) > 3 and at_once >= 0.45 * len(lengths):
        cause = "rows come in bursts, as from several GPUs, but none is named; log `index` too"
        raise file.error(min(steps)[1], cause)
    # Up to five minutes in days; a log in seconds would have 250 rows a second.
    like_days = usual < 0.004 and _SPREADSHEET_DAYS[0] < log.span()[0] < _SPREADSHEET_DAYS[1]
    if like_days and table and table.clock.numeric:
        cause = "the times look like a spreadsheet's day numbers; format them as date and time"
        raise file.error(steps[0][1], cause)
    if usual < 0.0005:
        raise file.error(steps[0][1], "the times are too close together to be in seconds")
    return usual


def refuse_row_numbers_as_gpus(file: TextFile, log: Ordered) -> None:
    first, last = log.span()
    if log.rows == len(log.entities) > 3 and len(log.hosts) == 1 and last - first >= 3:
        cause = "every row names another GPU; rename the column that numbers the rows to `row`"
        raise file.error(log.first_line, cause)


def refuse_energy_per_row(file: TextFile, log: Ordered, host: str) -> None:
    """A counter falls only when the driver is loaded; energy per sample falls all the time."""
    name = RAW_FIELDS[ENERGY].name
    counts = [(fields[name], line) for _, line, fields in log.sample(host) if name in fields]
    falls = [after[1] for before, after in pairwise(counts) if after[0] < before[0]]
    if len(falls) > max(1, len(counts) / 5):
        cause = "the energy keeps falling, so it is no running total; rename its column to skip it"
        raise file.error(falls[0], cause)

"""How a measured value is described, so that later stages can handle one they have never met.

A collector declares its metrics once. The description travels with the samples: into the journal,
the job file's attributes, the summary and the ledger.
"""

# Annotations are not postponed here: typing would compile each field's, and slow every report.
from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

# The kind decides the statistics, the stored precision, how samples are pruned, and the plot.
#   counter  A running total, such as bytes read. It gives a total, and a mean and a peak rate.
#   gauge    A level that stands for the time since the last reading. It gives a mean and a peak.
#   peak     A level of which only the highest matters, such as memory in use.
#   state    A code or a flag. It cannot be averaged, so only the last is given.
Kind = Literal["counter", "gauge", "peak", "state"]

# Whose the value is. The node's includes other jobs, so it is shown but never added to a job's.
Scope = Literal["job", "node"]

# Where a metric appears, beside the job file.
#   table   A row of the report's table, in the terminal and on the page.
#   detail  A row of that table on the page alone, since the terminal has only one screen.
#   plot    A timeline on the page.
#   trend   A sparkline in the terminal. The summary then keeps 48 points for each node.
#   course  The same points, for the findings alone.
#   ledger  The run's row in the ledger, and so `kpulse analyze metrics`.
Place = Literal["table", "detail", "plot", "trend", "course", "ledger"]

Row = Mapping[str, object]  # Of a table: text, a number or None, by column.

_SLOWEST_SECONDS = 30  # The longest slow cadence that a calibration can choose.


class Metric(NamedTuple):
    """One measured value."""

    name: str  # Of its HDF5 dataset, its key in a report and its key in the ledger.
    unit: str
    kind: Kind
    label: str  # For people.
    scope: Scope = "job"
    show: tuple[Place, ...] = ("table", "plot", "ledger")
    slow: bool = False  # Only some rows have it. The sampler copies this from its collector.

    @property
    def single_precision(self) -> bool:
        """Whether float32 will do. Running totals, large whole numbers and codes need float64."""
        if self.kind in ("gauge", "peak"):
            return self.unit not in ("bytes", "count", "microseconds", "bits")
        return self.kind == "state" and self.unit in ("flag", "fraction")

    def longest_gap_seconds(self, between_rows_seconds: float) -> float:
        """How far apart its readings may be, given how far apart its stream's rows may be."""
        return between_rows_seconds + (_SLOWEST_SECONDS if self.slow else 0)

    def check(self) -> None:
        """Raise ValueError if it is declared wrongly."""
        if isinstance(self.show, str):
            raise ValueError(f"{self.name}: show must be a tuple: is a comma missing?")
        choices = [("kind", self.kind, Kind), ("scope", self.scope, Scope)]
        for field, value, allowed in (*choices, *(("show", one, Place) for one in self.show)):
            if value not in get_args(allowed):
                raise ValueError(f"{self.name}: {field} {value!r} is none of {get_args(allowed)}")


class Stream(NamedTuple):
    """Regular samples: by time, or by time and entity, such as a GPU, a core or an interface."""

    number: int  # In the journal, from 1 to 255. The host has 1, and the GPUs 2.
    name: str  # Of its HDF5 group.
    metrics: tuple[Metric, ...]


class Table(NamedTuple):
    """Rows that come at no fixed times, such as processes or steps."""

    name: str  # Of its HDF5 dataset.
    columns: Mapping[str, type]  # Each is str or float.
    max_rows: int | None = None
    key: tuple[str, ...] = ()  # A row replaces an earlier one that is equal in these columns.

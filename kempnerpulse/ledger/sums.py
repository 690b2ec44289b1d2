"""The amounts of many runs, summed by group over a period. Pricing them is left to Python."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from .database import Ledger
from .pricing.carbon import Intensity
from .pricing.prices import BY_HOUR, HOURLY_RATES, STEADY, ByHour, Held, Steady
from .pricing.tariff import UNDATED, Place, Tariff
from .selection import Selection

# What the ledger adds up. Each efficiency is summed in two parts: what was used, and what was
# allocated to the runs whose efficiency is known, which are called judged.
RunSum = Literal[
    "runs",
    "jobs",
    "simulated_runs",
    "runs_without_hours",  # Neither their core-hours nor any GPU-hours are known.
    "runs_without_core_hours",  # Only their GPU-hours are known, as of an imported log.
    "runs_without_gpu_hours",
    "runs_without_cpu_energy",  # These two count a run that lacks only a part, too.
    "runs_without_memory_energy",
    "runs_with_implausible_cpu",
    "runs_without_billing",
    Held,
    "used_core_seconds",
    "judged_core_seconds",
    "used_byte_seconds",
    "judged_byte_seconds",
    "used_gpu_seconds",
    "judged_gpu_seconds",
    "accounted_used_gpu_seconds",  # These two are of runs whose GPUs only accounting saw.
    "accounted_gpu_seconds",
    "unknown_energy_core_seconds",
    "unmodelled_gpu_seconds",
    Steady,
    ByHour,
]

# The SQL of a run's amounts that are taken to be spread evenly over it.
_SPREAD_EVENLY: dict[RunSum, str] = {
    **{name: name for name in HOURLY_RATES},
    "used_core_seconds": "cpu_efficiency * core_seconds",
    "judged_core_seconds": "if(cpu_efficiency IS NULL, NULL, core_seconds)",
    "used_byte_seconds": "memory_efficiency * memory_bytes * elapsed_seconds",
    "judged_byte_seconds": "if(memory_efficiency IS NULL, NULL, memory_bytes * elapsed_seconds)",
    "used_gpu_seconds": "gpu_efficiency * sampled_gpu_seconds",
    "judged_gpu_seconds": "sampled_gpu_seconds",
    "accounted_used_gpu_seconds": "accounted_gpu_fraction * gpu_seconds",
    "accounted_gpu_seconds": "if(accounted_gpu_fraction IS NULL, NULL, gpu_seconds)",
    "unknown_energy_core_seconds": "cpu_left_out_fraction * core_seconds",
    "unmodelled_gpu_seconds": "unmodelled_gpu_seconds",
    **{name: name for name in STEADY},
}
_MEASURED_BY_HOUR: dict[RunSum, str] = {name: name for name in BY_HOUR}

_COUNTED_ONCE: tuple[RunSum, ...] = (
    *("runs", "jobs", "runs_without_hours", "runs_without_core_hours", "runs_without_gpu_hours"),
    *("runs_without_cpu_energy", "runs_without_memory_energy", "runs_with_implausible_cpu"),
    "runs_without_billing",
)
# Which hours are unpriced depends on which amounts a run has.
_ALIKE_IN_AMOUNTS = """, billing_seconds IS NULL, gib_seconds IS NULL,
    coalesce(gpu_seconds, 0) + coalesce(shard_seconds, 0) > 0"""

# A row for each hour of each profile in {runs}, with {columns} of its run. The hours are on the
# node's clock, so they are cut to the run as accounting has it.
PROFILE_HOURS = f"""
    SELECT {{columns}}, {", ".join(f"hour.{name}" for name in BY_HOUR)},
        least(greatest(hour.begins, run_begins), run_stops) AS begins,
        least(greatest(hour.stops, run_begins), run_stops) AS stops
    FROM (
        SELECT {{columns}}, begins AS run_begins, stops AS run_stops, unnest(hours) AS hour
        FROM {{runs}}
    )"""


class GroupSums(NamedTuple):
    """The sums of runs that share their keys and their prices."""

    keys: dict[str, str | None]  # Those that were asked for, and those that prices depend on.
    place: Place
    at: float  # A Unix time at which their rates hold.
    failed: bool
    sums: dict[RunSum, float]  # Without those that no run knows.
    weighted: dict[str, float]  # Each amount of energy × the carbon intensity at its time.


class _Pieces(NamedTuple):
    """Spans of time to add up, whole runs or their hours, as SQL."""

    source: str
    counts: Mapping[RunSum, str]  # Aggregates, which count a piece whole.
    amounts: Mapping[RunSum, str]  # Of one piece. They are split at the edges of the period.
    alike: str = ""  # What else the pieces of one sum have in common.


def load_intensity(ledger: Ledger, grid: Intensity) -> None:
    """Make the table `grid` of the intensity's steps, which `sums` needs with a carbon file."""
    if not grid.times:
        return
    # A first step long ago carries the fall-back, so that every time finds a step.
    long_ago_seconds = 4e9
    columns = (
        [grid.times[0] - long_ago_seconds, *grid.times],
        [grid.fallback, *grid.grams],
        [-long_ago_seconds * grid.fallback, *grid.integrals],
    )
    ledger.db.execute(
        """CREATE OR REPLACE TABLE grid AS SELECT
        unnest(string_split(?, ' '))::DOUBLE AS moment,
        unnest(string_split(?, ' '))::DOUBLE AS grams,
        unnest(string_split(?, ' '))::DOUBLE AS integral""",
        [" ".join(map(repr, column)) for column in columns],
    )


def sums(
    ledger: Ledger, grid: Intensity, tariff: Tariff, keys: Sequence[str], selection: Selection
) -> Iterator[GroupSums]:
    """The selected runs, summed by `keys` and by what prices depend on. A group may come twice."""
    spans = [] if selection.undated else tariff.spans(selection.since, selection.until)
    if len(spans) < 2:
        at = spans[0][0] if spans else UNDATED
        yield from _sums_at(ledger, grid, tariff, keys, selection, at, selection)
        return
    if not selection.bounded:
        undated = selection._replace(undated=True)
        yield from _sums_at(ledger, grid, tariff, keys, undated, UNDATED, undated)
    for since, until in spans:
        part = selection._replace(since=since, until=until)
        yield from _sums_at(ledger, grid, tariff, keys, part, since, selection)


def _sums_at(
    ledger: Ledger,
    grid: Intensity,
    tariff: Tariff,
    keys: Sequence[str],
    selection: Selection,
    at: float,
    whole: Selection,
) -> Iterator[GroupSums]:
    """The sums of a part of the period `whole`, in which the rates are those of the time `at`."""
    keys = list(dict.fromkeys([*keys, *tariff.columns]))
    where, parameters = selection.where()
    groups = ", ".join(f'"{key}"' for key in [*keys, "failed"])

    # A job counts with its first run in the period.
    first_run = "previous_stops IS NULL"
    if math.isfinite(whole.since):
        first_run += f" OR previous_stops <= {whole.since!r}::DOUBLE"
    counts: dict[RunSum, str] = {
        "runs": "count(*)",
        "jobs": f"count_if({first_run})",
        "simulated_runs": "count_if(simulated)",
        "runs_without_hours": "count_if(core_seconds IS NULL AND coalesce(gpu_seconds, 0) = 0)",
        "runs_without_core_hours": "count_if(core_seconds IS NULL AND gpu_seconds > 0)",
        "runs_without_gpu_hours": "count_if(gpus > 0 AND gpu_seconds IS NULL)",
        "runs_without_cpu_energy": "count_if(cpu_left_out_fraction > 0)",
        "runs_without_memory_energy": "count_if(memory_left_out)",
        "runs_with_implausible_cpu": "count(implausible_cpu_seconds)",
        "runs_without_billing": "count_if(billing_seconds IS NULL AND core_seconds > 0)",
    }
    if selection.since > whole.since:  # A run that began earlier is counted in an earlier part.
        counts |= {name: f"{counts[name]} FILTER (begins >= $since)" for name in _COUNTED_ONCE}
    alike = _ALIKE_IN_AMOUNTS if tariff.rate_keys else ""
    runs = f"FROM runs WHERE {where}"
    if selection.bounded or grid.times:  # Then it matters in which hour energy was used.
        hours = _Pieces(_hours_in_period(groups, selection), {}, _MEASURED_BY_HOUR)
        all_pieces = [_Pieces(runs, counts, _SPREAD_EVENLY, alike), hours]
    else:
        all_pieces = [_Pieces(runs, counts, _SPREAD_EVENLY | _MEASURED_BY_HOUR, alike)]

    place_columns = tariff.columns
    for pieces in all_pieces:
        names = [*pieces.counts, *pieces.amounts]
        for row in ledger.rows(_summed(pieces, groups, selection, grid), parameters):
            known = {name: row[name] for name in names if row[name] is not None}
            weighted: dict[str, float] = {
                name: row[f"weighted_{name}"] if grid.times else amount * grid.fallback
                for name, amount in known.items()
                if _has_energy(name)
            }
            place = Place(**{name: row[name] for name in place_columns})
            named = {key: row[key] for key in keys}
            yield GroupSums(named, place, at, row["failed"], known, weighted)


def _has_energy(name: RunSum) -> bool:
    return name in STEADY or name in BY_HOUR


def _hours_in_period(columns: str, selection: Selection) -> str:
    runs = f"FROM runs WHERE {selection.where(period=False)[0]}"
    inside = "true"
    if selection.bounded:
        runs += " AND begins < $until AND stops >= $since"
        inside = "begins < $until AND (stops > $since OR begins >= $since)"
    return f"FROM ({PROFILE_HOURS.format(columns=columns, runs=f'({runs})')}) WHERE {inside}"


def _summed(pieces: _Pieces, groups: str, selection: Selection, grid: Intensity) -> str:
    """The query of the sums. A piece that crosses an edge is split by time, so periods add up."""
    source = pieces.source
    begins, stops = "begins", "stops"
    times_share = ""
    if selection.bounded:
        begins, stops = "greatest(begins, $since)", "least(stops, $until)"
        share = f"coalesce(({stops} - {begins}) / nullif(stops - begins, 0), 1)"
        source = f"SELECT *, {share} AS share FROM ({source})"
        times_share = " * share"
    columns = [f"{count} AS {name}" for name, count in pieces.counts.items()]
    columns += [f"sum(({sql}){times_share}) AS {name}" for name, sql in pieces.amounts.items()]
    if grid.times:
        # The mean intensity from t0 to t1 is the difference of its integrals, over the length.
        source = f"""
            SELECT piece.*, coalesce(
                (b.integral + (t1 - b.moment) * b.grams - a.integral - (t0 - a.moment) * a.grams)
                    / nullif(t1 - t0, 0), a.grams, {grid.fallback!r}) AS intensity
            FROM (SELECT *, {begins} AS t0, {stops} AS t1 FROM ({source})) piece
            ASOF LEFT JOIN grid a ON t0 >= a.moment ASOF LEFT JOIN grid b ON t1 >= b.moment"""
        columns += [
            f"sum({name}{times_share} * intensity) AS weighted_{name}"
            for name in pieces.amounts
            if _has_energy(name)
        ]
    return f"SELECT {groups}, {', '.join(columns)} FROM ({source}) GROUP BY {groups}{pieces.alike}"

"""The amounts of many runs, summed by group over a period. Pricing them is left to Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from kempnerpulse.summary.model import QUANTITIES

from .database import Ledger
from .pricing.carbon import Intensity
from .pricing.prices import STEADY
from .queries import Selection

_SPREAD_EVENLY = {
    "core_seconds": "core_seconds",
    "gpu_seconds": "gpu_seconds",
    "cpu_used": "cpu_efficiency * core_seconds",
    "cpu_judged": "CASE WHEN cpu_efficiency IS NOT NULL THEN core_seconds END",
    "memory_used": "memory_efficiency * memory_bytes * elapsed_seconds",
    "memory_judged": "if(memory_efficiency IS NULL, NULL, memory_bytes * elapsed_seconds)",
    "gpu_used": "gpu_efficiency * gpu_seconds",
    "gpu_judged": "CASE WHEN gpu_efficiency IS NOT NULL THEN gpu_seconds END",
    "cpu_unknown": "CASE WHEN cpu_seconds IS NULL AND cpu_joules IS NULL THEN core_seconds END",
} | {name: name for name in STEADY}

# A profile's hours lie on the node's clock; keep them inside the run as accounting has it.
PROFILE_HOURS = f"""
    SELECT {{columns}}, {", ".join(f"hour.{name}" for name in QUANTITIES)},
        least(greatest(hour.begins, run_begins), run_stops) AS begins,
        least(greatest(hour.stops, run_begins), run_stops) AS stops
    FROM (
        SELECT {{columns}}, begins AS run_begins, stops AS run_stops, unnest(profile.hours) AS hour
        FROM {{runs}}
    )"""


def load_intensity(ledger: Ledger, grid: Intensity) -> None:
    if grid.times:
        # A first step long ago carries the fall-back, so that every time finds a step.
        before = grid.times[0] - 4e9
        columns = (
            [before, *grid.times],
            [grid.fallback, *grid.grams],
            [-4e9 * grid.fallback, *grid.integrals],
        )
        ledger.db.execute(
            """CREATE OR REPLACE TABLE grid AS SELECT
            unnest(string_split(?, ' '))::DOUBLE AS moment,
            unnest(string_split(?, ' '))::DOUBLE AS grams,
            unnest(string_split(?, ' '))::DOUBLE AS integral""",
            [" ".join(map(repr, column)) for column in columns],
        )


def sums(
    ledger: Ledger, grid: Intensity, keys: Sequence[str], selection: Selection
) -> Iterator[dict[str, Any]]:
    """Rows by `keys` and by what prices depend on. With a carbon file, they also have each amount
    weighted by the intensity, as `weighted_AMOUNT`. A group may come in several rows.
    """
    groups = ", ".join(
        f'"{key}"' for key in dict.fromkeys([*keys, "partition", "gpu_model", "failed"])
    )
    where, parameters = selection.where()
    first = "previous_stops IS NULL" + " OR previous_stops <= $since" * selection.bounded
    counts = f"""count(*) AS runs, count_if({first}) AS jobs, bool_or(simulated) AS simulated,
        count(*) - count(core_seconds) AS runs_without_hours"""
    by_hour = selection.bounded or bool(grid.times)
    amounts = _SPREAD_EVENLY | ({} if by_hour else {name: name for name in QUANTITIES})
    runs = f"FROM runs WHERE {where}"
    yield from ledger.rows(
        _summed(runs, groups, counts, amounts, STEADY, selection, grid), parameters
    )
    if by_hour:
        near = " AND begins < $until AND stops >= $since" * selection.bounded
        profiled = f"(FROM runs WHERE {selection.where(period=False)[0]}{near})"
        hours = PROFILE_HOURS.format(columns=groups, runs=profiled)
        inside = (
            " WHERE begins < $until AND (stops > $since OR begins >= $since)" * selection.bounded
        )
        amounts = {name: name for name in QUANTITIES}
        query = _summed(
            f"FROM ({hours}){inside}", groups, "0 AS runs", amounts, QUANTITIES, selection, grid
        )
        yield from ledger.rows(query, parameters)


def _summed(
    pieces: str,
    groups: str,
    counts: str,
    amounts: dict[str, str],
    weighted: Sequence[str],
    selection: Selection,
    grid: Intensity,
) -> str:
    """A piece that crosses an edge of the period is split by time, so that periods add up."""
    share, left, right = "", "begins", "stops"
    if selection.bounded:
        left, right = "greatest(begins, $since)", "least(stops, $until)"
        inside = f"coalesce(({right} - {left}) / nullif(stops - begins, 0), 1)"
        pieces = f"SELECT *, {inside} AS share FROM ({pieces})"
        share = " * share"
    totals = [f"sum(({amount}){share}) AS {name}" for name, amount in amounts.items()]
    if grid.times:
        pieces = f"""
            SELECT piece.*, coalesce(
                (b.integral + (t1 - b.moment) * b.grams - a.integral - (t0 - a.moment) * a.grams)
                    / nullif(t1 - t0, 0), a.grams, {grid.fallback!r}) AS intensity
            FROM (SELECT *, {left} AS t0, {right} AS t1 FROM ({pieces})) piece
            ASOF LEFT JOIN grid a ON t0 >= a.moment ASOF LEFT JOIN grid b ON t1 >= b.moment"""
        totals += [f"sum({name}{share} * intensity) AS weighted_{name}" for name in weighted]
    return f"SELECT {groups}, {counts}, {', '.join(totals)} FROM ({pieces}) GROUP BY {groups}"

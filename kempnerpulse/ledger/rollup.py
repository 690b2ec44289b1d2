"""Runs summed by group over a period."""

from __future__ import annotations

from typing import Any

from ..config import Settings
from ..summary.prices import JOULES_PER_KWH, energy_terms, grid_intensity
from .segments import Ledger

KEYS = ("account", "user", "partition", "qos", "cluster")


def roll_up(
    ledger: Ledger, settings: Settings, by: str, since: float, until: float
) -> list[dict[str, Any]]:
    """A run that crosses an edge of the period is split by time, so that periods add up."""
    terms = energy_terms(settings.energy)
    joules = ", ".join(
        f"hour.{quantity} * {term.joules_per_unit!r}" for quantity, term in terms.items()
    )

    def weighted(efficiency: str, resource: str) -> str:
        weight = f"{resource} * seconds"
        measured = f"sum({weight}) FILTER ({efficiency} NOT NULL)"
        return f"sum({efficiency} * {weight}) / nullif({measured}, 0)"

    result = ledger.db.execute(
        f"""
        WITH hours AS (SELECT *, unnest(hours) AS hour FROM runs),
        pieces AS (
            SELECT *,
                least(hour.stop, $until) - greatest(hour.start, $since) AS inside,
                coalesce(inside / nullif(hour.stop - hour.start, 0), 1) AS share,
                end_unix_seconds - start_unix_seconds AS span,
                elapsed_seconds * coalesce(inside / nullif(span, 0), 1) AS seconds
            FROM hours WHERE hour.start < $until AND (hour.stop > $since OR hour.start >= $since)
        )
        SELECT coalesce("{KEYS[KEYS.index(by)]}", 'unknown') AS "{by}",
            count(DISTINCT (cluster, id)) AS jobs,
            count(DISTINCT file) AS runs,
            sum(cpus * seconds) / 3600 AS core_hours,
            sum(gpus * seconds) / 3600 AS gpu_hours,
            {weighted("cpu_efficiency", "cpus")} AS cpu_efficiency,
            {weighted("memory_efficiency", "memory_bytes")} AS memory_efficiency,
            {weighted("gpu_efficiency", "gpus")} AS gpu_efficiency,
            sum(list_sum([{joules}]) * share) * $kwh_per_joule AS energy_kwh,
            energy_kwh * $kg_per_kwh AS co2_kg,
            bool_or(simulated) AS simulated
        FROM pieces GROUP BY 1 ORDER BY energy_kwh DESC NULLS LAST, 1
        """,
        {
            "since": since,
            "until": until,
            "kwh_per_joule": settings.energy.pue / JOULES_PER_KWH,
            "kg_per_kwh": grid_intensity(settings.carbon).grams_per_kwh / 1000,
        },
    )
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

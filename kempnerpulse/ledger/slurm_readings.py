"""Slurm's own readings of a run's energy and GPU memory, which only lists and reports show.

A run's row has no room for them (see `origin_rows`), and no total needs them. So they are looked
up for the few runs that are shown, and not joined to every run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .database import Ledger
from .origin_rows import IS_RUN, READINGS_KEY
from .schema import STORED_ROW


class Readings(NamedTuple):
    """What one run's accounting record has. `AccountedRun` explains these."""

    slurm_energy_joules: float | None = None
    gpu_memory_peak_bytes: int | None = None


def readings_of(ledger: Ledger, runs: Sequence[Mapping[str, object]]) -> list[Readings]:
    """The readings of each of these runs of a loaded ledger. A run needs the `READINGS_KEY`."""
    keys = ({n: run[n] for n in READINGS_KEY} | {"place": place} for place, run in enumerate(runs))
    shown = ledger.table_of(keys, {n: STORED_ROW[n] for n in READINGS_KEY} | {"place": "BIGINT"})
    stored = ledger.loaded_rows(["counted", "name", *READINGS_KEY])
    same = " AND ".join(f"shown.{name} IS NOT DISTINCT FROM kept.{name}" for name in READINGS_KEY)
    found = ledger.db.execute(f"""
        SELECT place, (name ->> 'slurm_energy_joules')::DOUBLE,
            (name ->> 'gpu_memory_peak_bytes')::BIGINT
        FROM (FROM ({stored}) WHERE NOT ({IS_RUN}) AND id IS NOT NULL) kept
        JOIN {shown} shown ON {same}""").fetchall()
    by_place = {place: Readings(*values) for place, *values in found}
    return [by_place.get(place, Readings()) for place in range(len(runs))]

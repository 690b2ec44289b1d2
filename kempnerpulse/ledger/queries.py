"""Reading runs out of the ledger. Filter values are always parameters, never SQL."""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.maths import ratio

from .database import Ledger
from .new_job_files import NewJobFiles
from .pricing.prices import JOULES_PER_KWH
from .run_row import RunRow, bill_for

FILTERS = ("account", "user", "partition", "qos", "cluster", "gpu_model", "state", "name")
SORTS = {
    "start": "begins",
    "elapsed": "elapsed_seconds",
    "core-hours": "core_seconds",
    "gpu-hours": "gpu_seconds",
    "cpu": "cpu_efficiency",
    "memory": "memory_efficiency",
    "gpu": "gpu_efficiency",
    "energy": "energy_kwh",
    "co2": "co2_kg",
    "cost": "cost",
}
_PRICED = ("energy_kwh", "co2_kg", "cost")
_USAGE = """* EXCLUDE (accounting, profile), profile.hours AS hours, profile.complete AS complete"""


class Selection(NamedTuple):
    since: float = -math.inf
    until: float = math.inf
    filters: Mapping[str, Sequence[str]] = {}  # By column: the keys are SQL, and never typed.
    undated: bool = False  # Only the runs that have no date.

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.since) or math.isfinite(self.until)

    def where(self, period: bool = True) -> tuple[str, dict[str, object]]:
        """A run of no length belongs to the period that it begins in; an undated one to none."""
        conditions, parameters = (
            ["counted" + " AND begins IS NULL" * self.undated],
            dict[str, object](),
        )
        for name, values in self.filters.items():
            if values:
                conditions.append(f"list_contains(${name}_is, coalesce(\"{name}\", 'unknown'))")
                parameters[f"{name}_is"] = list(values)
        if period and self.bounded:
            conditions.append(
                "begins < $until AND stops >= $since AND (stops > $since OR begins = stops)"
            )
            parameters |= {"since": self.since, "until": self.until}
        return " AND ".join(conditions), parameters


@contextmanager
def current_ledger(store: Store, warn: Callable[[str], None]) -> Iterator[Ledger]:
    """The ledger with the job files that came after the last sync, so that it is never stale."""
    store.require()
    if store.hides_others():
        raise KpulseError(
            f"The store {store.root} is private, so only admins may read its ledger. "
            "`kpulse jobs` lists your own jobs."
        )
    with Ledger(store) as ledger:
        ledger.add_profiles(NewJobFiles(store, ledger.files, warn))
        ledger.load()
        yield ledger


def runs_of(store: Store, job_id: str, profiles: Sequence[Mapping[str, object]]) -> list[RunRow]:
    """The runs of an id, or of its members, joined to `profiles` if sync has not yet done so."""
    number = int(match[0]) if (match := re.match(r"\d{1,18}", job_id)) else -1
    with Ledger(store) as ledger:
        ledger.add_profiles(profiles)
        ledger.load(number)
        query = f"""SELECT {_USAGE} FROM runs WHERE (counted OR file IS NOT NULL)
            AND (number = $number OR raw_number = $number) AND
            ($id IN (id, CAST(number AS VARCHAR))
            OR (raw_id = $id AND start_unix_seconds IS NOT NULL))"""
        return list(ledger.rows(query, {"number": number, "id": job_id}))


def unprofiled_runs(store: Store, user: str, name: str, most: int) -> list[RunRow]:
    """A user's latest runs of one job name that are known only from accounting."""
    where, parameters = Selection(filters={"user": [user], "name": [name]}).where()
    with Ledger(store) as ledger:
        ledger.load()
        query = f"""SELECT {_USAGE} FROM runs WHERE {where} AND file IS NULL
            ORDER BY begins DESC LIMIT {most:d}"""
        return list(ledger.rows(query, parameters))


def list_runs(
    ledger: Ledger, settings: Settings, selection: Selection, sort: str, reverse: bool, limit: int
) -> list[dict[str, Any]]:
    """Largest first, and unknown last. A limit of 0 is none."""
    (where, parameters), key = selection.where(), SORTS[sort]
    query = f"SELECT {_USAGE} FROM runs WHERE {where}"
    if key not in _PRICED:
        query += f" ORDER BY {key} {'ASC' if reverse else 'DESC'} NULLS LAST, raw_number DESC, id"
        query += f" LIMIT {limit:d}" * bool(limit)
    rows = (_listed(run, settings) for run in ledger.rows(query, parameters))
    if key not in _PRICED:
        return list(rows)

    def rank(row: dict[str, Any]) -> float:
        return math.inf if row[key] is None else float(row[key] if reverse else -row[key])

    return heapq.nsmallest(limit, rows, key=rank) if limit else sorted(rows, key=rank)


def _listed(run: RunRow, settings: Settings) -> dict[str, Any]:
    bill = bill_for(run, settings)
    facts = "id", *FILTERS, "start_unix_seconds", "elapsed_seconds", "cpus", "gpus"
    return {name: run[name] for name in facts} | {
        "core_hours": ratio(run["core_seconds"], 3600),
        "gpu_hours": ratio(run["gpu_seconds"], 3600),
        **{f"{what}_efficiency": run[f"{what}_efficiency"] for what in ("cpu", "memory", "gpu")},
        "energy_kwh": ratio(bill.total_joules, JOULES_PER_KWH),
        "co2_kg": ratio(bill.grams, 1000),
        "cost": bill.cost,
        "profiled": run["file"] is not None,
        "simulated": run["simulated"],
    }

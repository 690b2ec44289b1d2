"""Reading runs out of the ledger."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, TypedDict, cast

from kempnerpulse.archive.store.paths import Store
from kempnerpulse.core.config import Settings
from kempnerpulse.core.errors import KpulseError
from kempnerpulse.core.maths import product, ratio

from .database import Ledger
from .live_profiles import live_profiles
from .new_job_files import NewJobFiles
from .pricing.energy_total import EnergyTotal, cell_of, left_out_in
from .pricing.prices import JOULES_PER_KWH
from .pricing.tariff import Tariff, tariff_of
from .profile import Profile
from .run_bill import bill_for
from .run_row import LookedUp, RunRow, job_number
from .schema import sql_types
from .selection import Selection
from .slurm_readings import readings_of

# The choices of `kpulse jobs --sort`, each with its SQL or its priced figure.
SORTS = {
    "start": "begins",
    "elapsed": "elapsed_seconds",
    "core-hours": "core_seconds",
    "gpu-hours": "gpu_seconds",
    "cpu": "cpu_efficiency",
    "memory": "memory_efficiency",
    "gpu": "coalesce(gpu_efficiency, accounted_gpu_fraction)",
    "energy": "energy_kwh",
    "co2": "co2_kg",
    "cost": "cost",
}
_Priced = Literal["energy_kwh", "co2_kg", "cost"]
_PRICED: tuple[_Priced, ...] = ("energy_kwh", "co2_kg", "cost")
RULE = "coalesce(profile.rule, accounting.rule)"  # The SQL of a run's rule.


class ListedRun(TypedDict):
    """A run as `kpulse jobs` prints it. Its keys and their order are public."""

    id: str
    account: str | None
    user: str | None
    partition: str | None
    qos: str | None
    cluster: str | None
    gpu_model: str | None
    state: str | None
    name: str | None
    start_unix_seconds: float | None
    elapsed_seconds: float | None
    cpus: int | None
    gpus: int | None
    core_hours: float | None
    gpu_hours: float | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    energy_kwh: float | None
    co2_kg: float | None
    cost: float | None
    profiled: bool
    simulated: bool
    measured_energy_fraction: float | None
    unsampled_energy_kwh: float
    energy_leaves_out: str | None
    cost_leaves_out: str | None
    gpu_from_accounting: bool  # Then `gpu_efficiency` is an upper estimate.
    implausible_cpu_seconds: float | None
    slurm_energy_kwh: float | None
    billing_hours: float | None
    unpriced_gpu_hours: float
    unpriced_core_hours: float
    unpriced_shard_hours: float


def listed_energy(run: ListedRun) -> EnergyTotal:
    """A listed run's energy, with what that rests on and leaves out."""
    joules = product(run["energy_kwh"], JOULES_PER_KWH)
    return EnergyTotal(
        joules=joules,
        measured_joules=product(joules, run["measured_energy_fraction"]) or 0.0,
        unsampled_joules=run["unsampled_energy_kwh"] * JOULES_PER_KWH,
        leaves_out=left_out_in(run["energy_leaves_out"]),
    )


def require_admin(store: Store) -> None:
    """Raise KpulseError unless the store exists and the caller may read its whole ledger."""
    store.require()
    if store.hides_others():
        raise KpulseError(
            f"The store {store.root} is private, so only admins may read its ledger. "
            "`kpulse jobs` lists your own jobs."
        )


@contextmanager
def current_ledger(
    store: Store, warn: Callable[[str], None], live: Selection | None = None
) -> Iterator[Ledger]:
    """The ledger with the job files that came after the last sync, so that it is never stale.

    The running jobs that `live` selects also get their figures so far.
    """
    require_admin(store)
    with Ledger(store) as ledger:
        ledger.add_profiles(NewJobFiles(store, ledger.files, warn))
        if live:
            ledger.add_profiles(live_profiles(store, live))
        ledger.load()
        yield ledger


def run_rows(
    ledger: Ledger, clauses: str, parameters: Mapping[str, object], whole: bool = False
) -> Iterator[RunRow]:
    """The rows of a loaded ledger that SQL's WHERE, ORDER BY and LIMIT `clauses` choose.

    Only a `whole` row has all that its report needs.
    """
    slow = {"rule": RULE, "failed_step_count": "accounting.failed_step_count"} if whole else {}
    looked_up = (
        f"{slow.get(name, 'NULL')}::{kind} AS {name}" for name, kind in sql_types(LookedUp).items()
    )
    columns = (
        f"* EXCLUDE (accounting, profile, workload_classes, gpu_health), {', '.join(looked_up)}"
    )
    rows = ledger.rows(f"SELECT {columns} FROM runs {clauses}", parameters)
    return (cast(RunRow, row) for row in rows)


def warn_of_unmatched(ledger: Ledger, selection: Selection, warn: Callable[[str], None]) -> None:
    """Name each value of a filter that no run has. Beside others, it would go unseen."""
    for name, values in selection.filters.items():
        if len(values) < 2:
            continue
        where, parameters = Selection(filters={name: values}).where()
        also = "gpu_product" if name == "gpu_model" else "NULL"
        query = f"""SELECT DISTINCT coalesce("{name}", 'unknown'), {also} FROM runs WHERE {where}"""
        found = {value for row in ledger.db.execute(query, parameters).fetchall() for value in row}
        for value in dict.fromkeys(values):
            if value not in found:
                warn(f"No job has the {name.replace('gpu_', 'GPU ')} {value!r}.")


def runs_of(store: Store, job_id: str, profiles: Sequence[Profile]) -> list[RunRow]:
    """The runs of an id, or of its members, joined to `profiles` if sync has not yet done so."""
    with Ledger(store) as ledger:
        ledger.add_profiles(profiles)
        ledger.load(job_number(job_id))
        return runs_under(ledger, job_id)


def under_id(job_id: str) -> tuple[str, dict[str, object]]:
    """The WHERE clause of the runs of an id or of its members, and its parameters."""
    where = """WHERE (counted OR file IS NOT NULL) AND (number = $number OR raw_number = $number)
        AND ($id IN (id, CAST(number AS VARCHAR))
            OR (raw_id = $id AND start_unix_seconds IS NOT NULL))"""
    return where, {"number": job_number(job_id), "id": job_id}


def runs_under(ledger: Ledger, job_id: str) -> list[RunRow]:
    """The same as `runs_of`, from a loaded ledger."""
    runs = list(run_rows(ledger, *under_id(job_id), whole=True))
    for run, readings in zip(runs, readings_of(ledger, runs), strict=True):
        run["slurm_energy_joules"] = readings.slurm_energy_joules
        run["accounted_gpu_memory_bytes"] = readings.gpu_memory_peak_bytes
    return runs


def list_runs(
    ledger: Ledger,
    settings: Settings,
    selection: Selection,
    sort: str,
    reverse: bool,
    limit: int,
    running_first: bool = False,
) -> list[ListedRun]:
    """The selected runs, the largest by `sort` first and the unknown last. 0 is no limit."""
    where, parameters = selection.where()
    key = SORTS[sort]
    tariff = tariff_of(settings)
    if key in _PRICED:  # The ledger holds no prices, so every run is priced here and then sorted.
        rows = run_rows(ledger, f"WHERE {where}", parameters)
        runs = _sorted_by_price(
            (_listed(row, settings, tariff) for row in rows), key, reverse, limit
        )
    else:
        direction = "ASC" if reverse else "DESC"
        first = "state IN ('RUNNING', 'SUSPENDED') IS NOT TRUE," if running_first else ""
        clauses = (
            f"WHERE {where} ORDER BY {first} {key} {direction} NULLS LAST, raw_number DESC, id"
        )
        if limit:
            clauses += f" LIMIT {limit:d}"
        runs = [_listed(row, settings, tariff) for row in run_rows(ledger, clauses, parameters)]
    for run, readings in zip(runs, readings_of(ledger, runs), strict=True):
        run["slurm_energy_kwh"] = ratio(readings.slurm_energy_joules, JOULES_PER_KWH)
    return runs


def _sorted_by_price(
    runs: Iterator[ListedRun], key: _Priced, reverse: bool, limit: int
) -> list[ListedRun]:
    def rank(run: ListedRun) -> tuple[float, int, str]:
        """Equal runs go by their ids, since DuckDB gives them in no fixed order."""
        value = run[key]
        place = math.inf if value is None else value if reverse else -value
        return place, -job_number(run["id"]), run["id"]

    return heapq.nsmallest(limit, runs, key=rank) if limit else sorted(runs, key=rank)


def _listed(run: RunRow, settings: Settings, tariff: Tariff) -> ListedRun:
    bill = bill_for(run, settings, tariff)
    gpu_from_accounting = run["accounted_gpu_fraction"] is not None
    return ListedRun(
        id=run["id"],
        account=run["account"],
        user=run["user"],
        partition=run["partition"],
        qos=run["qos"],
        cluster=run["cluster"],
        gpu_model=run["gpu_model"],
        state=run["state"],
        name=run["name"],
        start_unix_seconds=run["start_unix_seconds"],
        elapsed_seconds=run["elapsed_seconds"],
        cpus=run["cpus"],
        gpus=run["gpus"],
        core_hours=ratio(run["core_seconds"], 3600),
        gpu_hours=ratio(run["gpu_seconds"], 3600),
        cpu_efficiency=run["cpu_efficiency"],
        memory_efficiency=run["memory_efficiency"],
        gpu_efficiency=run["accounted_gpu_fraction" if gpu_from_accounting else "gpu_efficiency"],
        energy_kwh=ratio(bill.energy.joules, JOULES_PER_KWH),
        co2_kg=ratio(bill.grams, 1000),
        cost=bill.cost,
        profiled=run["file"] is not None,
        simulated=run["simulated"],
        measured_energy_fraction=bill.energy.measured_fraction,
        unsampled_energy_kwh=bill.energy.unsampled_joules / JOULES_PER_KWH,
        energy_leaves_out=bill.energy.leaves_out_cell,
        cost_leaves_out=cell_of(bill.cost_leaves_out),
        gpu_from_accounting=gpu_from_accounting,
        implausible_cpu_seconds=run["implausible_cpu_seconds"],
        slurm_energy_kwh=None,
        billing_hours=ratio(run["billing_seconds"], 3600),
        unpriced_gpu_hours=bill.unpriced_seconds.get("gpu_seconds", 0) / 3600,
        unpriced_core_hours=bill.unpriced_seconds.get("core_seconds", 0) / 3600,
        unpriced_shard_hours=bill.unpriced_seconds.get("shard_seconds", 0) / 3600,
    )

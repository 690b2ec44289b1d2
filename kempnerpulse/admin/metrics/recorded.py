"""The gauges that come from the ledger: this month's totals, and the health of syncs and nodes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from kempnerpulse.analytics.fleet import node_health
from kempnerpulse.analytics.workload import Workload, as_provider_errors
from kempnerpulse.archive.store.paths import Store
from kempnerpulse.archive.switch import is_on
from kempnerpulse.core.config import Settings
from kempnerpulse.core.maths import product
from kempnerpulse.ledger import rollup
from kempnerpulse.ledger.files import LedgerFiles
from kempnerpulse.ledger.pricing.zone import site_zone
from kempnerpulse.ledger.queries import current_ledger
from kempnerpulse.ledger.selection import Selection, parse_moment

from .gauges import Gauges
from .running import MOST_ACCOUNTS

_NODE_PERIOD_SECONDS = 7 * 86400  # As in `doctor --cluster`.


def add_month(gauges: Gauges, settings: Settings, names: bool, warn: Callable[[str], None]) -> None:
    """Add what `kpulse accounts` gives for this month. A correction can lower it."""
    month = Selection(parse_moment(time.strftime("%Y-%m"), site_zone(settings)))
    with current_ledger(Store(settings.store_path), warn) as ledger:
        groups = rollup.roll_up(ledger, settings, ["account"], month)
    _add_totals(gauges, "cluster", rollup.Totals.of(groups.values()), {})
    if names:
        for (account,), totals in rollup.top(groups, MOST_ACCOUNTS).items():
            _add_totals(gauges, "account", totals, {"account": account})


def _add_totals(gauges: Gauges, kind: str, totals: rollup.Totals, own: Mapping[str, str]) -> None:
    row = totals.row()
    labels = {**own, "simulated": "true" if row["simulated"] else None}
    energy = labels | {"leaves_out": row["energy_leaves_out"]}
    cost = labels | {"leaves_out": row["cost_leaves_out"]}
    for name, meaning, value, marks in (
        ("core_seconds", "Allocated CPU time", product(row["core_hours"], 3600), labels),
        ("gpu_seconds", "Allocated GPU time", product(row["gpu_hours"], 3600), labels),
        (
            "idle_gpu_seconds",
            "Measured idle GPU time",
            product(row["idle_gpu_hours"], 3600),
            labels,
        ),
        ("energy_joules", "Energy, with PUE,", totals.energy.joules, energy),
        ("co2_grams", "CO2 from electricity", product(row["co2_kg"], 1000), energy),
        ("cost", "Cost, in the site's currency,", row["cost"], cost),
    ):
        gauges.set(f"{kind}_month_{name}", f"{meaning} since the month began.", value, marks)


def add_state(gauges: Gauges, settings: Settings) -> None:
    """Add the kill switch, and how far each cluster's syncs have come."""
    store = Store(settings.store_path)
    gauges.set("switched_on", "0 while the kill switch is off.", is_on(store))
    files = LedgerFiles(store)
    for cluster, moment in files.synced_until.read().items():
        meaning = "Up to when Slurm's accounting has been read."
        gauges.set("sync_timestamp_seconds", meaning, moment, {"slurm_cluster": cluster})
    for cluster, last in files.last_comparisons.read().items():
        meaning = "Jobs in which the ledger differed from Slurm at the last comparison."
        gauges.set("differing_jobs", meaning, last["differing_jobs"], {"slurm_cluster": cluster})


def add_nodes(gauges: Gauges, settings: Settings, config: str | None) -> None:
    """Add how many nodes and GPUs `doctor --cluster` would name."""
    since = time.time() - _NODE_PERIOD_SECONDS
    workload = Workload(settings.store_path, since=since, config=config, warn=lambda _: None)
    with as_provider_errors(), workload:
        nodes = node_health(workload)
    silent = sum(bool(node.has_missed_a_job or node.silent_jobs) for node in nodes)
    gauges.set("silent_nodes", "Nodes that run jobs and send no samples.", silent)
    kept = sum(node.kept_runs or 0 for node in nodes)
    gauges.set("undelivered_runs", "Runs that wait in nodes' spools for the store.", kept)
    sick = sum(len(node.sick_gpus) for node in nodes)
    gauges.set("faulty_gpus", "GPUs on which jobs saw a serious fault within a week.", sick)

"""Every topic: what it shows, the options it takes, and the analysis behind it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from functools import partial
from typing import NamedTuple

from kempnerpulse.analytics import columns, distributions, mechanisms, over_time, snapshots, totals
from kempnerpulse.analytics.caveats import uncovered, unsized
from kempnerpulse.analytics.enums import DataType, MetricCategory, Resolution, ResultStatus
from kempnerpulse.analytics.metrics import count_stored_without_metrics, metric_figures
from kempnerpulse.analytics.workload import Empty, Workload
from kempnerpulse.core import units
from kempnerpulse.ledger import rollup
from kempnerpulse.views.labels import cell, heading
from kempnerpulse.views.statement import unknown_energy

from . import layout
from .layout import View, named
from .metrics import metrics_view


class Request(NamedTuple):
    workload: Workload
    by: columns.By | None
    top: int | None
    resolution: Resolution | None
    time: str
    measure: MetricCategory

    @property
    def key(self) -> str | None:
        """The column that names the group."""
        return self.by and self.by.key.sql


class Topic(NamedTuple):
    about: str
    view: Callable[[Request], View]
    options: str = "by top"
    default_by: str | None = None


def _load(resource: str, hours: bool, ask: Request) -> View:
    found = over_time.load(ask.workload, resource, ask.resolution, ask.time, ask.by, hours)
    shown, facts, caveats = ["running", "waiting"], [], list(uncovered(ask.workload))
    if resource != "jobs":
        rates = [one.utilization_rate for one in found if one.utilization_rate is not None]
        rate = units.percent(sum(rates)) if rates else "unknown; it needs snapshots or [capacity]"
        held = units.figure(sum(one.total_hours for one in found))
        facts = [f"{heading(resource[:-1])}-hours: {held}. Utilization: {rate}."]
        shown.append("capacity")
        caveats += unsized(ask.workload, resource)
    return layout.series(ask.key, found, {name: name for name in shown}, *facts).warning(*caveats)


def _footprint(what: str, column: str, ask: Request) -> View:
    found = over_time.footprint(ask.workload, what, ask.resolution, ask.by)
    whole, unit = sum(one.total for one in found), found[0].unit
    unit = {"W": "kWh", "kgCO2e": "kg"}.get(unit, unit)
    fact = f"In all: {cell(column, whole)} {unit}".rstrip()
    omitted = unknown_energy(totals.consumers(ask.workload)[()].row())
    view = layout.series(ask.key, found, {column: "values"}, f"{fact}.")
    return view.warning(*omitted, *uncovered(ask.workload))


def _occupancy(resource: str, ask: Request) -> View:
    found = snapshots.occupancy(ask.workload, resource, ask.resolution, ask.by)
    states = "allocated", "idle", "drained", "down", "available", "total"
    return layout.series(ask.key, found, {name: name for name in states})


def _congestion(kind: DataType, ask: Request) -> View:
    found = over_time.congestion(ask.workload, kind, ask.resolution)
    queued = f"Of all demand, {units.percent(found.waiting_fraction)} was waiting."
    if found.avg_running_pct is None:
        raise Empty(ResultStatus.NO_DATA, f"{queued} The rest needs snapshots or [capacity].")
    over = f"It exceeded capacity {units.percent(found.congested_fraction)} of the time."
    shown = {name: name for name in ("waiting_pct", "running_pct")}
    view = layout.series(None, [found], shown, f"{queued} {over}")
    return view.warning(*uncovered(ask.workload), *unsized(ask.workload, f"{kind}s"))


def _users(ask: Request) -> View:
    found = over_time.active_users(ask.workload, ask.resolution)
    return layout.series(None, [found], {"running": "running", "waiting": "waiting"})


def _submitters(ask: Request) -> View:
    found = over_time.submitting_users(ask.workload, ask.resolution)
    return layout.series(None, [found], {"users": "counts"})


def _frequency(ask: Request) -> View:
    found = over_time.frequency(ask.workload, ask.resolution, ask.time, ask.by)
    return layout.series(ask.key, found, {"jobs": "counts"})


def _gpu_use(ask: Request) -> View:
    found = over_time.gpu_use(ask.workload, ask.resolution, ask.by)
    return layout.series(
        ask.key, found, {n: n for n in ("used_hours", "measured_hours", "allocated_hours")}
    )


def _histogram(name: str, ask: Request) -> View:
    name = distributions.since_queued(name, ask.time)
    return layout.histogram(ask.key, distributions.histogram(ask.workload, name, ask.by))


def _interarrival(ask: Request) -> View:
    return layout.histogram(ask.key, distributions.interarrival(ask.workload, ask.time, ask.by))


def _matrix(memory: str, ask: Request) -> View:
    return layout.matrix(ask.key, distributions.cores_by_memory(ask.workload, memory, ask.by))


def _submissions(name: str, ask: Request) -> View:
    rows = []
    for hours, days in distributions.submissions(ask.workload, ask.by):
        labels, counts = (
            (hours.hours, hours.counts) if name == "hour" else (days.weekdays, days.counts)
        )
        group = named(ask.key, hours.group)
        rows += [group | {name: at, "jobs": n} for at, n in zip(labels, counts, strict=True)]
    return layout.table(rows, "jobs")


def _nodes(ask: Request) -> View:
    counts = sorted(distributions.jobs_per_node(ask.workload).items(), key=lambda item: -item[1])
    return layout.table([{"node": node, "jobs": jobs} for node, jobs in counts[: ask.top]], "jobs")


def _states(ask: Request) -> View:
    rows = [
        named(ask.key, one.group) | {"state": e.state, one.unit: e.count, "fraction": e.fraction}
        for one in distributions.states(ask.workload, ask.measure, DataType.CORE, ask.by)
        for e in one.entries
    ]
    return layout.table(rows, ask.measure)


def _states_by_month(ask: Request) -> View:
    rows = [
        named(ask.key, one.group) | {"month": month, "state": state, one.unit: values[at]}
        for one in distributions.states_by_month(ask.workload, ask.measure, DataType.CORE, ask.by)
        for at, month in enumerate(one.year_months)
        for state, values in one.states.items()
        if values[at]
    ]
    return layout.table(rows, ask.measure)


def _kpi(ask: Request) -> View:
    whole = totals.consumers(ask.workload)[()].row()
    logs = totals.logs_metrics(ask.workload, whole)
    row: layout.Row = {**whole, "users": logs.user_count}
    for kind in ("core", "gpu"):
        stats = getattr(logs, f"{kind}_stats")
        row[f"{kind}_capacity"] = stats and stats.avg
        row[f"{kind}_utilization"] = getattr(logs, f"{kind}_utilization")
    del row["simulated"]
    lines = [{"figure": heading(name), "value": cell(name, value)} for name, value in row.items()]
    return View([row], layout.table(lines).show, [*unknown_energy(whole), *uncovered(ask.workload)])


def _consumers(ask: Request) -> View:
    key = ask.key or "account"
    groups = totals.consumers(ask.workload, key)
    omitted = unknown_energy(rollup.Totals.of(groups.values()).row())
    groups = rollup.top(groups, ask.top) if ask.top else groups
    rows = [{key: name} | sums.row() for (name,), sums in groups.items()]
    shown = key, "jobs", "core_hours", "gpu_hours", "energy_kwh"
    return layout.table(rows, "core_hours", shown).warning(*omitted)


def _stats(ask: Request) -> View:
    found = {name: asdict(one) for name, one in totals.details(ask.workload, {}).stats.items()}
    unit = {name: columns.FIELDS[name].unit for name in found}
    lines = [{"field": name} | layout.written_stats(one, unit[name]) for name, one in found.items()]
    rows = [{"field": name, "unit": unit[name]} | one for name, one in found.items()]
    return View(rows, layout.table(lines).show)


def _records(ask: Request) -> View:
    ask.workload.require()
    jobs = mechanisms.page(ask.workload, columns.FIELDS["Start"], True, 0, ask.top or 25)
    rows = [{name: _written(value) for name, value in job.items()} for job in jobs]
    for row in rows:  # As in every topic's rows, but each run's own.
        row["simulated"] = row.pop("Simulated")
    return layout.table(rows, None, ["JobID", "User", "State", "Start", "CoreHours"])


def _metrics(ask: Request) -> View:
    warnings = []
    if runs := count_stored_without_metrics(ask.workload):
        warnings.append(
            f"The first release stored {units.count(runs, 'profiled run')} without metrics. "
            "`kpulse sync --rebuild` adds any that their job files have."
        )
    try:
        found = metric_figures(ask.workload, ask.by)
    except Empty as empty:
        raise Empty(empty.status, " ".join([str(empty), *warnings])) from None
    if any(one.runs_crossing_edge for one in found):
        warnings.append(
            "Some runs cross an edge of the period. Their totals are split by time, and their "
            "means and peaks are those of the whole run."
        )
    return metrics_view(ask.key, found).warning(*warnings)


def _written(value: object) -> object:
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value


def _mix(ask: Request) -> View:
    rows = [
        named(ask.key, one.group) | {"class": name, "gpu_hours": hours}
        for one in totals.workload_mix(ask.workload, ask.by)
        for name, hours in one.gpu_hours.items()
    ]
    return layout.table(rows, "gpu_hours")


def _wasters(ask: Request) -> View:
    assert ask.by  # It has a default.
    found = [asdict(one) for one in totals.wasters(ask.workload, ask.by)]
    return layout.table([named(ask.key, one.pop("group")) | one for one in found], "idle_gpu_hours")


def _health(ask: Request) -> View:
    if not (found := totals.unhealthy_gpus(ask.workload, 2)[: ask.top]):
        raise Empty(ResultStatus.NO_RESULTS, "No GPU was hot, throttled or in error in two jobs.")
    rows = [{name: _written(value) for name, value in asdict(gpu).items()} for gpu in found]
    shown = "node", "uuid", "runs", "hot_runs", "warning_runs", "critical_runs"
    return layout.table(rows, None, shown)


_SERIES, _LOAD, _TIMED = "by top resolution", "by top resolution time", "by top time"
SECTIONS: dict[str, dict[str, Topic]] = {
    "Over time": {
        "cores": Topic("Cores held and waited for", partial(_load, "cores", False), _LOAD),
        "core-hours": Topic("Core-hours held and waited for", partial(_load, "cores", True), _LOAD),
        "gpus": Topic("GPUs held and waited for", partial(_load, "gpus", False), _LOAD),
        "gpu-hours": Topic("GPU-hours held and waited for", partial(_load, "gpus", True), _LOAD),
        "jobs": Topic("Running and waiting jobs", partial(_load, "jobs", False), _LOAD),
        "power": Topic("Mean power", partial(_footprint, "power", "power_watts"), _SERIES),
        "energy": Topic("Energy", partial(_footprint, "energy", "energy_kwh"), _SERIES),
        "co2": Topic("CO₂", partial(_footprint, "co2", "co2_kg"), _SERIES),
        "cost": Topic("Cost", partial(_footprint, "cost", "cost"), _SERIES),
        "core-occupancy": Topic("Cores by their state", partial(_occupancy, "cores"), _SERIES),
        "node-occupancy": Topic("Nodes by their state", partial(_occupancy, "nodes"), _SERIES),
        "congestion": Topic(
            "Demand for cores, against capacity", partial(_congestion, DataType.CORE), "resolution"
        ),
        "gpu-congestion": Topic(
            "Demand for GPUs, against capacity", partial(_congestion, DataType.GPU), "resolution"
        ),
        "users": Topic("Users with running or waiting jobs", _users, "resolution"),
        "submitters": Topic("Users who submitted jobs", _submitters, "resolution"),
        "frequency": Topic("Jobs that arrive, start or end", _frequency, _LOAD),
    },
    "Distributions": {
        "job-cores": Topic("Jobs by cores", partial(_histogram, "AllocCPUS")),
        "job-gpus": Topic("Jobs by allocated GPUs", partial(_histogram, "AllocGPUS")),
        "requested-gpus": Topic("Jobs by GPUs, started or not", partial(_histogram, "ReqGPUS")),
        "job-nodes": Topic("Jobs by nodes", partial(_histogram, "AllocNodes")),
        "memory": Topic("Jobs by peak memory", partial(_histogram, "MaxRSS")),
        "requested-memory": Topic("Jobs by requested memory", partial(_histogram, "ReqMem")),
        "memory-ratio": Topic(
            "Jobs by used / requested memory", partial(_histogram, "MemoryRatio")
        ),
        "cores-memory": Topic("Jobs by cores (across) and peak memory", partial(_matrix, "MaxRSS")),
        "cores-requested-memory": Topic(
            "Jobs by cores (across) and requested memory", partial(_matrix, "ReqMem")
        ),
        "run-time": Topic("Jobs by run time", partial(_histogram, "ExecTime")),
        "time-limit": Topic("Jobs by run time / limit", partial(_histogram, "TimelimitRatio")),
        "wait": Topic("Jobs by wait", partial(_histogram, "WaitTime"), _TIMED),
        "slowdown": Topic("Jobs by bounded slowdown", partial(_histogram, "Slowdown"), _TIMED),
        "submit-hour": Topic("Submissions by hour of the day", partial(_submissions, "hour")),
        "submit-weekday": Topic("Submissions by day of the week", partial(_submissions, "weekday")),
        "interarrival": Topic("Gaps between one job and the next", _interarrival, _TIMED),
    },
    "Totals": {
        "kpi": Topic("The period in figures", _kpi, ""),
        "consumers": Topic("Who used what", _consumers, default_by="account"),
        "stats": Topic("Statistics of every numeric field", _stats, ""),
        "metrics": Topic("Every metric that profiles keep in the ledger", _metrics),
        "states": Topic("How jobs ended", _states, "by top measure"),
        "states-by-month": Topic("How jobs ended, by month", _states_by_month, "by top measure"),
        "jobs-per-node": Topic("Jobs on each node", _nodes, "top"),
        "records": Topic("The latest runs, with every field", _records, "top"),
    },
    "Measured on GPUs": {
        "gpu-use": Topic("GPU-hours really used, against allocated", _gpu_use, _SERIES),
        "gpu-efficiency": Topic("Jobs by GPU efficiency", partial(_histogram, "GPUEfficiency")),
        "workload-mix": Topic("GPU-hours by kind of work", _mix),
        "wasters": Topic("Who left most GPU-hours idle", _wasters, default_by="account"),
        "gpu-health": Topic("GPUs hot, throttled or in error in several jobs", _health, "top"),
    },
}
TOPICS = {name: topic for section in SECTIONS.values() for name, topic in section.items()}

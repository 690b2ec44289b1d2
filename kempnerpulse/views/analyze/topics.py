"""The topics of `kpulse analyze`: what each shows, its options, and the analysis behind it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from functools import partial
from typing import NamedTuple

from kempnerpulse.analytics import columns, distributions, over_time, records, snapshots, totals
from kempnerpulse.analytics.caveats import uncovered, unsized
from kempnerpulse.analytics.enums import DataType, MetricCategory, Resolution, ResultStatus
from kempnerpulse.analytics.footprint import footprint
from kempnerpulse.analytics.metrics import count_stored_without_metrics, metric_figures
from kempnerpulse.analytics.workload import Empty, Workload
from kempnerpulse.core import units
from kempnerpulse.ledger import rollup
from kempnerpulse.views import energy_marks, totals_marks
from kempnerpulse.views.labels import cell, heading, marked_cell
from kempnerpulse.views.statement import unknown_energy

from . import layout
from .facility import facility_view
from .layout import View, named
from .metrics import metrics_view
from .nodes import nodes_view

_LATEST_RUNS = 25  # How many `records` shows without --top.
# The columns of `kpi` that its text has as marks and warnings. They come last.
_SAID_IN_SENTENCES = (
    *("simulated", "energy_leaves_out", "failed_energy_leaves_out", "cost_leaves_out"),
    *("gpu_from_accounting", "implausible_cpu_runs"),
    "billing_hours",
    "unpriced_gpu_hours",
    "unpriced_core_hours",
    "unpriced_shard_hours",
    "runs_without_billing",
)


class Request(NamedTuple):
    """What the user asked of a topic. An option that was not given has its default, or None."""

    workload: Workload
    by: columns.By | None
    top: int | None
    resolution: Resolution | None
    time: str
    measure: MetricCategory
    meter: str | None = None  # The path of a file.

    @property
    def key(self) -> str | None:
        """The name of the column that holds a row's group, if there are groups."""
        return self.by.key.sql if self.by else None


class Topic(NamedTuple):
    """One topic: its title, and the function that analyses and lays it out."""

    about: str
    view: Callable[[Request], View]
    options: str = "by top"  # The names of those that it takes, beside dates and filters.
    default_by: str | None = None
    live: bool = False  # It counts running jobs' figures so far.


def _load(resource: str, request: Request, hours: bool = False) -> View:
    found = over_time.load(
        request.workload, resource, request.resolution, request.time, request.by, hours
    )
    shown = ["running", "waiting"]
    facts = []
    caveats = list(uncovered(request.workload))
    if resource != "jobs":
        rates = [one.utilization_rate for one in found if one.utilization_rate is not None]
        rate = units.percent(sum(rates)) if rates else "unknown; it needs snapshots or [capacity]"
        held = units.figure(sum(one.total_hours for one in found))
        facts = [f"{heading(resource.removesuffix('s'))}-hours: {held}. Utilization: {rate}."]
        shown.append("capacity")
        caveats += unsized(request.workload, resource)
    return layout.series(request.key, found, {name: name for name in shown}, *facts).warning(
        *caveats
    )


def _footprint(what: str, column: str, request: Request) -> View:
    found = footprint(request.workload, what, request.resolution, request.by)
    whole = sum(one.total for one in found)
    unit = {"W": "kWh", "kgCO2e": "kg"}.get(found[0].unit, found[0].unit)  # That of the total.
    overall, groups = totals.behind_series(request.workload, request.by, found)

    def remark(sums: rollup.Totals) -> layout.Remark:
        marks = totals_marks.marks_of(sums)
        if what == "cost":
            return layout.Remark(marks["cost"], {"cost_leaves_out": sums.row()["cost_leaves_out"]})
        return layout.Remark(
            marks["energy_kwh"], {"energy_leaves_out": sums.energy.leaves_out_cell}
        )

    fact = f"In all: {remark(overall).mark}{cell(column, whole)} {unit}".rstrip()
    if what == "cost":
        legend = energy_marks.unpriced_legend(overall.has_unpriced_hours)
        legend += energy_marks.cost_legend(bool(overall.cost_leaves_out))
    else:
        legend = energy_marks.legend(sums.energy for sums in [overall, *groups])
    remarks = [remark(sums) for sums in groups]
    view = layout.series(request.key, found, {column: "values"}, f"{fact}.", remarks=remarks)
    return view.warning(*legend, *unknown_energy(overall), *uncovered(request.workload))


def _occupancy(resource: str, request: Request) -> View:
    found = snapshots.occupancy(request.workload, resource, request.resolution, request.by)
    states = "allocated", "idle", "drained", "down", "available", "total"
    return layout.series(request.key, found, {name: name for name in states})


def _congestion(kind: DataType, request: Request) -> View:
    found = over_time.congestion(request.workload, kind, request.resolution)
    queued = f"Of all demand, {units.percent(found.waiting_fraction)} was waiting."
    if found.avg_running_pct is None:
        raise Empty(ResultStatus.NO_DATA, f"{queued} The rest needs snapshots or [capacity].")
    over = f"It exceeded capacity {units.percent(found.congested_fraction)} of the time."
    shown = {name: name for name in ("waiting_pct", "running_pct")}
    view = layout.series(None, [found], shown, f"{queued} {over}")
    return view.warning(*uncovered(request.workload), *unsized(request.workload, f"{kind}s"))


def _users(request: Request) -> View:
    found = over_time.active_users(request.workload, request.resolution)
    return layout.series(None, [found], {"running": "running", "waiting": "waiting"})


def _submitters(request: Request) -> View:
    found = over_time.submitting_users(request.workload, request.resolution)
    return layout.series(None, [found], {"users": "counts"})


def _frequency(request: Request) -> View:
    found = over_time.frequency(request.workload, request.resolution, request.time, request.by)
    return layout.series(request.key, found, {"jobs": "counts"})


def _gpu_use(request: Request) -> View:
    found = over_time.gpu_use(request.workload, request.resolution, request.by)
    shown = "used_hours", "measured_hours", "allocated_hours"
    return layout.series(request.key, found, {name: name for name in shown})


def _histogram(name: str, request: Request) -> View:
    name = distributions.counted_from(name, request.time)
    return layout.histogram(
        request.key, distributions.histogram(request.workload, name, request.by)
    )


def _interarrival(request: Request) -> View:
    return layout.histogram(
        request.key, distributions.interarrival(request.workload, request.time, request.by)
    )


def _matrix(memory: str, request: Request) -> View:
    return layout.matrix(
        request.key, distributions.cores_by_memory(request.workload, memory, request.by)
    )


def _submissions(name: str, request: Request) -> View:
    rows = []
    for hours, days in distributions.submissions(request.workload, request.by):
        labels = hours.hours if name == "hour" else days.weekdays
        counts = hours.counts if name == "hour" else days.counts
        group = named(request.key, hours.group)
        rows += [group | {name: at, "jobs": n} for at, n in zip(labels, counts, strict=True)]
    return layout.table(rows, "jobs")


def _nodes(request: Request) -> View:
    counts = sorted(
        distributions.jobs_per_node(request.workload).items(), key=lambda item: -item[1]
    )
    return layout.table(
        [{"node": node, "jobs": jobs} for node, jobs in counts[: request.top]], "jobs"
    )


def _states(request: Request) -> View:
    rows = [
        named(request.key, one.group)
        | {"state": e.state, one.unit: e.count, "fraction": e.fraction}
        for one in distributions.states(
            request.workload, request.measure, DataType.CORE, request.by
        )
        for e in one.entries
    ]
    return layout.table(rows, request.measure)


def _states_by_month(request: Request) -> View:
    rows = [
        named(request.key, one.group) | {"month": month, "state": state, one.unit: values[at]}
        for one in distributions.states_by_month(
            request.workload, request.measure, DataType.CORE, request.by
        )
        for at, month in enumerate(one.year_months)
        for state, values in one.states.items()
        if values[at]
    ]
    return layout.table(rows, request.measure)


def _kpi(request: Request) -> View:
    overall = totals.consumers(request.workload)[()]
    whole = overall.row()
    logs = totals.logs_metrics(request.workload, whole)
    row: layout.Row = {
        **whole,
        "users": logs.user_count,
        "core_capacity": logs.core_stats.avg if logs.core_stats else None,
        "core_utilization": logs.core_utilization,
        "gpu_capacity": logs.gpu_stats.avg if logs.gpu_stats else None,
        "gpu_utilization": logs.gpu_utilization,
    }
    names = [name for name in row if name not in _SAID_IN_SENTENCES]
    marks = totals_marks.marks_of(overall)
    lines = [{"figure": heading(name), "value": marked_cell(name, row, marks)} for name in names]
    row = {name: row[name] for name in (*names, *_SAID_IN_SENTENCES)}
    legend = [*totals_marks.gpu_legend([overall]), *totals_marks.legend([overall])]
    warnings = [*legend, *unknown_energy(overall), *uncovered(request.workload)]
    return View([row], layout.table(lines).show, warnings)


def _consumers(request: Request) -> View:
    key = request.key or "account"
    groups = totals.consumers(request.workload, key)
    omitted = unknown_energy(rollup.Totals.of(groups.values()))
    groups = rollup.top(groups, request.top) if request.top else groups
    rows = [{key: name} | sums.row() for (name,), sums in groups.items()]
    shown = key, "jobs", "core_hours", "gpu_hours", "energy_kwh"
    marks = [totals_marks.marks_of(sums) for sums in groups.values()]
    legend = energy_marks.legend(sums.energy for sums in groups.values())
    return layout.table(rows, "core_hours", shown, marks).warning(*legend, *omitted)


def _stats(request: Request) -> View:
    found = {name: asdict(one) for name, one in totals.details(request.workload, {}).stats.items()}
    unit = {name: columns.FIELDS[name].unit for name in found}
    lines = [{"field": name} | layout.written_stats(one, unit[name]) for name, one in found.items()]
    rows = [{"field": name, "unit": unit[name]} | one for name, one in found.items()]
    return View(rows, layout.table(lines).show)


def _records(request: Request) -> View:
    request.workload.require()
    jobs = records.page(
        request.workload,
        columns.FIELDS["Start"],
        descending=True,
        offset=0,
        limit=request.top or _LATEST_RUNS,
    )
    rows = [{name: _time_as_text(value) for name, value in job.items()} for job in jobs]
    for row in rows:  # Other topics say this of the whole workload, and this one of each run.
        row["simulated"] = row.pop("Simulated")
    return layout.table(rows, None, ["JobID", "User", "State", "Start", "CoreHours"])


def _metrics(request: Request) -> View:
    warnings = []
    if runs := count_stored_without_metrics(request.workload):
        warnings.append(
            f"The first release stored {units.count(runs, 'profiled run')} without metrics. "
            "`kpulse sync --rebuild` adds any that their job files have."
        )
    try:
        found = metric_figures(request.workload, request.by)
    except Empty as empty:
        raise Empty(empty.status, " ".join([str(empty), *warnings])) from None
    if any(one.runs_crossing_edge for one in found):
        warnings.append(
            "Some runs cross an edge of the period. Their totals are split by time, and their "
            "means and peaks are those of the whole run."
        )
    return metrics_view(request.key, found).warning(*warnings)


def _time_as_text(value: object) -> object:
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else value


def _mix(request: Request) -> View:
    rows = [
        named(request.key, one.group) | {"class": name, "gpu_hours": hours}
        for one in totals.workload_mix(request.workload, request.by)
        for name, hours in one.gpu_hours.items()
    ]
    return layout.table(rows, "gpu_hours")


def _wasters(request: Request) -> View:
    assert request.by  # It has a default.
    found = [asdict(one) for one in totals.wasters(request.workload, request.by)]
    return layout.table(
        [named(request.key, one.pop("group")) | one for one in found], "idle_gpu_hours"
    )


def _health(request: Request) -> View:
    if not (found := totals.unhealthy_gpus(request.workload, least_runs=2)[: request.top]):
        raise Empty(ResultStatus.NO_RESULTS, "No GPU was hot, throttled or in error in two jobs.")
    rows = [{name: _time_as_text(value) for name, value in asdict(gpu).items()} for gpu in found]
    shown = "node", "uuid", "runs", "hot_runs", "warning_runs", "critical_runs"
    return layout.table(rows, None, shown)


# The options of each kind of topic.
_SERIES = "by top resolution"
_LOAD = "by top resolution time"
_TIMED = "by top time"
SECTIONS: dict[str, dict[str, Topic]] = {
    "Over time": {
        "cores": Topic("Cores held and waited for", partial(_load, "cores"), _LOAD),
        "core-hours": Topic(
            "Core-hours held and waited for", partial(_load, "cores", hours=True), _LOAD
        ),
        "gpus": Topic("GPUs held and waited for", partial(_load, "gpus"), _LOAD),
        "gpu-hours": Topic(
            "GPU-hours held and waited for", partial(_load, "gpus", hours=True), _LOAD
        ),
        "jobs": Topic("Running and waiting jobs", partial(_load, "jobs"), _LOAD),
        "power": Topic("Mean power", partial(_footprint, "power", "power_watts"), _SERIES),
        "energy": Topic("Energy", partial(_footprint, "energy", "energy_kwh"), _SERIES),
        "co2": Topic("CO₂", partial(_footprint, "co2", "co2_kg"), _SERIES),
        "cost": Topic("Cost", partial(_footprint, "cost", "cost"), _SERIES),
        "facility": Topic(
            "Energy of jobs and of idle nodes, against a meter",
            lambda request: facility_view(request.workload, request.resolution, request.meter),
            "resolution meter",
        ),
        "core-occupancy": Topic("Cores by their state", partial(_occupancy, "cores"), _SERIES),
        "gpu-occupancy": Topic("GPUs by their state", partial(_occupancy, "gpus"), _SERIES),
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
        "nodes": Topic(
            "Whether each node profiles its jobs, and has sound GPUs",
            lambda request: nodes_view(request.workload, request.top),
            "top",
        ),
        "records": Topic("The latest runs, with every field", _records, "top"),
    },
    "Measured on GPUs": {
        "gpu-use": Topic("GPU-hours really used, against allocated", _gpu_use, _SERIES),
        "gpu-efficiency": Topic("Jobs by GPU efficiency", partial(_histogram, "GPUEfficiency")),
        "workload-mix": Topic("GPU-hours by kind of work", _mix),
        "wasters": Topic("Who left most GPU-hours idle", _wasters, default_by="account", live=True),
        "gpu-health": Topic("GPUs hot, throttled or in error in several jobs", _health, "top"),
    },
}
TOPICS = {name: topic for section in SECTIONS.values() for name, topic in section.items()}

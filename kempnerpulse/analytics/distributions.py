"""The analyses that count jobs into bins or states. Each returns a result for every group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kempnerpulse.core.maths import ratio
from kempnerpulse.core.slurm_syntax import count_hosts, expand_hostlist

from .columns import BINS, FIELDS, By, Field
from .enums import (
    DataProviderError,
    DataType,
    MemoryAccountingField,
    MetricCategory,
    Resolution,
    ResultStatus,
    SubmissionDatetimeCol,
)
from .mechanisms import Groups, aggregate, bin_of, distribution, top_groups
from .over_time import events
from .results import (
    Distribution,
    JobsStatusDTO,
    JobsStatusYmsDTO,
    Matrix,
    StateEntry,
    SubmitHourDTO,
    SubmitWeekdayDTO,
)
from .timeline import axis_of, timeline
from .workload import Empty, Workload, double

_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_MOST_NODES = 1_000_000


def _known(field: Field) -> str:
    return f"{field.sql} {'> 0' if field.unit in ('count', 'bytes') else 'IS NOT NULL'}"


def _having(workload: Workload, condition: str, what: str, kind: DataType = DataType.CORE) -> str:
    if DataType(kind) is DataType.GPU:
        workload.require("gpus > 0", "GPUs")
        condition += " AND gpus > 0"
    workload.require(condition, what)
    return f"(FROM {workload.runs} WHERE {condition})"


def histogram(
    workload: Workload,
    name: str,
    by: By | None = None,
    kind: DataType = DataType.CORE,
    edges: Sequence[float] = (),
) -> list[Distribution]:
    field = FIELDS[name]
    if name == "GPUEfficiency":  # Nothing lies above 100%.
        edges = BINS["fraction"][:-1]
    runs = _having(workload, _known(field), name, kind)
    return distribution(workload, runs, field, top_groups(workload, runs, by), edges)


def since_queued(name: str, origin: str) -> str:
    """The field WaitTime or Slowdown, counted from Submit or from Eligible."""
    return SubmissionDatetimeCol(origin).removeprefix("Submit") + name


def interarrival(workload: Workload, column: str, by: By | None = None) -> list[Distribution]:
    runs, moment = events(workload, column)
    groups = top_groups(workload, runs, by)
    hours = (f"NULL::DOUBLE AS {c}" for c in ("core_seconds", "gpu_seconds", "begins", "stops"))
    gaps = f"""(SELECT spot, moment - lag(moment) OVER (PARTITION BY spot ORDER BY moment) AS gap,
        {", ".join(hours)} FROM (SELECT {groups.sql} AS spot, {moment} AS moment FROM {runs}))"""
    field = Field("Interarrival", "gap", "seconds")
    try:
        return distribution(workload, gaps, field, groups._replace(sql="spot"))
    except Empty as empty:
        raise Empty(empty.status, "A gap needs two jobs of one group.") from None


def cores_by_memory(workload: Workload, memory: str, by: By | None = None) -> list[Matrix]:
    sides = FIELDS["AllocCPUS"], FIELDS[MemoryAccountingField(memory)]
    runs = _having(workload, " AND ".join(map(_known, sides)), sides[1].name)
    groups = top_groups(workload, runs, by)
    keys = [groups.sql, *(bin_of(side.sql, BINS[side.unit]) for side in sides)]
    place, row, column, count = np.array(aggregate(workload, runs, keys, ["count(*)"])).T
    counts = np.zeros((len(groups.names), np.ptp(row) + 1, np.ptp(column) + 1), dtype=int)
    counts[place, row - row.min(), column - column.min()] = count
    cores = list(BINS["count"][row.min() : row.max() + 1])
    sizes = list(BINS["bytes"][column.min() : column.max() + 1])
    return [Matrix(n, cores, sizes, counts[at].tolist()) for at, n in enumerate(groups.names)]


def submissions(
    workload: Workload, by: By | None = None
) -> list[tuple[SubmitHourDTO, SubmitWeekdayDTO]]:
    """Every zone's hours begin on a quarter of an hour in UTC, so SQL need know no zone."""
    runs, moment = events(workload, "Submit")
    groups = top_groups(workload, runs, by)
    query = f"SELECT {groups.sql}, floor({moment} / 900), count(*) FROM {runs} GROUP BY ALL"
    place, quarter, count = map(np.asarray, workload.execute(query).fetchnumpy().values())
    quarters, at = np.unique(quarter, return_inverse=True)
    local = (workload.moment(900 * one) for one in quarters.tolist())
    weekday, hour = np.array([(one.weekday(), one.hour) for one in local])[at].T
    counts = np.zeros((len(groups.names), 7, 24), dtype=int)
    np.add.at(counts, (place, weekday, hour), count)
    return [
        (
            SubmitHourDTO(name, list(range(24)), week.sum(axis=0).tolist()),
            SubmitWeekdayDTO(name, _WEEKDAYS.copy(), week.sum(axis=1).tolist()),
        )
        for name, week in zip(groups.names, counts, strict=True)
    ]


def jobs_per_node(workload: Workload) -> dict[str, int]:
    runs, counts = _having(workload, "node_list <> ''", "NodeList"), Counter[str]()
    query = f"SELECT node_list, count(*) AS runs FROM {runs} GROUP BY 1"
    result = workload.execute(query)
    while rows := result.fetchmany(4096):
        for nodes, count in rows:
            if count_hosts(nodes) > _MOST_NODES:
                raise DataProviderError(f"The node list {nodes[:60]!r} is too long to be real.")
            counts.update(dict.fromkeys(expand_hostlist(nodes), count))
    if not counts:
        raise Empty(ResultStatus.NO_RESULTS)
    return dict(sorted(counts.items()))


def _by_state(
    workload: Workload, category: MetricCategory, kind: DataType, by: By | None
) -> tuple[str, str, str, Groups, Groups]:
    """The unit, a run's amount, the runs, their groups and their states."""
    category, kind = MetricCategory(category), DataType(kind)
    if category is MetricCategory.GPU_HOURS:
        kind = DataType.GPU
    unit, amount, weight = "jobs", "1", "1"
    if category is not MetricCategory.JOBS:
        unit, amount = f"{kind}_hours", f"{kind}_seconds / 3600"
        weight = f"{amount} * share(begins, stops)"
    workload.require("state IS NOT NULL", "State")
    runs = _having(workload, f"{amount} IS NOT NULL", "hours", kind)
    groups = top_groups(workload, runs, by, weight)
    return unit, amount, runs, groups, top_groups(workload, runs, By(FIELDS["State"], 99), weight)


def states(
    workload: Workload, category: MetricCategory, kind: DataType, by: By | None = None
) -> list[JobsStatusDTO]:
    unit, amount, runs, groups, found = _by_state(workload, category, kind, by)
    measure = "count(*)" if unit == "jobs" else f"sum({amount} * share(begins, stops))"
    rows, results = sorted(aggregate(workload, runs, [groups.sql, found.sql], [measure])), []
    for place, name in enumerate(groups.names):
        own = {found.names[state]: count for at, state, count in rows if at == place}
        entries = [StateEntry(s, n, ratio(n, sum(own.values()))) for s, n in own.items()]
        results.append(JobsStatusDTO(name, unit, entries))
    return results


def states_by_month(
    workload: Workload, category: MetricCategory, kind: DataType, by: By | None = None
) -> list[JobsStatusYmsDTO]:
    """Hours are split by time; a run is counted in the first month of the period that it is in."""
    unit, amount, runs, groups, found = _by_state(workload, category, kind, by)
    axis, span = axis_of(workload, Resolution.MONTH), ["begins", "stops"]
    if unit == "jobs":
        span = [f"if(begins < {double(axis.since)}, {double(axis.since)}, begins)"] * 2
    sums = timeline(workload, axis, runs, amount, groups.cross(found), *span)
    sums = sums.astype(int if unit == "jobs" else float).reshape(
        len(groups.names), -1, sums.shape[1]
    )
    series = axis.series(workload)
    months = [f"{start:%Y-%m}" for start in series[1]]
    return [
        JobsStatusYmsDTO(name, *series, unit, months, dict(zip(found.names, own, strict=True)))
        for name, own in zip(groups.names, sums.tolist(), strict=True)
    ]

"""The analyses that count runs into bins or states. Most give a result for each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kempnerpulse.core.maths import ratio
from kempnerpulse.core.slurm_syntax import count_hosts, expand_hostlist

from .bins import bin_index, distribution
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
from .groups import Groups, top_groups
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
from .workload import Empty, Workload, sql_double

_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_QUARTER_HOUR_SECONDS = 900
_MOST_NODES = 1_000_000
_EVERY_STATE = By(FIELDS["State"], size=99)


class Submissions(NamedTuple):
    """When in the day, and when in the week, one group submitted its jobs."""

    by_hour: SubmitHourDTO
    by_weekday: SubmitWeekdayDTO


class _ByState(NamedTuple):
    """Runs to be measured by their state."""

    unit: str
    amount: str  # The SQL of what one run adds.
    runs: str
    groups: Groups[str | None]
    states: Groups[str]


def _is_known(field: Field) -> str:
    """The SQL condition that a run has a value. A count or a size of 0 is none."""
    return f"{field.sql} > 0" if field.unit in ("count", "bytes") else f"{field.sql} IS NOT NULL"


def _runs_with(
    workload: Workload, condition: str, what: str, kind: DataType = DataType.CORE
) -> str:
    """The SQL of the runs that meet a condition. If none does, `Empty` says that `what` lacks."""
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
    """Each group's distribution of a field. With `kind` GPU, only runs with GPUs count."""
    field = FIELDS[name]
    if name == "GPUEfficiency":  # Nothing lies above 100%.
        edges = BINS["fraction"][:-1]
    runs = _runs_with(workload, _is_known(field), name, kind)
    return distribution(workload, runs, field, top_groups(workload, runs, by), edges)


def counted_from(name: str, origin: str) -> str:
    """The name of the field WaitTime or Slowdown that counts from Submit, or from Eligible."""
    from_eligible = SubmissionDatetimeCol(origin) is SubmissionDatetimeCol.ELIGIBLE
    return f"Eligible{name}" if from_eligible else name


def interarrival(workload: Workload, column: str, by: By | None = None) -> list[Distribution]:
    """Each group's distribution of the gaps between its runs' Submit, Eligible, Start or End."""
    runs, moment = events(workload, column)
    groups = top_groups(workload, runs, by)
    # A gap has no hours, but `distribution` asks for the columns that a run's hours come from.
    gaps = f"""(
        SELECT own_group, moment - lag(moment) OVER (PARTITION BY own_group ORDER BY moment) AS gap,
            NULL::DOUBLE AS core_seconds, NULL::DOUBLE AS gpu_seconds,
            NULL::DOUBLE AS begins, NULL::DOUBLE AS stops
        FROM (SELECT {groups.index_sql} AS own_group, {moment} AS moment FROM {runs}))"""
    field = Field("Interarrival", "gap", "seconds")
    try:
        return distribution(workload, gaps, field, Groups(groups.names, "own_group"))
    except Empty as empty:
        raise Empty(empty.status, "A gap needs two jobs of one group.") from None


def cores_by_memory(workload: Workload, memory: str, by: By | None = None) -> list[Matrix]:
    """Each group's runs, counted by their cores and by the memory field MaxRSS or ReqMem."""
    cores_field = FIELDS["AllocCPUS"]
    memory_field = FIELDS[MemoryAccountingField(memory)]
    both_known = f"{_is_known(cores_field)} AND {_is_known(memory_field)}"
    runs = _runs_with(workload, both_known, memory_field.name)
    groups = top_groups(workload, runs, by)
    keys = [
        groups.index_sql,
        bin_index(cores_field.sql, BINS["count"]),
        bin_index(memory_field.sql, BINS["bytes"]),
    ]
    group, row, column, count = np.array(workload.aggregate(runs, keys, ["count(*)"])).T
    cores = list(BINS["count"][row.min() : row.max() + 1])
    sizes = list(BINS["bytes"][column.min() : column.max() + 1])
    counts = np.zeros((len(groups.names), len(cores), len(sizes)), dtype=int)
    counts[group, row - row.min(), column - column.min()] = count
    return [
        Matrix(name, cores, sizes, own.tolist())
        for name, own in zip(groups.names, counts, strict=True)
    ]


def submissions(workload: Workload, by: By | None = None) -> list[Submissions]:
    """Each group's submissions by local hour and weekday.

    SQL counts them by quarter of an hour in UTC, where every zone's hours begin, and so needs no
    time zones.
    """
    runs, moment = events(workload, "Submit")
    groups = top_groups(workload, runs, by)
    query = f"""SELECT {groups.index_sql}, floor({moment} / {_QUARTER_HOUR_SECONDS}), count(*)
        FROM {runs} GROUP BY ALL"""
    group, quarter, count = map(np.asarray, workload.execute(query).fetchnumpy().values())
    quarters, quarter_index = np.unique(quarter, return_inverse=True)
    local = (workload.moment(_QUARTER_HOUR_SECONDS * one) for one in quarters.tolist())
    weekday, hour = np.array([(one.weekday(), one.hour) for one in local])[quarter_index].T
    counts = np.zeros((len(groups.names), 7, 24), dtype=int)
    np.add.at(counts, (group, weekday, hour), count)
    return [
        Submissions(
            SubmitHourDTO(name, list(range(24)), week.sum(axis=0).tolist()),
            SubmitWeekdayDTO(name, _WEEKDAYS.copy(), week.sum(axis=1).tolist()),
        )
        for name, week in zip(groups.names, counts, strict=True)
    ]


def jobs_per_node(workload: Workload) -> dict[str, int]:
    """By node, how many runs it took part in."""
    runs = _runs_with(workload, "node_list <> ''", "NodeList")
    counts: Counter[str] = Counter()
    result = workload.execute(f"SELECT node_list, count(*) AS runs FROM {runs} GROUP BY 1")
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
) -> _ByState:
    category = MetricCategory(category)
    kind = DataType(kind)
    if category is MetricCategory.GPU_HOURS:
        kind = DataType.GPU
    if category is MetricCategory.JOBS:
        unit = "jobs"
        amount = weight = "1"
    else:
        unit = f"{kind}_hours"
        amount = f"{kind}_seconds / 3600"
        weight = f"{amount} * share(begins, stops)"
    workload.require("state IS NOT NULL", "State")
    runs = _runs_with(workload, f"{amount} IS NOT NULL", "hours", kind)
    groups = top_groups(workload, runs, by, weight)
    return _ByState(unit, amount, runs, groups, top_groups(workload, runs, _EVERY_STATE, weight))


def states(
    workload: Workload, category: MetricCategory, kind: DataType, by: By | None = None
) -> list[JobsStatusDTO]:
    """Each group's runs or hours by state."""
    unit, amount, runs, groups, all_states = _by_state(workload, category, kind, by)
    measure = "count(*)" if unit == "jobs" else f"sum({amount} * share(begins, stops))"
    rows = sorted(workload.aggregate(runs, [groups.index_sql, all_states.index_sql], [measure]))
    results = []
    for index, name in enumerate(groups.names):
        own = {all_states.names[state]: count for group, state, count in rows if group == index}
        whole = sum(own.values())
        entries = [StateEntry(state, count, ratio(count, whole)) for state, count in own.items()]
        results.append(JobsStatusDTO(name, unit, entries))
    return results


def states_by_month(
    workload: Workload, category: MetricCategory, kind: DataType, by: By | None = None
) -> list[JobsStatusYmsDTO]:
    """Each group's runs or hours by state and month.

    Hours are split by time. A run is counted in the first month of the period that it is in.
    """
    unit, amount, runs, groups, all_states = _by_state(workload, category, kind, by)
    axis = axis_of(workload, Resolution.MONTH)
    pairs = groups.cross(all_states)
    if unit == "jobs":
        since = sql_double(axis.since)
        moment = f"if(begins < {since}, {since}, begins)"
        sums = timeline(workload, axis, runs, amount, pairs, moment, moment).astype(int)
    else:
        sums = timeline(workload, axis, runs, amount, pairs)
    by_group = sums.reshape(len(groups.names), len(all_states.names), -1).tolist()
    buckets = axis.buckets(workload)
    months = [f"{start:%Y-%m}" for start in buckets["timestamps"]]
    return [
        JobsStatusYmsDTO(
            name,
            **buckets,
            unit=unit,
            year_months=months,
            states=dict(zip(all_states.names, own, strict=True)),
        )
        for name, own in zip(groups.names, by_group, strict=True)
    ]

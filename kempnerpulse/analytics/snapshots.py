"""Occupancy and capacity, from the snapshots that `kpulse sync` takes of the nodes."""

from __future__ import annotations

import time

import duckdb
import numpy as np

from kempnerpulse.ledger.files import listed
from kempnerpulse.ledger.schema import SNAPSHOT, no_rows

from .columns import By
from .enums import Resolution, ResultStatus, unknown
from .mechanisms import Groups, top_groups
from .results import Occupancy
from .timeline import Array, Axis, axis_of, check, divided, gappy, timeline
from .workload import Empty, Workload, double

# How long a snapshot stands if no other follows it.
_STATE_SECONDS, _SIZE_SECONDS = 3600, 7 * 86400
# The snapshots in $files, with today's columns whichever release wrote them.
_SNAPSHOTS = f"""(
    FROM read_parquet($files, filename = true, union_by_name = true, hive_partitioning = false)
    UNION ALL BY NAME {no_rows(SNAPSHOT)})"""
_KEYS = {
    "Partition": "partitions",
    "Cluster": "cluster",
    "GPUModel": "lower(gpu_model)",
    "State": "state",
}
_FILTERS = {
    "cluster": "list_contains($cluster_is, cluster)",
    "partition": "list_has_any($partition_is, partitions)",
    "gpu_model": "list_contains($gpu_model_is, coalesce(lower(gpu_model), 'unknown'))",
}
_SIZES = {"cores": "cpus", "gpus": "gpus", "nodes": "1"}
_ALLOCATED = {"cores": "cpus_allocated", "nodes": "(cpus_allocated > 0)::INTEGER"}
_DOWN = "regexp_matches(state, 'DOWN|FAIL|NOT_RESPONDING|FUTURE|UNKNOWN|INVAL|ERROR')"
_DRAINED = "regexp_matches(state, 'DRAIN|MAINT')"


def _read(
    workload: Workload, table: str, amounts: dict[str, str], hold_seconds: int, key: str = "cluster"
) -> bool:
    """Make the table, once: sums over nodes, with the span for which they stand."""
    folder = workload.ledger.files.nodes
    filters = [sql for name, sql in _FILTERS.items() if workload.selection.filters.get(name)]
    sums = ", ".join(f"sum({sql})::DOUBLE AS {name}" for name, sql in amounts.items())
    query = f"""
        CREATE TABLE IF NOT EXISTS {table} AS
        WITH summed AS MATERIALIZED (
            SELECT cluster, unix_seconds AS begins, filename, {key} AS key, {sums}
            FROM {_SNAPSHOTS}
            WHERE unix_seconds > {double(workload.since - hold_seconds)}
                AND unix_seconds < {double(workload.until)} AND {" AND ".join(filters) or "true"}
            GROUP BY ALL
        )
        -- While files are merged, a snapshot stands in two of them.
        FROM summed JOIN (
            SELECT cluster, begins, min(filename) AS filename, least(
                lead(begins) OVER (PARTITION BY cluster ORDER BY begins), begins + {hold_seconds},
                greatest(begins + 1, {double(time.time())})) AS stops
            FROM summed GROUP BY cluster, begins
        ) USING (cluster, begins, filename)"""
    while files := [folder / m / name for m in listed(folder) for name in listed(folder / m)]:
        try:
            workload.execute(query, files=[str(file) for file in files])
            return True
        except duckdb.Error:
            if all(file.exists() for file in files):
                raise
    return False


def _means(
    workload: Workload, axis: Axis, table: str, source: str, amounts: list[str], groups: Groups
) -> tuple[list[str], list[Array]]:
    """The clusters, and for each amount its mean while observed: groups × clusters × buckets."""
    found = workload.execute(f"SELECT DISTINCT cluster FROM {table} ORDER BY 1").fetchall()
    names = [name for (name,) in found]
    workload.execute("SET VARIABLE clusters = $names::VARCHAR[]", names=names)
    clusters = Groups(names, "list_position(getvariable('clusters'), cluster) - 1")
    spans = f"(SELECT DISTINCT cluster, begins, stops FROM {table})"
    observed = timeline(workload, axis, spans, "stops - begins", clusters)
    sums = (
        timeline(workload, axis, source, f"{amount} * (stops - begins)", groups.cross(clusters))
        for amount in amounts
    )
    return names, [divided(s.reshape(len(groups.names), *observed.shape), observed) for s in sums]


def capacity(workload: Workload, axis: Axis, resource: str) -> Array:
    """Of the clusters that the jobs ran on, drained nodes included. NaN where it is unknown."""
    filters, size = workload.selection.filters, np.full(len(axis.seconds), np.nan)
    if _read(workload, "sizes", {f"all_{n}": sql for n, sql in _SIZES.items()}, _SIZE_SECONDS):
        names, (means,) = _means(
            workload, axis, "sizes", "sizes", [f"all_{resource}"], Groups([None])
        )
        wanted = {name for name in workload.extent.clusters if name} or set(names)
        if names and wanted <= set(names):
            size = means[0, [name in wanted for name in names]].sum(axis=0)
    configured = getattr(workload.settings.capacity, resource)
    # The configuration knows only the whole.
    if configured is None or filters.get("partition") or filters.get("gpu_model"):
        return size
    return np.where(np.isnan(size), configured, size)


def occupancy(
    workload: Workload, resource: str, resolution: Resolution | None, grouping: By | None = None
) -> list[Occupancy]:
    if grouping and grouping.key.name not in _KEYS:
        raise unknown(grouping.key.name, "field to group nodes by", _KEYS)
    size, allocated = _SIZES[resource], _ALLOCATED[resource]
    free = f"{size} - {allocated}"
    amounts = {
        "allocated": allocated,
        "idle": f"if({_DOWN} OR {_DRAINED}, 0, {free})",
        "drained": f"if({_DRAINED} AND NOT {_DOWN}, {free}, 0)",
        "down": f"if({_DOWN}, {free}, 0)",
    }
    check(workload, resolution)
    key = grouping.key.name if grouping else "Cluster"
    if not _read(workload, table := f"{resource}_by_{key}", amounts, _STATE_SECONDS, _KEYS[key]):
        raise Empty(ResultStatus.NO_DATA, "There is no snapshot of the nodes; sync takes them.")
    spanned = f"SELECT min(begins), max(stops) FROM {table} WHERE stops > {double(workload.since)}"
    ((first, last),) = workload.execute(spanned).fetchall()
    if first is None:
        raise Empty(ResultStatus.NO_RESULTS, "No snapshot of nodes matches the filters and dates.")
    axis, source, groups = axis_of(workload, resolution, (first, last)), table, Groups([None])
    if grouping:
        # A node counts once in each of its partitions, and once among the others.
        names = "key" if key == "Partition" else "[key]"
        named = f"(SELECT *, unnest({names}) AS name FROM {table})"
        weight = "(allocated + idle + drained + down) * (stops - begins)"
        ranked = grouping._replace(key=grouping.key._replace(sql="name"))
        groups = top_groups(workload, named, ranked, weight)
        places = f"list_distinct([{groups.sql} FOR name IN {names}])"
        source = f"(SELECT *, unnest({places}) AS spot FROM {table})"
        groups = groups._replace(sql="spot")
    means = _means(workload, axis, table, source, list(amounts), groups)[1]
    unseen = np.isnan(means[0]).all(axis=1)
    used, idle, drained, down = (np.where(unseen, np.nan, np.nansum(m, axis=1)) for m in means)
    columns = used, idle, drained, down, used + idle, used + idle + drained + down
    series = axis.series(workload)
    return [
        Occupancy(name, *series, *(gappy(column[place]) for column in columns))
        for place, name in enumerate(groups.names)
    ]

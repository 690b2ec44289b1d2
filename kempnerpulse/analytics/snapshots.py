"""Occupancy and capacity, from the snapshots that `kpulse sync` takes of the nodes."""

from __future__ import annotations

import glob
import json
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb
import numpy as np

from kempnerpulse.ledger.damage import refuse
from kempnerpulse.ledger.inspection import snapshot_damage
from kempnerpulse.ledger.schema import SNAPSHOT, no_rows

from .columns import By
from .enums import Resolution, ResultStatus, not_a_choice
from .groups import UNGROUPED, Groups, top_groups
from .results import Occupancy
from .timeline import Array, Axis, axis_of, check_resolution, divided, nan_to_none, timeline
from .workload import Empty, Workload, sql_double

# How long a snapshot stands if no other follows it: for the nodes' states, and for their sizes.
_STATE_SECONDS = 3600
_SIZE_SECONDS = 7 * 86400
# The snapshots in $files, with today's columns whichever release wrote them.
_SNAPSHOTS = f"""(
    FROM read_parquet($files, filename = true, union_by_name = true, hive_partitioning = false)
    UNION ALL BY NAME {no_rows(SNAPSHOT)})"""
# The rest is SQL over one node's snapshot.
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
_ALLOCATED = {
    "cores": "cpus_allocated",
    "gpus": "gpus_allocated",
    "nodes": "(cpus_allocated > 0)::INTEGER",
}
_DOWN = "regexp_matches(state, 'DOWN|FAIL|NOT_RESPONDING|FUTURE|UNKNOWN|INVAL|ERROR')"
_DRAINED = "regexp_matches(state, 'DRAIN|MAINT')"


def _make_table(
    workload: Workload,
    table: str,
    amounts: Mapping[str, str],
    standing_seconds: int,
    key: str = "cluster",
) -> bool:
    """Make a table of the snapshots, unless it exists. False if there is no snapshot.

    A row has the `amounts` of one snapshot, summed over the nodes of one `key`, and the span from
    `begins` to `stops` for which they stand.
    """
    filters = [sql for name, sql in _FILTERS.items() if workload.selection.filters.get(name)]
    sums = ", ".join(f"sum({sql})::DOUBLE AS {name}" for name, sql in amounts.items())
    query = f"""
        CREATE TABLE IF NOT EXISTS {table} AS
        WITH summed AS MATERIALIZED (
            SELECT cluster, unix_seconds AS begins, filename, {key} AS key, {sums}
            FROM {_SNAPSHOTS}
            WHERE unix_seconds > {sql_double(workload.since - standing_seconds)}
                AND unix_seconds < {sql_double(workload.until)}
                AND {" AND ".join(filters) or "true"}
            GROUP BY ALL
        )
        -- While files are being merged, a snapshot is in two of them, so only one is taken.
        FROM summed JOIN (
            SELECT cluster, begins, min(filename) AS filename, least(
                lead(begins) OVER (PARTITION BY cluster ORDER BY begins),
                begins + {standing_seconds},
                greatest(begins + 1, {sql_double(time.time())})) AS stops
            FROM summed GROUP BY cluster, begins
        ) USING (cluster, begins, filename)"""
    refuse(snapshot_damage(workload.ledger))
    while files := workload.ledger.files.snapshots():
        try:
            workload.execute(query, files=[glob.escape(str(file)) for file in files])
            return True
        except duckdb.Error:
            if all(file.exists() for file in files):  # Otherwise a sync merged them meanwhile.
                raise
    return False


def _clusters_in(workload: Workload, table: str) -> Groups[str]:
    found = workload.execute(f"SELECT DISTINCT cluster FROM {table} ORDER BY 1").fetchall()
    names = [name for (name,) in found]
    workload.execute("SET VARIABLE clusters = $names::VARCHAR[]", names=names)
    return Groups(names, "list_position(getvariable('clusters'), cluster) - 1")


def _means(
    workload: Workload,
    axis: Axis,
    table: str,
    source: str,
    amounts: Sequence[str],
    groups: Groups[object],
) -> tuple[Sequence[str], list[Array]]:
    """The clusters of `table`, and each amount's mean over the time that snapshots stand for.

    `source` is the table, or a query of it. A mean is groups × clusters × buckets.
    """
    clusters = _clusters_in(workload, table)
    spans = f"(SELECT DISTINCT cluster, begins, stops FROM {table})"
    observed_seconds = timeline(workload, axis, spans, "stops - begins", clusters)
    shape = len(groups.names), *observed_seconds.shape
    means = []
    for amount in amounts:
        over_time = f"{amount} * (stops - begins)"
        sums = timeline(workload, axis, source, over_time, groups.cross(clusters))
        means.append(divided(sums.reshape(shape), observed_seconds))
    return clusters.names, means


def capacity(workload: Workload, axis: Axis, resource: str) -> Array:
    """The "cores", "gpus" or "nodes" of the jobs' clusters in each bucket, drained ones included.

    Where no snapshot tells, it is the configured number, or else NaN.
    """
    sizes = np.full(len(axis.seconds), np.nan)
    amounts = {f"all_{name}": sql for name, sql in _SIZES.items()}
    if _make_table(workload, "sizes", amounts, _SIZE_SECONDS):
        names, (means,) = _means(workload, axis, "sizes", "sizes", [f"all_{resource}"], UNGROUPED)
        wanted = {name for name in workload.extent.clusters if name} or set(names)
        if names and wanted <= set(names):
            sizes = means[0, [name in wanted for name in names]].sum(axis=0)
    configured = workload.settings.capacity._asdict()[resource]
    filters = workload.selection.filters
    # The configuration has only the size of the whole cluster.
    if configured is None or filters.get("partition") or filters.get("gpu_model"):
        return sizes
    return np.where(np.isnan(sizes), configured, sizes)


def occupancy(
    workload: Workload, resource: str, resolution: Resolution | None, by: By | None = None
) -> list[Occupancy]:
    """Each group's mean number of "cores", "gpus" or "nodes" in each state, in each bucket."""
    key = by.key.name if by else "Cluster"
    if key not in _KEYS:
        raise not_a_choice(key, "field to group nodes by", _KEYS)
    free = f"{_SIZES[resource]} - {_ALLOCATED[resource]}"
    amounts = {
        "allocated": _ALLOCATED[resource],
        "idle": f"if({_DOWN} OR {_DRAINED}, 0, {free})",
        "drained": f"if({_DRAINED} AND NOT {_DOWN}, {free}, 0)",
        "down": f"if({_DOWN}, {free}, 0)",
    }
    check_resolution(workload, resolution)
    table = f"{resource}_by_{key}"
    if not _make_table(workload, table, amounts, _STATE_SECONDS, _KEYS[key]):
        raise Empty(ResultStatus.NO_DATA, "There is no snapshot of the nodes; sync takes them.")
    standing = f"{table} WHERE stops > {sql_double(workload.since)}"
    ((first, last),) = workload.aggregate(standing, [], ["min(begins)", "max(stops)"])
    if first is None:
        raise Empty(ResultStatus.NO_RESULTS, "No snapshot of nodes matches the filters and dates.")
    axis = axis_of(workload, resolution, (first, last))
    source, groups = _grouped(workload, table, by) if by else (table, UNGROUPED)

    _, means = _means(workload, axis, table, source, list(amounts), groups)
    unobserved = np.isnan(means[0]).all(axis=1)  # In every cluster.
    allocated, idle, drained, down = (
        np.where(unobserved, np.nan, np.nansum(by_cluster, axis=1)) for by_cluster in means
    )
    available = allocated + idle
    total = available + drained + down
    buckets = axis.buckets(workload)
    return [
        Occupancy(
            name,
            **buckets,
            allocated=nan_to_none(allocated[index]),
            idle=nan_to_none(idle[index]),
            drained=nan_to_none(drained[index]),
            down=nan_to_none(down[index]),
            available=nan_to_none(available[index]),
            total=nan_to_none(total[index]),
        )
        for index, name in enumerate(groups.names)
    ]


class FreeHardware(NamedTuple):
    """The nodes and GPUs that were switched on and held by no job, snapshot by snapshot."""

    # Its rows have `cluster`, `key`, `begins`, `stops`, and the idle and the drained nodes and
    # GPUs, such as `idle_nodes`.
    table: str
    kinds: dict[str, list[str | None]]  # By key: a cluster, its first partition and a GPU model.
    first: float
    last: float
    has_gpus: bool


def free_hardware(workload: Workload) -> FreeHardware | None:
    """What was free in the workload's period, or None without snapshots.

    A node counts by the share of its CPUs that is free, as jobs bear the rest. One that is down
    or powered down counts as switched off.
    """
    is_on = f"NOT {_DOWN}"
    free = {
        "nodes": "1 - cpus_allocated / nullif(cpus, 0)",
        "gpus": "gpus - coalesce(gpus_allocated, gpus * cpus_allocated / nullif(cpus, 0))",
    }
    amounts = {
        f"{state}_{name}": f"if({is_on} AND {condition}, coalesce({sql}, 0), 0)"
        for state, condition in (("idle", f"NOT {_DRAINED}"), ("drained", _DRAINED))
        for name, sql in free.items()
    }
    key = "to_json([cluster, partitions[1], lower(gpu_model)])::VARCHAR"
    if not _make_table(workload, "free", amounts, _STATE_SECONDS, key):
        return None
    measures = ["min(begins)", "max(stops)", "sum(idle_gpus + drained_gpus)"]
    if not (rows := workload.aggregate("free", ["key"], measures)):
        return None
    keys, firsts, lasts, gpus = zip(*rows, strict=True)
    kinds = {one: json.loads(one) for one in keys}
    return FreeHardware("free", kinds, min(firsts), max(lasts), any(gpus))


def _grouped(workload: Workload, table: str, by: By) -> tuple[str, Groups[str | None]]:
    """The SQL of the table's rows, once for each group that they are in, and those groups.

    A node counts once in each of its partitions, and once among the others.
    """
    names = "key" if by.key.name == "Partition" else "[key]"
    named = f"(SELECT *, unnest({names}) AS name FROM {table})"
    weight = "(allocated + idle + drained + down) * (stops - begins)"
    groups = top_groups(workload, named, By(by.key._replace(sql="name"), by.size), weight)
    indices = f"list_distinct([{groups.index_sql} FOR name IN {names}])"
    source = f"(SELECT *, unnest({indices}) AS own_group FROM {table})"
    return source, Groups(groups.names, "own_group")

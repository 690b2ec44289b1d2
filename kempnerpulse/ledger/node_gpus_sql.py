"""The queries that fill `NodeGpus` from the ledger's files, and that apply it to rows of runs."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import duckdb

from .damage import parquet_damage
from .files import LedgerFiles
from .node_gpus import GpuRun, NodeGpus, Sighting, Span
from .schema import SNAPSHOT, no_rows

_FILES = "read_parquet($files, union_by_name = true, hive_partitioning = false)"
# The spans in the snapshots of $files that are later than $latest has for their cluster.
# Sorting snapshots is slow, so it is done only for the few nodes whose GPUs changed.
_SPANS = f"""
    WITH seen AS NOT MATERIALIZED (
        SELECT cluster, name, coalesce(lower(gpu_model), '') AS types, unix_seconds
        FROM (FROM {_FILES} UNION ALL BY NAME {no_rows(SNAPSHOT)})
        WHERE gpus > 0 AND unix_seconds
            > coalesce(($latest::DOUBLE[])[list_position($clusters::VARCHAR[], cluster)], 0)
    ),
    kinds AS MATERIALIZED (
        SELECT cluster, name, types, min(unix_seconds) AS first, max(unix_seconds) AS last
        FROM seen GROUP BY ALL
    ),
    changed AS (SELECT cluster, name FROM kinds GROUP BY ALL HAVING count(*) > 1)
    FROM kinds ANTI JOIN changed USING (cluster, name)
    UNION ALL
    SELECT cluster, name, types, min(unix_seconds), max(unix_seconds) FROM (
        SELECT *, dense_rank() OVER (PARTITION BY cluster, name ORDER BY unix_seconds)
            - dense_rank() OVER (PARTITION BY cluster, name, types ORDER BY unix_seconds) AS span
        FROM seen SEMI JOIN changed USING (cluster, name)
    ) GROUP BY cluster, name, types, span
    ORDER BY 4"""


def add_snapshots(known: NodeGpus, db: duckdb.DuckDBPyConnection, files: LedgerFiles) -> None:
    """Add the files of snapshots that `known` has not read, month by month.

    One that cannot be read is left for a later sync. `kpulse verify` reports it if it is damaged.
    """
    snapshots = files.snapshots()
    read = set(known.snapshot_files)
    unread = [path for path in snapshots if path.name not in read and not parquet_damage(path)]
    for _, of_month in groupby(unread, lambda path: path.parent):
        paths = list(of_month)
        latest = [
            max(spans[-1].last_unix_seconds for spans in nodes.values())
            for nodes in known.spans.values()
        ]
        parameters = {"files": _patterns(paths), "clusters": list(known.spans), "latest": latest}
        with suppress(duckdb.Error, UnicodeDecodeError):
            for cluster, node, *span in db.execute(_SPANS, parameters).fetchall():
                known.add_span(cluster, node, Span(*span))
            read.update(path.name for path in paths)
    known.snapshot_files = [path.name for path in snapshots if path.name in read]


def add_facts(known: NodeGpus, db: duckdb.DuckDBPyConnection) -> None:
    """Add the GPUs that the profiles in the table `facts` saw."""
    if known.spans:
        known.add_sightings(_sightings(db.execute(_sightings_query("facts"))))


def add_stored_profiles(
    known: NodeGpus, db: duckdb.DuckDBPyConnection, paths: Sequence[Path]
) -> None:
    """Add the GPUs that the profiles in these segments or months saw, if they can be read."""
    for path in paths if known.spans else ():
        with suppress(duckdb.Error, UnicodeDecodeError):
            found = db.execute(_sightings_query(_FILES), {"files": _patterns([path])})
            known.add_sightings(_sightings(found))


def from_scratch(db: duckdb.DuckDBPyConnection, files: LedgerFiles) -> NodeGpus:
    """What all the ledger's snapshots and profiles show."""
    known = NodeGpus()
    add_snapshots(known, db, files)
    months = sorted(files.named_by([files.manifest()]))
    add_stored_profiles(known, db, [*months, *files.segments()])
    return known


def misnamed_rows(
    known: NodeGpus, db: duckdb.DuckDBPyConnection, rows: str, key: str
) -> Iterator[tuple[int, str | None]]:
    """The `key` and the right model of each of these stored rows that has another `gpu_model`.

    A row of the nodes that a job gave back has no node list, so that of its record is used.
    """
    found = db.execute(f"""
        SELECT {key}, gpu_model, cluster, coalesce(node_list, accounting.node_list),
            begins, stops, gpus, lower(profile.gpu_model)
        FROM {rows}
        WHERE accounting.gpu_model IS NULL AND begins IS NOT NULL
            AND (gpus > 0 OR profile.gpu_model IS NOT NULL)""")
    while batch := found.fetchmany(4096):
        for number, stored_model, *run in batch:
            model = known.model_of(GpuRun(*run))
            if model != stored_model:
                yield number, model


def _sightings_query(source: str) -> str:
    return f"""
        SELECT cluster, gpu.node, gpu.model, min(start), max(start) FROM (
            SELECT profile.cluster AS cluster, profile.start_unix_seconds AS start,
                unnest(profile.gpu_health) AS gpu
            FROM {source} WHERE profile.source = 'hooks'
        ) GROUP BY ALL"""


def _sightings(found: duckdb.DuckDBPyConnection) -> Iterator[Sighting]:
    """The first and the last sighting of each product on each node."""
    for cluster, node, product, *moments in found.fetchall():
        yield from (Sighting(cluster, node, moment, product) for moment in moments)


def _patterns(paths: Sequence[Path]) -> list[str]:
    return [glob.escape(str(path)) for path in paths]

"""The runs of a large array, and which of their job files a report should read.

Those are called telling files: of the runs that needed most or did worst, and of a sample.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from .database import Ledger
from .profile import Profile
from .queries import runs_under, under_id
from .run_row import RunRow, job_number

_OF_EACH = 5  # As many as a report lists of the worst.
_SAMPLED = 50
# Jobs that only share the id must each have their own telling files. See `part_of`.
_PART = 'cluster, "user", month'
# Orders in which the first runs are those that needed most, or that did worst.
_ORDERS = (
    "elapsed_seconds DESC",
    "cpu_seconds / elapsed_seconds / node_count DESC",
    *(f"{name} ASC" for name in ("cpu_efficiency", "memory_efficiency", "gpu_efficiency")),
)


class ArrayRuns(NamedTuple):
    """All rows of an array, and the files that are to be read, relative to the store's jobs/."""

    rows: list[RunRow]
    telling_files: set[str]


def part_of(row: RunRow) -> tuple[str | None, str | None, str]:
    """A run's cluster, user and month. Telling files are chosen for each such group."""
    return row["cluster"], row["user"], row["month"]


def is_among(entry: str, known: set[tuple[str, str]]) -> bool:
    """Whether the ledger has the run of a link or job file. `known` is from `known_entries`."""
    job_id, _, rest = os.path.basename(entry).partition("@")
    return (job_id, rest.rpartition(".")[0]) in known


def known_entries(rows: Sequence[RunRow]) -> set[tuple[str, str]]:
    """The names in the store of these runs, each as the parts before and after its @.

    A run with an incomplete profile is left out, since its file may have gained a node by now.
    """
    return {
        (job_id or "", row["file"].rpartition("@")[2].removesuffix(".h5"))
        for row in rows
        if row["file"] and row["complete"]
        for job_id in (row["id"], row["raw_id"])
    }


def array_runs(ledger: Ledger, array_id: str, profiles: Sequence[Profile] = ()) -> ArrayRuns:
    """The array's runs, joined to `profiles` that no sync has read. It loads the ledger."""
    ledger.add_profiles(profiles)
    ledger.load(job_number(array_id))
    where, parameters = under_id(array_id)
    firsts = [
        f"row_number() OVER (PARTITION BY part ORDER BY {by} NULLS LAST, id) <= {_OF_EACH}"
        for by in _ORDERS
    ]
    files = ledger.db.execute(
        f"""WITH profiled AS MATERIALIZED (
            SELECT file, id, state, elapsed_seconds, cpu_seconds, node_count, cpu_efficiency,
                memory_efficiency, gpu_efficiency, memory_bytes, profile.demands AS demands,
                profile.source AS source, ({_PART}, profile.source) AS part
            FROM runs {where} AND file IS NOT NULL)
        SELECT arg_max(file, (demand.value, file))
            FROM (SELECT file, part, unnest(map_entries(demands)) AS demand FROM profiled)
            GROUP BY part, demand.key
        UNION SELECT file FROM profiled
            -- An earlier release kept no demands, so any of its runs may have the highest.
            QUALIFY coalesce(cardinality(demands), 0) = 0
                -- Without its file, a `kpulse run` inside a task would pass for another task.
                OR source <> 'hooks'
                OR row_number() OVER (PARTITION BY part, state ORDER BY length(id), id)
                    <= {_OF_EACH}
                OR row_number() OVER (PARTITION BY part ORDER BY md5(id), file) <= {_SAMPLED}
                OR {" OR ".join(firsts)}
                -- After a kill, a task needs at least its limit, whatever its peak was.
                OR row_number() OVER (PARTITION BY part, state ORDER BY memory_bytes DESC, id)
                    = 1""",
        parameters,
    ).fetchall()
    return ArrayRuns(runs_under(ledger, array_id), {file for (file,) in files})

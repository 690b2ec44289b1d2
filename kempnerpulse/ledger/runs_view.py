"""The SQL of the view `runs`: the stored rows, with the columns that are derived on reading.

A stored row cannot gain a column, since the first release fails on months whose columns differ.
So the rules for partial profiles, suspension and implausible CPU time are applied here, and reach
old rows too.
`run_row_of` in run_row.py repeats them for a profile alone: change a rule in both.
"""

from __future__ import annotations

from collections.abc import Sequence

from kempnerpulse.sources.sacct.model import MOST_CPU_EFFICIENCY
from kempnerpulse.summary.model import QUANTITIES, UNSAMPLED
from kempnerpulse.summary.unsampled import LEAST_SLACK_SECONDS, MOST_SLACK_SECONDS, SLACK_FRACTION

from .origin_rows import IS_RUN
from .run_row import LEAST_SUSPENSION_SECONDS
from .schema import HELD_FIELDS, LIFTED_FIELDS, STORED_ROW

# Fields of the profile that only the rules below read.
_INPUTS = (
    "judged_gpus",
    "gpu_sampled_fraction",
    "unmodelled_gpus",
    "unknown_cpu_energy_fraction",
    "nodes_without_memory_energy",
    *("node_share", "metered_node_share", "base_watts", "unsampled_base_watts"),
    "billing",
    "shards",
    *HELD_FIELDS,  # These are of the accounting record.
)


def implausible_cpu(cpu_seconds: str) -> str:
    """The SQL of `has_implausible_cpu_time`, for the column of this name. It is never NULL.

    The row of the CPUs that a job gave back has the CPU time of all that it had, so it is exempt.
    """
    most_seconds = f"{MOST_CPU_EFFICIENCY} * cpus * (elapsed_seconds + 1)"
    return f"if({cpu_seconds} > {most_seconds}, state IS DISTINCT FROM 'RESIZING', false)"


def runs_query(sources: Sequence[str]) -> str:
    """The query of the view, over the stored rows of these tables. One must have every column."""
    # Choosing columns by a pattern passes over the fields that an older file lacks.
    computed = ("profile_seconds", "profiled_model", "gpu_nodes")
    wanted = "|".join([*STORED_ROW, *LIFTED_FIELDS, *_INPUTS, *computed])
    stored = " UNION ALL BY NAME ".join(
        f"""SELECT COLUMNS('^({wanted})$') FROM (
            SELECT *, profile.*, accounting.*,
                profile.end_unix_seconds - profile.start_unix_seconds AS profile_seconds,
                -- gpu_products.py takes these two. A row of nodes given back has no list.
                lower(profile.gpu_model) AS profiled_model,
                coalesce(node_list, accounting.node_list) AS gpu_nodes
            FROM {source} WHERE {IS_RUN})"""
        for source in sources
    )
    # What each kind of meter would have counted after the profile's end, at its mean power.
    later = {
        name: f"({metered} + coalesce({name}, 0)) * later_seconds / nullif(profile_seconds, 0)"
        for metered, name in UNSAMPLED.items()
    }
    later_hour = ", ".join(
        [
            "begins := stops - later_seconds, stops := stops",
            *(f"{name} := NULL::DOUBLE" for name in QUANTITIES),
            *(f"{name} := {joules}" for name, joules in later.items()),
        ]
    )
    unsampled = ", ".join(
        f"if(later_seconds > 0, coalesce({name}, 0) + {joules}, {name}) AS {name}"
        for name, joules in later.items()
    )
    without_implausible = ", ".join(
        f"if(cpu_is_implausible, NULL, {name}) AS {name}"
        for name in ("cpu_seconds", "cpu_efficiency", "accounted_cpu_seconds")
    )
    return f"""
        WITH doubted AS (
            -- This is stored too, but multiplying is faster than reading it.
            SELECT * REPLACE (if(core_seconds = 0, 0, gpus * elapsed_seconds) AS gpu_seconds),
                cpu_from_accounting AND {implausible_cpu("cpu_seconds")} AS cpu_is_implausible
            FROM ({stored})
        ),
        credible AS (
            SELECT * EXCLUDE (cpu_is_implausible) REPLACE ({without_implausible},
                    cpu_from_accounting AND NOT cpu_is_implausible AS cpu_from_accounting,
                    if(complete IS NULL, held_gpu_mean, gpu_efficiency) AS gpu_efficiency),
                if(cpu_is_implausible, cpu_seconds, NULL) AS implausible_cpu_seconds,
                if(complete IS NULL AND held_gpu_mean IS NULL, gpu_efficiency, NULL)
                    AS accounted_gpu_fraction
            FROM doubted
        ),
        timed AS (
            SELECT *,
                -- Totals need `begins` and `stops` anyway, so they never read the start and end.
                stops - begins - elapsed_seconds AS stopped_seconds,
                stopped_seconds >= {LEAST_SUSPENSION_SECONDS} AS was_suspended,
                CASE WHEN end_unix_seconds - start_unix_seconds - elapsed_seconds IS NOT NULL
                    THEN if(was_suspended, stopped_seconds, 0) END AS suspended_seconds,
                -- A profile whose epilog never came ends with its last sample, and the run later.
                if(NOT complete AND stops - begins - profile_seconds > least({MOST_SLACK_SECONDS},
                        greatest({LEAST_SLACK_SECONDS}, {SLACK_FRACTION} * (stops - begins))),
                    stops - begins - profile_seconds, 0) AS later_seconds,
                coalesce(gpu_sampled_fraction, 1) AS sampled_fraction,
                if(was_suspended AND elapsed_seconds > 0 AND complete IS NOT NULL,
                    greatest(1, sampled_fraction * profile_seconds / elapsed_seconds), 1)
                    AS suspension_factor
            FROM credible
        )
        SELECT * EXCLUDE ({", ".join(_INPUTS)},
                profile_seconds, stopped_seconds, was_suspended, later_seconds, sampled_fraction)
            REPLACE (
                {unsampled},
                if(later_seconds > 0, list_append(hours, struct_pack({later_hour})), hours)
                    AS hours,
                if(gpu_efficiency * suspension_factor > 1, 1, gpu_efficiency * suspension_factor)
                    AS gpu_efficiency
            ),
            CASE WHEN gpu_efficiency IS NOT NULL AND gpu_seconds IS NOT NULL THEN least(
                gpu_seconds,
                coalesce(judged_gpus, gpus) * if(
                    (was_suspended OR later_seconds > 0) AND complete IS NOT NULL,
                    least(elapsed_seconds, sampled_fraction * profile_seconds),
                    sampled_fraction * elapsed_seconds)
            ) END AS sampled_gpu_seconds,
            if(core_seconds = 0, 0, coalesce(held_billing, billing) * elapsed_seconds)
                AS billing_seconds,
            if(core_seconds = 0, 0, coalesce(held_shards, shards) * elapsed_seconds)
                AS shard_seconds,
            if(core_seconds = 0, 0, memory_bytes / 2 ** 30 * elapsed_seconds) AS gib_seconds,
            base_watts * profile_seconds AS base_joules,
            nullif(coalesce(unsampled_base_watts, 0) * (profile_seconds + later_seconds)
                + base_watts * later_seconds, 0) AS unsampled_base_joules,
            if(metered_node_share IS NULL, node_seconds,
                nullif(node_share - metered_node_share, 0) * elapsed_seconds)
                AS unmetered_node_seconds,
            coalesce(unmodelled_gpus * elapsed_seconds, 0) AS unmodelled_gpu_seconds,
            CASE WHEN elapsed_seconds = 0 OR (cpu_from_accounting AND cpu_joules IS NULL) THEN 0
                WHEN cpu_seconds IS NULL AND cpu_joules IS NULL THEN 1
                WHEN later_seconds > 0 AND unmetered_cpu_seconds IS NOT NULL
                    THEN 1 - (1 - coalesce(unknown_cpu_energy_fraction, 0))
                        * profile_seconds / (stops - begins)
                ELSE coalesce(unknown_cpu_energy_fraction, 0) END AS cpu_left_out_fraction,
            CASE WHEN elapsed_seconds = 0 THEN false
                WHEN memory_joules IS NULL AND unmetered_gib_seconds IS NULL THEN true
                WHEN memory_joules IS NULL AND memory_bytes IS NOT NULL THEN false
                ELSE coalesce(nodes_without_memory_energy > 0, false) END AS memory_left_out
        FROM timed"""

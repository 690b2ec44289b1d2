-- Makes one row for each run from facts. A fact holds an accounting record, a profile record or both.
-- A row keeps the two records that it was made from, so that it can be resolved again with newer
-- facts. Neither the order of the facts nor a repeated fact changes the result.
--
-- There are three stages: one accounting record for each run (the table `accounted`, which the
-- files in accounted/ have made), each profile paired with its record (pairing.sql, and then
-- `paired`), and the row's figures. In the last two, `a` is the accounting record and `p` is the
-- profile. resolve.py fills in what stands in double braces. `run_row_of` in run_row.py repeats the
-- last stage for a profile alone: change a rule in both.

-- One profile for each run: that with most nodes, since a partial job file may be followed by a
-- fuller one, and then the latest, since a rebuild summarises a file again.
WITH profiles AS MATERIALIZED (
    SELECT profile AS p FROM {{facts}} WHERE profile IS NOT NULL
    QUALIFY row_number() OVER (
        PARTITION BY regexp_replace(profile.file, '\.partial\d+', '')
        ORDER BY profile.nodes_reported DESC, profile.summarised_unix_seconds DESC
    ) = 1
),
{{pairing}},
-- Each record with its profile, and those that have none. A record is `outdated` if it has the run
-- as ongoing, though a profile shows that it ended. That of a node which the job gave back shows no such
-- thing against a later record. A resized job's record is stored `undivided`, as Slurm has it, so that it
-- is never divided twice.
paired AS (
    SELECT CASE WHEN a.id IS NOT NULL THEN {{accounting_struct}} END AS a, p, r.undivided,
        a.ongoing AND p IS NOT NULL AND NOT coalesce(p.state = 'RESIZING' AND a.read_from = 'slurm'
            AND a.read_unix_seconds > p.end_unix_seconds, false) AS outdated,
        p.file IN (FROM unbilled) IS TRUE AS is_unbilled,
        CASE WHEN p IS NOT NULL THEN p.file NOT IN (FROM inside)
            WHEN lost.file IS NOT NULL THEN false  -- Its profile stands for it.
            -- A record of a pending job is not counted if a profile shows that it has run since.
            ELSE NOT coalesce(a.state = 'PENDING' AND latest.start_unix_seconds >= a.moment - 120, false)
        END AS counted
    FROM accounted a
    LEFT JOIN resized r ON r.id = a.id AND r.moment = a.moment AND r.cluster IS NOT DISTINCT FROM a.cluster
    LEFT JOIN matches m ON m.id = a.id AND m.moment = a.moment AND m.cluster IS NOT DISTINCT FROM a.cluster
    LEFT JOIN (FROM all_matches WHERE start_is_lost) lost
        ON lost.id = a.id AND lost.moment = a.moment AND lost.cluster IS NOT DISTINCT FROM a.cluster
    LEFT JOIN (
        -- A dump need not name its cluster, so the row without one is over all clusters.
        SELECT id, cluster, max(start_unix_seconds) AS start_unix_seconds FROM (
            SELECT p.id AS id, unnest([p.cluster, NULL]) AS cluster, p.start_unix_seconds FROM profiles
            WHERE p.source = 'hooks' AND p.state IS DISTINCT FROM 'REQUEUED'
        ) GROUP BY ALL
    ) latest ON latest.id = a.id AND latest.cluster IS NOT DISTINCT FROM a.cluster
    FULL JOIN profiles ON p.file = m.file
),
-- The allocation, times and state come from accounting, unless its record is outdated or lacks them.
joined AS (
    SELECT {{accounting_wins}}, a, p, undivided, counted, is_unbilled,
        -- A cluster that does not track GPUs reports 0, so the profile's count is used then.
        coalesce(nullif(a.gpus, 0), p.gpus, a.gpus) AS gpus,
        -- Where accounting has no type, `NodeGpus` then puts in that of the run's nodes.
        lower(coalesce(a.gpu_model, p.gpu_model)) AS gpu_model,
        CASE WHEN NOT outdated OR outdated IS NULL THEN a.cpu_seconds END AS recorded_cpu_seconds
    FROM paired
),
-- CPU time comes from the profile, unless that has none, or is incomplete and has no more than accounting.
-- A figure of accounting's that cannot be never replaces the profile's. Alone it is stored, and hidden on reading.
measured AS MATERIALIZED (
    SELECT *, row_number() OVER () AS row,
        coalesce(recorded_cpu_seconds IS NOT NULL AND (p.cpu_seconds IS NULL
            OR (NOT p.complete AND recorded_cpu_seconds >= p.cpu_seconds AND NOT {{implausible_cpu}})), false) AS cpu_from_accounting,
        coalesce(start_unix_seconds, submit_unix_seconds, end_unix_seconds) AS begins,
        CASE WHEN start_unix_seconds IS NULL THEN begins
            ELSE greatest(begins, coalesce(end_unix_seconds, begins + elapsed_seconds)) END AS stops,
        CASE WHEN elapsed_seconds = 0 OR is_unbilled THEN 0 ELSE cpus * elapsed_seconds END AS core_seconds,
        CASE WHEN elapsed_seconds = 0 OR is_unbilled THEN 0 ELSE gpus * elapsed_seconds END AS gpu_seconds,
        gpus - coalesce(p.metered_gpus, 0) AS unmetered_gpus
    FROM joined
),
-- When the job's previous run stopped. Ids are reused, so an earlier run is the same job's only if
-- it is the same user's, and either its state leads to another run or it stopped within a day.
-- No run is submitted 90 days after the one before it.
followed AS (
    SELECT row,
        CASE WHEN lag("user") OVER job IS NOT DISTINCT FROM "user" AND row_number() OVER job > 1
            AND (lag(state) OVER job IN ('REQUEUED', 'NODE_FAIL', 'PREEMPTED', 'RESIZING')
                OR begins - lag(stops) OVER job < 86400)
            AND coalesce(coalesce(submit_unix_seconds, begins) - lag(stops) OVER job < 90 * 86400, true)
        THEN coalesce(lag(stops) OVER job, 0) END AS previous_stops
    FROM measured SEMI JOIN (SELECT id FROM measured GROUP BY id HAVING count(*) > 1) USING (id)
    WHERE counted WINDOW job AS (PARTITION BY cluster, id
        ORDER BY begins, stops, start_unix_seconds IS NULL, a.repeat, p.file)
)
-- The row. `RunRow` in run_row.py explains its columns.
SELECT m.* EXCLUDE (a, p, undivided, row, is_unbilled, recorded_cpu_seconds, unmetered_gpus), f.previous_stops,
    job_number(m.id) AS number, job_number(coalesce(raw_id, m.id)) AS raw_number,
    coalesce(strftime(make_timestamp(CAST(m.begins * 1e6 AS BIGINT)), '%Y-%m'), 'undated') AS month,
    p.file, coalesce(p.simulated, false) AS simulated,
    coalesce(state IN ('FAILED', 'TIMEOUT', 'OUT_OF_MEMORY', 'NODE_FAIL', 'BOOT_FAIL', 'DEADLINE'), false) AS failed,
    CASE WHEN cpu_from_accounting THEN recorded_cpu_seconds ELSE p.cpu_seconds END AS cpu_seconds,
    -- A complete profile is judged against all that is billed, and any other against what it saw.
    CASE WHEN cpu_from_accounting THEN recorded_cpu_seconds / nullif(core_seconds, 0)
        WHEN p.complete AND core_seconds IS NOT NULL THEN p.cpu_seconds / nullif(core_seconds, 0)
        ELSE p.cpu_efficiency END AS cpu_efficiency,
    coalesce(p.memory_peak_bytes, a.memory_peak_bytes) AS memory_peak_bytes,
    coalesce(p.memory_efficiency, coalesce(p.memory_peak_bytes, a.memory_peak_bytes) / nullif(memory_bytes, 0)) AS memory_efficiency,
    -- runs_view.py tells accounting's estimate from a measurement, by the lack of a profile.
    CASE WHEN p IS NULL THEN a.gpu_peak_fraction ELSE p.gpu_efficiency END AS gpu_efficiency,
    p.gpu_joules, p.cpu_joules, p.memory_joules, p.unmetered_cpu_seconds,
    CASE WHEN cpu_from_accounting AND p.cpu_joules IS NULL
        THEN recorded_cpu_seconds - coalesce(p.cpu_seconds, 0) END AS accounted_cpu_seconds,
    -- Without any meter, the memory of nodes that did not report is modelled too.
    coalesce(CASE WHEN p.memory_joules IS NULL THEN memory_bytes END, p.unmetered_bytes)
        / 2 ** 30 * elapsed_seconds AS unmetered_gib_seconds,
    -- An imported log says nothing of GPUs beyond those that it measured.
    CASE WHEN unmetered_gpus > 0 AND p.source IS DISTINCT FROM 'import'
        THEN unmetered_gpus * elapsed_seconds END AS unmetered_gpu_seconds,
    p.node_share * elapsed_seconds AS node_seconds,
    CASE WHEN p.node_share IS NULL THEN core_seconds END AS unsized_core_seconds,
    CASE WHEN p IS NULL THEN a.gpu_mean_fraction END AS held_gpu_mean,
    a.billing AS held_billing, a.shards AS held_shards,  -- origin_rows.py moves these into the record.
    coalesce(undivided, a) AS accounting, p AS profile
FROM measured m
LEFT JOIN followed f ON f.row = m.row

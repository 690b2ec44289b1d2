-- A part of resolve.sql. From `profiles` and `accounted`, it finds `matches`, the record that each
-- profile of the hooks belongs to, and the profiles that add no hours: `unbilled` and `inside`.

-- The records that a profile may belong to. A node's clock and Slurm's differ, so those of its id
-- are `near` that start within two minutes of it, or overlap it. A record may also have been
-- corrected in Slurm's database. So one further off will do if it was read there after the run, and
-- still has the run's user or name. A forgotten user's run has no name, so its length must do.
--
-- Slurm loses the start of a run that is requeued before that has reached its database. Such a
-- record is placed by its end.
candidates AS MATERIALIZED (
    SELECT DISTINCT p.file, p.source, a.cluster, a.id, a.moment, a.start_unix_seconds IS NULL AS start_is_lost,
        abs(coalesce(a.start_unix_seconds - p.start_unix_seconds, a.end_unix_seconds - p.end_unix_seconds)) AS seconds_off,
        seconds_off < 120
            OR (a.start_unix_seconds < p.end_unix_seconds AND p.start_unix_seconds < a.start_unix_seconds + a.elapsed_seconds)
            AS near,
        -- The nodes that a job gave back do not belong to the part of it that runs on.
        coalesce(p.state = 'RESIZING' AND a.ongoing, false) AS misfit,
        seconds_off + coalesce(abs(a.end_unix_seconds - p.end_unix_seconds), 0) AS apart,
        a.read_from = 'slurm' AND a.read_unix_seconds > p.end_unix_seconds AS read_after_run,
        a.submit_unix_seconds < p.start_unix_seconds + 120 AS submitted_before_run,
        -- A record that is not near can also be of another job, or of the job's next or previous run.
        coalesce(a."user" = p."user" OR abs(a.elapsed_seconds - p.elapsed_seconds) <= 5 OR seconds_off < 2 * 86400, true)
            AND CASE WHEN p.state IN ('REQUEUED', 'PREEMPTED', 'NODE_FAIL')
                THEN a.state IN ('REQUEUED', 'PREEMPTED', 'NODE_FAIL') OR a.submit_unix_seconds < p.end_unix_seconds - 1
                ELSE a.state NOT IN ('REQUEUED', 'PREEMPTED', 'NODE_FAIL') OR p.state = 'RESIZING' END IS NOT FALSE
            AS is_alike,
        p.end_unix_seconds AS profile_end,
        CASE WHEN NOT a.ongoing THEN coalesce(a.end_unix_seconds, a.start_unix_seconds + a.elapsed_seconds) END AS record_end
    FROM (SELECT p, unnest([p.id, p.raw_id]) AS known_as FROM profiles)
    JOIN (
        SELECT cluster, id, moment, ongoing, start_unix_seconds, elapsed_seconds, end_unix_seconds,
            submit_unix_seconds, "user", name, state, read_from, read_unix_seconds,
            unnest([id, raw_id]) AS known_as
        FROM accounted WHERE start_unix_seconds IS NOT NULL
            OR (read_from = 'slurm' AND state <> 'CANCELLED' AND end_unix_seconds IS NOT NULL)
    ) a USING (known_as)
    WHERE (a.cluster IS NULL OR a.cluster = p.cluster OR p.source = 'import')
        AND (near OR (p.source = 'hooks' AND read_after_run AND NOT a.ongoing
            AND seconds_off < 35 * 86400 AND (a."user" = p."user" OR a.name = p.name
                OR ((a."user" LIKE 'forgotten-%' OR p."user" LIKE 'forgotten-%')
                    AND abs(a.elapsed_seconds - p.elapsed_seconds) <= 5))))
),
-- Nearly always, a profile and its record have the same times, to within a few seconds.
close_matches AS MATERIALIZED (
    SELECT file, cluster, id, moment, start_is_lost FROM (
        FROM candidates WHERE source = 'hooks' AND apart <= 4 AND NOT misfit
        QUALIFY row_number() OVER (PARTITION BY file ORDER BY start_is_lost, apart, moment, id) = 1
    )
    QUALIFY row_number() OVER (PARTITION BY cluster, id, moment ORDER BY apart, file) = 1
),
-- The rest of a job's profiles and records are paired in the order in which they ended, which
-- neither a wrong clock nor a shift changes. Of the side that has more, the furthest are left over.
unmatched AS MATERIALIZED (
    SELECT *, least(count(DISTINCT file) OVER job, count(DISTINCT moment) OVER job) AS pair_count
    FROM candidates c ANTI JOIN close_matches USING (file)
    ANTI JOIN close_matches m ON m.id = c.id AND m.moment = c.moment AND m.cluster IS NOT DISTINCT FROM c.cluster
    WHERE source = 'hooks' AND (near OR is_alike) WINDOW job AS (PARTITION BY cluster, id)
),
profiles_in_order AS (
    SELECT cluster, id, file, row_number() OVER (PARTITION BY cluster, id ORDER BY profile_end, file) AS place
    FROM (
        SELECT cluster, id, file, profile_end FROM unmatched GROUP BY cluster, id, file, profile_end, pair_count
        QUALIFY row_number() OVER (PARTITION BY cluster, id ORDER BY min((misfit, start_is_lost, apart)), file) <= pair_count
    )
),
records_in_order AS (
    SELECT cluster, id, moment, row_number() OVER (PARTITION BY cluster, id ORDER BY record_end NULLS LAST, moment) AS place
    FROM (
        SELECT cluster, id, moment, record_end FROM unmatched GROUP BY cluster, id, moment, record_end, pair_count
        QUALIFY row_number() OVER (PARTITION BY cluster, id ORDER BY min((misfit, start_is_lost, apart)), moment) <= pair_count
    )
),
all_matches AS MATERIALIZED (
    FROM close_matches
    UNION ALL
    SELECT u.file, u.cluster, u.id, u.moment, u.start_is_lost FROM unmatched u
    JOIN profiles_in_order p ON p.file = u.file AND p.id = u.id AND p.cluster IS NOT DISTINCT FROM u.cluster
    JOIN records_in_order r ON r.moment = u.moment AND r.id = u.id AND r.cluster IS NOT DISTINCT FROM u.cluster
    WHERE p.place = r.place
    QUALIFY row_number() OVER (PARTITION BY u.file ORDER BY u.misfit, u.apart, u.moment, u.id) = 1
),
matches AS (FROM all_matches WHERE NOT start_is_lost),
-- The ledger bills what Slurm does. So a run adds its energy and no hours if Slurm has lost its start,
-- or has since listed its job without it. No purge did that, if the job's earlier records are there.
unbilled AS (
    SELECT file FROM all_matches WHERE start_is_lost
    UNION
    SELECT file FROM candidates ANTI JOIN all_matches USING (file)
    WHERE source = 'hooks' AND read_after_run AND submitted_before_run
),
-- Profiles from `kpulse run` or an import that lie inside a job, which is counted already.
inside AS (
    SELECT file FROM candidates WHERE source <> 'hooks'
    UNION
    SELECT own.p.file FROM profiles own JOIN profiles job ON own.p.raw_id = job.p.raw_id
    WHERE own.p.source <> 'hooks' AND job.p.source = 'hooks'
        AND (own.p.cluster IN (job.p.cluster, '{{no_cluster}}') OR own.p.source = 'import')
        AND own.p.start_unix_seconds <= job.p.end_unix_seconds + 120
        AND job.p.start_unix_seconds <= own.p.end_unix_seconds
)

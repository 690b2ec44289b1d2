-- A part of resolve.sql. From `profiles` and `accounted`, it finds `matches`, the record that each
-- profile of the hooks belongs to, and the profiles whose hours another row has: `overwritten` and
-- `inside`.

-- The records that a profile may belong to. A node's clock and Slurm's differ, so those of its id
-- are `near` that start within two minutes of it, or overlap it. A record may also have been
-- corrected in Slurm's database. So one further off will do if it was read there after the run, and
-- still has the run's user or name.
candidates AS MATERIALIZED (
    SELECT DISTINCT p.file, p.source, a.cluster, a.id, a.moment,
        abs(a.start_unix_seconds - p.start_unix_seconds) < 120
            OR (a.start_unix_seconds < p.end_unix_seconds AND p.start_unix_seconds < a.start_unix_seconds + a.elapsed_seconds)
            AS near,
        -- The nodes that a job gave back do not belong to the part of it that runs on.
        coalesce(p.state = 'RESIZING' AND a.ongoing, false) AS misfit,
        abs(a.start_unix_seconds - p.start_unix_seconds)
            + coalesce(abs(a.end_unix_seconds - p.end_unix_seconds), 0) AS apart,
        a.read_from = 'slurm' AND a.read_unix_seconds > p.end_unix_seconds AS read_after_run,
        p.end_unix_seconds AS profile_end,
        CASE WHEN NOT a.ongoing THEN a.start_unix_seconds + a.elapsed_seconds END AS record_end
    FROM (SELECT p, unnest([p.id, p.raw_id]) AS known_as FROM profiles)
    JOIN (
        SELECT cluster, id, moment, ongoing, start_unix_seconds, elapsed_seconds, end_unix_seconds,
            "user", name, read_from, read_unix_seconds,
            unnest([id, raw_id]) AS known_as
        FROM accounted WHERE start_unix_seconds IS NOT NULL
    ) a USING (known_as)
    WHERE (a.cluster IS NULL OR a.cluster = p.cluster OR p.source = 'import')
        AND (near OR (p.source = 'hooks' AND read_after_run AND NOT a.ongoing
            AND (a."user" = p."user" OR a.name = p.name)
            AND abs(a.start_unix_seconds - p.start_unix_seconds) < 35 * 86400))
),
-- Nearly always, a profile and its record have the same times, to within a few seconds.
close_matches AS MATERIALIZED (
    SELECT file, cluster, id, moment FROM (
        FROM candidates WHERE source = 'hooks' AND apart <= 4 AND NOT misfit
        QUALIFY row_number() OVER (PARTITION BY file ORDER BY apart, moment, id) = 1
    )
    QUALIFY row_number() OVER (PARTITION BY cluster, id, moment ORDER BY apart, file) = 1
),
-- The rest of a job's profiles and records are paired in the order in which they ended, which
-- neither a wrong clock nor a shift changes. Of the side that has more, the furthest are left over.
unmatched AS MATERIALIZED (
    SELECT *, least(count(DISTINCT file) OVER job, count(DISTINCT moment) OVER job) AS pair_count
    FROM candidates c ANTI JOIN close_matches USING (file)
    ANTI JOIN close_matches m ON m.id = c.id AND m.moment = c.moment AND m.cluster IS NOT DISTINCT FROM c.cluster
    WHERE source = 'hooks' WINDOW job AS (PARTITION BY cluster, id)
),
profiles_in_order AS (
    SELECT cluster, id, file, row_number() OVER (PARTITION BY cluster, id ORDER BY profile_end, file) AS place
    FROM (
        SELECT cluster, id, file, profile_end FROM unmatched GROUP BY cluster, id, file, profile_end, pair_count
        QUALIFY row_number() OVER (PARTITION BY cluster, id ORDER BY min((misfit, apart)), file) <= pair_count
    )
),
records_in_order AS (
    SELECT cluster, id, moment, row_number() OVER (PARTITION BY cluster, id ORDER BY record_end NULLS LAST, moment) AS place
    FROM (
        SELECT cluster, id, moment, record_end FROM unmatched GROUP BY cluster, id, moment, record_end, pair_count
        QUALIFY row_number() OVER (PARTITION BY cluster, id ORDER BY min((misfit, apart)), moment) <= pair_count
    )
),
matches AS MATERIALIZED (
    FROM close_matches
    UNION ALL
    SELECT u.file, u.cluster, u.id, u.moment FROM unmatched u
    JOIN profiles_in_order p ON p.file = u.file AND p.id = u.id AND p.cluster IS NOT DISTINCT FROM u.cluster
    JOIN records_in_order r ON r.moment = u.moment AND r.id = u.id AND r.cluster IS NOT DISTINCT FROM u.cluster
    WHERE p.place = r.place
    QUALIFY row_number() OVER (PARTITION BY u.file ORDER BY u.misfit, u.apart, u.moment, u.id) = 1
),
-- Once a job has changed its size, Slurm 22.05 writes each later run over the last, in one record that
-- spans them all. The profiles that are left without a record add their energy, and no hours.
overwritten AS (
    SELECT file FROM unmatched SEMI JOIN resized USING (id) ANTI JOIN matches USING (file) WHERE read_after_run
),
-- Profiles from `kpulse run` or an import that lie inside a job, which is counted already.
inside AS (
    SELECT file FROM candidates WHERE source <> 'hooks'
    UNION
    SELECT own.p.file FROM profiles own JOIN profiles job ON own.p.raw_id = job.p.raw_id
    WHERE own.p.source <> 'hooks' AND job.p.source = 'hooks'
        AND own.p.start_unix_seconds <= job.p.end_unix_seconds + 120
        AND job.p.start_unix_seconds <= own.p.end_unix_seconds
)

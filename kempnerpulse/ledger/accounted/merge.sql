-- Leaves one record for each run in `accounted`.
--
-- Slurm's newest record of a run wins. Imports fill in what it lacks, the latest first, and records
-- of the first release count as the oldest. Where several records still matter, the result lists
-- them in `merged_from`, and the next resolving starts from those. So an import can be taken out
-- again, and it makes no difference which facts were resolved together before.

CREATE OR REPLACE TABLE merged AS
WITH rivals AS MATERIALIZED (
    SELECT *, row_number() OVER () AS row, id AS given_id, cluster AS given_cluster,
        coalesce(read_from = 'slurm', false) AS from_slurm,
        coalesce(read_from <> 'slurm', false) AS imported,
        -- What was read with a clock that was ahead would win for long. It counts as very old instead.
        CASE WHEN read_unix_seconds > epoch(now()) + 600 THEN read_unix_seconds / 1e9
            ELSE coalesce(read_unix_seconds, 0) END AS read_at,
        NOT ongoing AND (cpu_seconds IS NOT NULL OR memory_peak_bytes IS NOT NULL) AS has_usage
    FROM accounted SEMI JOIN repeated_ids USING (id)
),

-- Which records describe the same run --------------------------------------------------------------

-- A record without a start takes the `moment` of a better dated record that it agrees with.
placed AS MATERIALIZED (
    FROM rivals WHERE dated = 2
    UNION ALL
    SELECT r.* REPLACE (coalesce((
        SELECT arg_max(d.moment, (d.dated, d.moment)) FROM rivals d
        WHERE d.id = r.id AND d.dated > r.dated AND (r.dated = 0 OR r.elapsed_seconds IS DISTINCT FROM 0)
            AND coalesce(d.cluster = r.cluster, true)
            AND coalesce(d.submit_unix_seconds = r.submit_unix_seconds,
                coalesce(d.account = r.account, true)
                AND coalesce(r.ongoing OR d.ongoing OR d.elapsed_seconds = r.elapsed_seconds, true))
    ), r.moment) AS moment)
    FROM rivals r WHERE dated < 2
),
-- A row of Slurm's database stays one run, however it is corrected, so its older records follow the
-- newest. But a new database numbers its rows afresh: a job that was submitted after the row was
-- last read is another one.
row_readings AS (
    SELECT row, id, moment, read_at, cluster, job, database_row,
        count(*) FILTER (submit_unix_seconds > read_before) OVER in_order AS generation
    FROM (
        -- Slurm can list a task or a component by its raw id at first.
        SELECT *, coalesce(raw_id, id) AS job,
            lag(read_at) OVER (PARTITION BY cluster, coalesce(raw_id, id), database_row ORDER BY read_at) AS read_before
        FROM placed WHERE from_slurm AND database_row IS NOT NULL
    ) WINDOW in_order AS (PARTITION BY cluster, job, database_row ORDER BY read_at)
),
corrected AS MATERIALIZED (
    SELECT r.* REPLACE (coalesce(c.newest.moment, r.moment) AS moment, coalesce(c.newest.id, r.id) AS id),
        c.row IS NOT NULL AS read_again
    FROM placed r LEFT JOIN (
        SELECT row, max({'read_at': read_at, 'moment': moment, 'id': id})
            OVER (PARTITION BY cluster, job, database_row, generation) AS newest
        FROM row_readings
    ) c ON c.row = r.row AND r.read_at < c.newest.read_at
),
-- Other records are known by their id and their submission. They too follow Slurm's newest, unless
-- their state shows that they are of an earlier run.
slurm_rows AS (
    SELECT id, submit_unix_seconds,
        max({'read_at': read_at, 'moment': moment, 'state': state, 'cluster': cluster}) AS newest
    FROM corrected WHERE from_slurm AND raw_id IS NOT NULL GROUP BY ALL
),
resubmitted AS MATERIALIZED (
    SELECT r.* REPLACE (CASE
        WHEN NOT read_again AND (NOT r.from_slurm OR r.read_at < newest.read_at)
            AND coalesce(r.cluster = newest.cluster, true)
            AND coalesce(r.state = newest.state OR r.state NOT IN ('REQUEUED', 'NODE_FAIL', 'PREEMPTED', 'RESIZING'), true)
        THEN coalesce(newest.moment, r.moment) ELSE r.moment END AS moment),
        -- The last record with a submission that has since been corrected. Imports find the run by it.
        read_again AND r.read_at = max(r.read_at)
            OVER (PARTITION BY r.cluster, coalesce(r.raw_id, r.id), r.database_row, r.submit_unix_seconds) AS has_former_times
    FROM corrected r LEFT JOIN slurm_rows s ON s.id = r.id AND s.submit_unix_seconds = r.submit_unix_seconds
),
-- A dump's times can be off, by a time zone or by a suspension that it does not show, or be absent.
-- Its run is still one of Slurm's if it has the same id, user, state and length, and ends within a
-- day of it. The runs of a job that requeues itself can all be alike, so those are left out.
likenesses AS (
    SELECT r.row, arg_min(s.moment, (abs(s.moment - r.moment), s.moment)) AS moment
    FROM (
        SELECT *, count(DISTINCT moment) OVER (PARTITION BY read_from, cluster, id, elapsed_seconds, state) AS alike_in_dump
        FROM resubmitted WHERE imported AND NOT ongoing
    ) r
    JOIN (FROM resubmitted WHERE from_slurm) s ON s.id = r.id AND coalesce(s.cluster = r.cluster, true)
    WHERE s.moment = r.moment OR (NOT s.ongoing AND (r.dated = 0 OR r.alike_in_dump = 1) AND s.elapsed_seconds = r.elapsed_seconds
        AND coalesce(s."user" = r."user", true) AND coalesce(s.state = r.state, true)
        AND (r.dated = 0 OR s.state NOT IN ('REQUEUED', 'NODE_FAIL', 'PREEMPTED'))
        AND coalesce(abs(s.end_unix_seconds - r.end_unix_seconds) <= 26 * 3600, r.dated = 0))
    GROUP BY r.row
),
records AS MATERIALIZED (
    SELECT r.* REPLACE (coalesce(l.moment, r.moment) AS moment)
    FROM resubmitted r LEFT JOIN likenesses l ON l.row = r.row
),
-- A record that lacks its cluster, or has only the raw id of an array's task, takes the cluster or
-- the id such as 123_7 from another record of the same run.
member_ids AS (
    SELECT raw_id, moment, max(id) AS id FROM records
    WHERE id <> raw_id AND start_unix_seconds IS NOT NULL GROUP BY ALL
),
named AS (
    SELECT * REPLACE (coalesce(cluster, max(cluster) OVER (PARTITION BY id, moment)) AS cluster)
    FROM (
        SELECT r.* REPLACE (coalesce(m.id, r.id) AS id)
        FROM records r LEFT JOIN member_ids m ON m.raw_id = r.id AND m.moment = r.moment
    )
),

-- Which records still matter -----------------------------------------------------------------------

-- Slurm's newest record replaces its older ones and the first release's. Slurm purges steps sooner
-- than jobs, so the last of those that had most steps stays, for their CPU time and memory alone.
newest AS MATERIALIZED (
    SELECT * EXCLUDE (asked_at, usage_read_at)
        REPLACE (CASE WHEN from_slurm AND read_at = slurm_read_at THEN asked_at END AS all_runs_unix_seconds),
        coalesce(NOT imported AND read_at < slurm_read_at, false) AS replaced
    FROM (
        SELECT *, max(CASE WHEN from_slurm THEN read_at END) OVER run AS slurm_read_at,
            max(all_runs_unix_seconds) OVER run AS asked_at,
            arg_max(read_at, (coalesce(step_count, 0), read_at)) FILTER (has_usage AND NOT imported) OVER run AS usage_read_at
        FROM named WINDOW run AS (PARTITION BY cluster, id, moment)
    )
    WHERE imported OR has_former_times OR coalesce(read_at = slurm_read_at, true)
        OR (has_usage AND read_at = usage_read_at)
),
-- A record without `database_row` is gone if Slurm, asked for the job by id, has since listed the same
-- user's run a little earlier, and not this one. Its times were corrected: it was not purged, since
-- purging takes the earliest of those that have ended.
existing AS MATERIALIZED (
    SELECT old.* FROM newest old ANTI JOIN newest listed
    ON listed.raw_id = old.raw_id AND listed.cluster = old.cluster
        AND if(listed.id = old.id, old.database_row IS NULL,
            -- Slurm can also write a task's row anew, under its raw id alone.
            listed.id = listed.raw_id AND old.id LIKE '%\_%' ESCAPE '\')
        AND NOT old.imported AND listed.all_runs_unix_seconds > coalesce(old.slurm_read_at, 0)
        AND NOT listed.ongoing AND listed."user" IS NOT DISTINCT FROM old."user"
        AND old.submit_unix_seconds - listed.submit_unix_seconds BETWEEN 1 AND 35 * 86400
),
-- A record of a pending or running run is `overtaken` by one that shows the run further on.
-- An import overtakes Slurm's record only if it was made after Slurm was last asked.
overtaken_rows AS (
    SELECT old.row, bool_or(new.from_slurm) AS by_slurm,
        bool_or(NOT new.ongoing AND new.moment = old.moment) AS by_same_run
    FROM (FROM existing WHERE ongoing) old JOIN (FROM existing WHERE NOT replaced) new
    ON new.id = old.id AND coalesce(new.cluster = old.cluster, true)
        AND (new.from_slurm OR NOT old.from_slurm OR new.read_at > old.read_at)
        AND (NOT new.ongoing OR coalesce(new.start_unix_seconds, 0) > coalesce(old.start_unix_seconds, 0))
        AND (new.moment = old.moment
            OR new.submit_unix_seconds = old.submit_unix_seconds
            -- Slurm has since listed all the job's runs, and none waits.
            OR (old.state = 'PENDING' AND old.from_slurm AND new.all_runs_unix_seconds > old.slurm_read_at)
            OR (old.start_unix_seconds IS NULL AND new.moment >= floor(old.moment)
                AND coalesce(new.submit_unix_seconds >= old.submit_unix_seconds, true)))
    GROUP BY old.row
),
-- A record `contributes` if it may give its run values. An overtaken one gives what stays true of a
-- finished run, since the final record may have fewer columns. None may fill in a start or an end
-- of which Slurm says that it has not come.
kept AS MATERIALIZED (
    SELECT * EXCLUDE (by_same_run, slurm),
        NOT replaced AND (NOT overtaken OR (by_same_run AND state <> 'PENDING')) AND (
            from_slurm OR slurm IS NULL
            OR (NOT slurm.ongoing AND (slurm.start IS NOT NULL OR start_unix_seconds IS NULL))
        ) AS contributes
    FROM (
        SELECT e.*, o.row IS NOT NULL AS overtaken, o.by_same_run,
            max(CASE WHEN from_slurm AND NOT replaced AND o.row IS NULL
                THEN {'ongoing': ongoing, 'start': start_unix_seconds} END
            ) OVER (PARTITION BY cluster, id, moment) AS slurm
        FROM existing e LEFT JOIN overtaken_rows o ON o.row = e.row
        WHERE imported OR has_former_times OR o.by_slurm IS NOT TRUE
    )
),
-- A run whose records are all overtaken gets no row. They are kept with the job's last run, since
-- they count again if the import that overtook them is undone.
last_runs AS (
    SELECT id, max({'moment': moment, 'cluster': cluster}) AS last FROM kept WHERE contributes GROUP BY id
),
grouped AS (
    SELECT k.* EXCLUDE (has_row) REPLACE (
        CASE WHEN has_row THEN k.moment ELSE last.moment END AS moment,
        CASE WHEN has_row THEN k.cluster ELSE last.cluster END AS cluster,
        replaced AND has_row AS replaced)
    FROM (SELECT *, bool_or(contributes) OVER (PARTITION BY cluster, id, moment) AS has_row FROM kept) k
    JOIN last_runs USING (id)
),

-- One record from several --------------------------------------------------------------------------

-- The record with the highest `priority` leads. Of those that were read together, it is the one that
-- saw most of the run. It is a number, since forty filtered aggregates over a struct are slow to set up.
prioritised AS (
    SELECT *, json_merge_patch('{}', to_json({{original_struct}})) AS original,  -- Without its NULLs.
        row_number() OVER (ORDER BY from_slurm AND NOT replaced, NOT overtaken, read_at,
            coalesce(elapsed_seconds, -1), allocated IS TRUE, original) AS priority
    FROM grouped
),
ranked AS (
    SELECT *,
        -- A purge or a dump's --starttime can cut steps off, so more steps beat a later reading.
        row_number() OVER (ORDER BY from_slurm, coalesce(step_count, 0), priority) AS usage_priority,
        -- What a job asked for is no correction of what it was given.
        row_number() OVER (ORDER BY from_slurm, allocated IS NOT FALSE, priority) AS size_priority,
        arg_max("user", priority) FILTER (contributes) OVER run AS best_user,
        arg_max(state, priority) FILTER (contributes AND NOT overtaken) OVER run AS best_state,
        arg_max(elapsed_seconds, priority) FILTER (contributes AND NOT overtaken) OVER run AS best_elapsed
    FROM prioritised WINDOW run AS (PARTITION BY cluster, id, moment)
),
-- Each field comes from the best record that has it. Fields that belong together are not mixed: a
-- uid comes only from a record of the same user, and CPU time only from one of the same length.
-- A record whose priority is NULL gives nothing.
eligible AS (
    SELECT * REPLACE (
            if(contributes, priority, NULL) AS priority, if(contributes, size_priority, NULL) AS size_priority,
            if((contributes OR replaced) AND NOT overtaken AND coalesce(elapsed_seconds = best_elapsed, true),
                usage_priority, NULL) AS usage_priority),
        if(contributes AND coalesce("user" = best_user, true), priority, NULL) AS user_priority,
        if(contributes AND NOT overtaken AND coalesce(state = best_state, true), priority, NULL) AS state_priority,
        if(contributes AND NOT overtaken AND coalesce(elapsed_seconds = best_elapsed, true), priority, NULL) AS end_priority
    FROM ranked
)
SELECT cluster, id, moment, {{best_of_other_fields}},
    arg_max(COLUMNS(['uid', 'group', 'gid']), user_priority),
    arg_max(COLUMNS(['state', 'cancelled_by_uid', 'exit_code', 'exit_signal']), state_priority),
    arg_max(COLUMNS(['elapsed_seconds', 'end_unix_seconds']), end_priority),
    arg_max(COLUMNS(['cpu_seconds', 'memory_peak_bytes', 'gpu_peak_fraction', 'gpu_mean_fraction', 'gpu_memory_peak_bytes', 'slurm_energy_joules']), usage_priority),
    arg_max(COLUMNS(['allocated', 'cpus', 'gpus', 'node_count', 'memory_bytes', 'billing', 'shards']), size_priority),
    CASE WHEN min(original) <> max(original)
        THEN CAST(to_json(list_sort(list_distinct(list(original)))) AS VARCHAR) END AS merged_from
FROM eligible GROUP BY cluster, id, moment;

DELETE FROM accounted WHERE id IN (FROM repeated_ids);
INSERT INTO accounted BY NAME
SELECT *, coalesce(state IN ('PENDING', 'RUNNING', 'SUSPENDED'), false) AS ongoing FROM merged;

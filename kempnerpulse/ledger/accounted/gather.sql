-- Makes the table `accounted`, of the accounting records in the facts as they were read, and
-- `repeated_ids`, of the jobs that have several. merge.sql and resize.sql then change the former.

CREATE OR REPLACE TABLE accounted AS
-- `dated` is 2 with a start, 1 with only a submission, and 0 with neither.
WITH all_given AS MATERIALIZED (
    SELECT *, coalesce(state IN ('PENDING', 'RUNNING', 'SUSPENDED'), false) AS ongoing,
        CASE WHEN start_unix_seconds IS NOT NULL THEN 2 WHEN submit_unix_seconds IS NOT NULL THEN 1 ELSE 0 END AS dated
    FROM (SELECT accounting.* FROM {{facts}} WHERE accounting IS NOT NULL)
    WHERE read_from IS NULL OR read_from NOT IN (FROM undone_imports)
),
-- Slurm keeps no record of the waiting tasks of an array that are cancelled apart from the rest.
-- So a waiting run is gone once a sync has found it UNLISTED.
given AS MATERIALIZED (
    FROM all_given waiting ANTI JOIN (FROM all_given WHERE state = '{{unlisted}}') gone
    ON gone.id = waiting.id AND gone.cluster = waiting.cluster AND waiting.state = 'PENDING'
        AND gone.read_unix_seconds > coalesce(waiting.read_unix_seconds, 0)
    WHERE waiting.state IS DISTINCT FROM '{{unlisted}}'
)
-- `moment` tells apart the runs of one id, and is usually the start. The records of a resized job
-- share their start, so each but the last is placed just after its own end. A run that never began is
-- placed just after its submission, which a requeue can put in the second of the last run's start.
-- An undated record gets a negative number made from its account and its place among the dump's
-- repeats of the id.
SELECT *, coalesce(
    CASE WHEN state = 'RESIZING' THEN start_unix_seconds + elapsed_seconds + 0.5 END,
    start_unix_seconds, submit_unix_seconds + if(elapsed_seconds = 0, 0.25, 0)) AS moment
FROM given WHERE dated > 0
UNION ALL
SELECT *, -1.0 - repeat - 1000 * (hash(coalesce(account, max(account) OVER (PARTITION BY id, repeat))) % 1000000000)
FROM given WHERE dated = 0;

CREATE OR REPLACE TABLE repeated_ids AS
SELECT id FROM accounted GROUP BY id HAVING count(*) > 1
UNION
SELECT unnest([member.id, member.raw_id])
FROM (FROM accounted WHERE id <> raw_id) member SEMI JOIN accounted plain ON plain.id = member.raw_id;

-- The records that resize.sql has divided, as they were before.
CREATE OR REPLACE TABLE resized AS
SELECT cluster, id, moment, {{accounting_struct}} AS undivided FROM accounted a LIMIT 0;

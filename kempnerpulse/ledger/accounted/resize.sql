-- Divides the records in `accounted` of each job that changed its size, so that no time counts twice.
--
-- Slurm ends such a job's record as RESIZING and begins another. Once that one ends, it is given the
-- job's first start, so the records overlap.

CREATE OR REPLACE TABLE resized AS
-- `resized_at` is when the record before ended, if this one continues it.
WITH size_links AS (
    SELECT *, CASE WHEN lag(state) OVER job = 'RESIZING' AND start_unix_seconds <= lag(stops) OVER job
        THEN lag(stops) OVER job END AS resized_at
    FROM (
        SELECT *, CASE WHEN NOT ongoing THEN coalesce(end_unix_seconds, start_unix_seconds + elapsed_seconds) END AS stops,
            -- This gives the records' order, if all have it. Slurm can give one the end of a later run.
            CASE WHEN bool_and(submit_unix_seconds IS NOT NULL) OVER (PARTITION BY cluster, id)
                THEN submit_unix_seconds END AS submitted
        FROM accounted SEMI JOIN (FROM accounted WHERE state = 'RESIZING') USING (id)
        WHERE start_unix_seconds IS NOT NULL AND elapsed_seconds IS NOT NULL
    ) WINDOW job AS (PARTITION BY cluster, id ORDER BY submitted, stops NULLS LAST, state IS DISTINCT FROM 'RESIZING', moment)
),
-- A `chain` is the records that continue each other.
sizes AS (
    SELECT *, row_number() OVER job AS place, count(*) FILTER (resized_at IS NULL) OVER job AS chain,
        greatest(0, elapsed_seconds - coalesce(resized_at - start_unix_seconds, 0)) AS seconds_at_size
    FROM size_links
    WINDOW job AS (PARTITION BY cluster, id ORDER BY submitted, stops NULLS LAST, state IS DISTINCT FROM 'RESIZING', moment)
),
-- A job that shrinks has a profile for the nodes that it gave back, and one for those that it kept,
-- both from its start. Its records are divided in the same way, so that each GPU is in one run.
-- The records of a job that grew simply follow each other.
size_changes AS (
    SELECT *, lead({'cpus': cpus, 'gpus': gpus, 'node_count': node_count, 'memory_bytes': memory_bytes,
            'billing': billing, 'shards': shards}) OVER so_far AS next,
        lag(cpu_seconds) OVER so_far AS earlier_cpu_seconds,
        first(start_unix_seconds) OVER so_far AS first_start, sum(seconds_at_size) OVER so_far AS seconds_held
    FROM sizes WINDOW so_far AS (PARTITION BY cluster, id, chain ORDER BY place)
)
SELECT * EXCLUDE (stops, submitted, resized_at, place, chain, seconds_at_size, next, earlier_cpu_seconds, first_start, seconds_held, shrinks, given_back) REPLACE (
    CASE WHEN shrinks THEN first_start ELSE coalesce(resized_at, start_unix_seconds) END AS start_unix_seconds,
    CASE WHEN shrinks THEN seconds_held ELSE seconds_at_size END AS elapsed_seconds,
    CASE WHEN given_back THEN cpus - next.cpus ELSE cpus END AS cpus,
    CASE WHEN given_back THEN gpus - next.gpus ELSE gpus END AS gpus,
    CASE WHEN given_back THEN node_count - next.node_count ELSE node_count END AS node_count,
    CASE WHEN given_back THEN memory_bytes - next.memory_bytes ELSE memory_bytes END AS memory_bytes,
    CASE WHEN given_back THEN billing - next.billing ELSE billing END AS billing,
    CASE WHEN given_back THEN shards - next.shards ELSE shards END AS shards,
    -- The first release gave the steps of one record to the next too.
    nullif(cpu_seconds, earlier_cpu_seconds) AS cpu_seconds,
    CASE WHEN NOT given_back THEN node_list END AS node_list),
    {{accounting_struct}} AS undivided
FROM (
    SELECT *, shrinks AND next IS NOT NULL AS given_back FROM (
        SELECT *, bool_and(next IS NULL OR (coalesce(next.cpus < cpus, false)
            AND coalesce(next.gpus <= gpus, true) AND coalesce(next.node_count <= node_count, true)
            AND coalesce(next.memory_bytes <= memory_bytes, true))) OVER (PARTITION BY cluster, id, chain) AS shrinks
        FROM size_changes
    )
) a;

DELETE FROM accounted a USING resized r
WHERE r.id = a.id AND r.moment = a.moment AND r.cluster IS NOT DISTINCT FROM a.cluster;
INSERT INTO accounted BY NAME SELECT * EXCLUDE (undivided) FROM resized;

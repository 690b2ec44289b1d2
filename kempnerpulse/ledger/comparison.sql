-- Makes the table `pairs`: each run that lies in the period on either side, and the verdict on it.
-- `ours` is the run's figures in the ledger, and `theirs` those in the view `slurm`. The ledger need
-- not know yet what happened after $synced. comparison.py fills in what stands in double braces.
CREATE TABLE pairs AS
-- The rows that Slurm should know of, in the period or of a job that Slurm has listed.
WITH comparable AS (
    FROM runs WHERE cluster = $cluster AND (accounting.id IS NOT NULL
            OR (profile.source = 'hooks' AND core_seconds IS DISTINCT FROM 0))
        AND ((begins < $until AND stops >= $since) OR id IN (SELECT id FROM slurm))
),
ledger AS ({{ledger_runs}}),
paired AS MATERIALIZED (
    FROM (
        SELECT id, start, ledger.figures AS ours, slurm.figures AS theirs,
            ledger.accounted, ledger.requeued, ledger.submitted, ledger.sizes > slurm.sizes AS lacks_a_size,
            ledger.figures.stop_unix_seconds AS our_stop, ledger.ongoing AS ours_goes_on,
            slurm.figures.stop_unix_seconds AS their_stop, slurm.ongoing AS theirs_goes_on
        FROM ledger FULL JOIN slurm USING (id, start)
    ) WHERE start < $until AND greatest(our_stop, their_stop) >= $since
),
-- Slurm purges ended jobs by their age, so whatever it has purged is older than this. A runaway job
-- outlasts purges, and is then ended in the past with no length.
oldest AS (
    SELECT min(figures.stop_unix_seconds) AS stop FROM slurm
    WHERE NOT ongoing AND figures.stop_unix_seconds > figures.start_unix_seconds
),
-- Runs that Slurm has at a somewhat different time. Those of an id that is used again are far apart.
moved AS (
    SELECT DISTINCT paired.id, paired.start, true AS was_moved
    FROM paired JOIN slurm ON slurm.id = paired.id
    WHERE theirs IS NULL AND NOT paired.requeued AND slurm.figures."user" IS NOT DISTINCT FROM ours."user"
        AND abs(slurm.start - paired.start) < 35 * 86400
)
SELECT id, start, ours, theirs, CASE
    WHEN ours IS NULL THEN if(start < $synced, 'differs', 'too new')
    -- A profile's record comes with the first sync after its end.
    WHEN NOT accounted AND our_stop >= $synced THEN 'too new'
    WHEN theirs IS NULL THEN CASE
        WHEN start >= $synced THEN 'too new'
        WHEN was_moved IS NULL AND coalesce(least(submitted, start) < oldest.stop,
            -- An empty answer is far likelier from hidden jobs or a lost database than from a purge.
            our_stop < $synced - 7 * 86400) THEN 'purged'
        ELSE 'differs' END
    WHEN coalesce(theirs.account, ours.account) IS DISTINCT FROM ours.account
        OR coalesce(theirs."user", ours."user") IS DISTINCT FROM ours."user" THEN 'differs'
    -- A resized job has a record for each size, and the first is purged first.
    WHEN lacks_a_size AND NOT ours_goes_on AND our_stop = their_stop AND submitted < oldest.stop THEN 'purged'
    -- The two sides saw a run that goes on at different moments.
    WHEN ours_goes_on AND (theirs_goes_on OR their_stop >= $synced) THEN 'agrees'
    WHEN theirs_goes_on AND our_stop >= $synced THEN 'agrees'
    WHEN our_stop IS DISTINCT FROM their_stop
        OR ours.core_seconds IS DISTINCT FROM theirs.core_seconds
        OR ours.gpu_seconds IS DISTINCT FROM theirs.gpu_seconds THEN 'differs'
    ELSE 'agrees' END AS verdict
FROM paired LEFT JOIN moved USING (id, start) CROSS JOIN oldest

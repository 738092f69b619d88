-- The dead jobs of batch $1 by cause, each cause with one of its jobs.
SELECT cause AS "group", queue, reason, jobs AS count, sample, coalesce(error, '') AS error FROM (
    SELECT count(*) AS jobs, min(id::text)::uuid AS sample FROM federation.jobs WHERE batch_id = $1 AND state = 'dead' GROUP BY cause
) AS causes, LATERAL (SELECT * FROM federation.jobs WHERE (batch_id, id) = ($1, sample) LIMIT 1) AS j
ORDER BY sample

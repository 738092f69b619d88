-- Extends the leases that are due, stores progress, and returns the runs that must stop. A run
-- whose claim was lost in a crash of Postgres takes its row again. A locked row is left for later.
WITH mine AS MATERIALIZED (
    SELECT mine.*, j.is_cancelled, j.is_ours, j.is_due
    FROM unnest($1::bigint[], $2::uuid[], $3::bigint[], $4::uuid[], $5::text[]) AS mine (batch_id, id, epoch, run, progress)
    LEFT JOIN LATERAL (
        SELECT is_cancelled OR (SELECT cancelled_at FROM federation.batches WHERE id = mine.batch_id) IS NOT NULL AS is_cancelled,
               state = 'running' AND run = mine.run OR state = 'queued' AND epoch = mine.epoch AS is_ours,
               state = 'queued' OR lease_until < now() + make_interval(secs => $6::float8 - $7)
                   OR mine.progress <> coalesce(progress::text, '') AS is_due
        FROM federation.job_states WHERE (batch_id, id) = (mine.batch_id, mine.id) LIMIT 1
    ) AS j ON true
    WHERE set_config('synchronous_commit', 'off', true) IS NOT NULL
), due AS MATERIALIZED (
    SELECT mine.* FROM (SELECT * FROM mine WHERE is_ours AND is_due OFFSET 0) AS mine, LATERAL (
        SELECT state, run, epoch FROM federation.jobs WHERE (batch_id, id) = (mine.batch_id, mine.id)
        LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    ) AS j WHERE j.state = 'running' AND j.run = mine.run OR j.state = 'queued' AND j.epoch = mine.epoch
), renewed AS (
    UPDATE federation.jobs j
    SET state = 'running', run = due.run, lease_until = now() + make_interval(secs => $6), progress = due.progress::json,
        runs = runs + (state = 'queued')::int, worker = $8, started_at = coalesce(started_at, now())
    FROM due WHERE (j.batch_id, j.id) = (due.batch_id, due.id)
)
SELECT run, is_cancelled IS NOT FALSE AS is_cancelled FROM mine WHERE is_cancelled OR is_ours IS NOT TRUE

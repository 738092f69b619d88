-- Answers each ticket, and starts the runs that may start. A row that another session has locked
-- is passed over, so that it delays no other job. The commit does not wait for the disk, because
-- the run's next renewal or its outcome makes good a claim that a crash loses.
WITH found AS MATERIALIZED (
    SELECT given.run, given.id, b.last_step, b.origin, j.batch_id, j.queue, j.attempt, j.payload_epoch, j.runs,
           coalesce(j.root, j.id) AS root, j.join_id, CASE
        WHEN given.ledger <> (SELECT id FROM federation.ledger) THEN 'foreign'
        WHEN j.id IS NULL OR j.state IN ('dead', 'sent') THEN 'unknown'
        WHEN j.epoch <> given.epoch OR j.state NOT IN ('queued', 'running') THEN 'stale'
        WHEN j.state = 'running' THEN CASE WHEN j.lease_until > now() THEN 'busy' ELSE 'lapsed' END
        WHEN j.is_cancelled OR b.cancelled_at IS NOT NULL OR b.paused <> 'max_dead' OR b.paused IS NOT NULL AND NOT j.is_replay THEN 'stopped'
        WHEN j.id = b.last_step AND (SELECT true FROM federation.batch_changes WHERE batch_id = b.id LIMIT 1) THEN 'stopped'
        -- A member may have been replayed since the join ended.
        WHEN j.is_new_last_step AND federation.join_verdict(b.id, j.id, false) <> 'ready' THEN 'stopped'
        ELSE 'granted' END AS answer
    FROM unnest($1::text[], $2::uuid[], $3::bigint[], $4::uuid[], $5::uuid[]) AS given (batch, id, epoch, ledger, run)
    LEFT JOIN LATERAL (SELECT * FROM federation.batches WHERE name = given.batch LIMIT 1) AS b ON true
    LEFT JOIN LATERAL (
        SELECT batch_id, id, queue, state, epoch, payload_epoch, attempt, runs, lease_until, root, join_id, is_cancelled, is_replay,
               join_rule IS NOT NULL AND parent IS NOT NULL AND runs = 0 AS is_new_last_step
        FROM federation.job_states WHERE (batch_id, id) = (b.id, given.id) LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    ) AS j ON true
    WHERE set_config('synchronous_commit', 'off', true) IS NOT NULL
), claimed AS (
    UPDATE federation.jobs j
    SET state = 'running', run = found.run, worker = $6, started_at = now(), lease_until = now() + make_interval(secs => $7),
        runs = j.runs + 1, losses = 0, progress = NULL, waits_for = NULL, is_signalled = false
    FROM found WHERE (j.batch_id, j.id) = (found.batch_id, found.id) AND answer = 'granted' RETURNING j.run
)
SELECT run, batch_id, queue, attempt, payload_epoch, runs = 0 IS TRUE AS is_first_run, root, join_id, last_step, origin,
       -- Of two copies of one ticket, only one has the row.
       CASE WHEN answer = 'granted' AND run <> ALL(ARRAY(SELECT run FROM claimed)) THEN 'busy' ELSE answer END AS answer
FROM found

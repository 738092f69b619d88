-- Ends the runs of queue $1 whose leases lapsed $2 seconds ago, or that of job $3 alone. That counts
-- as a crash. A cancelled job needs no such wait, since it will not run again.
WITH lapsed AS MATERIALIZED (
    SELECT batch_id, id, attempt, worker, started_at, public_state = 'cancelled' AS is_over FROM federation.job_states
    WHERE state = 'running' AND queue = $1 AND lease_until < now() AND id = coalesce($3, id)
      AND (lease_until < now() - make_interval(secs => $2) OR public_state = 'cancelled')
    LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
), ended AS (
    UPDATE federation.jobs j
    SET state = CASE WHEN is_over THEN 'cancelled' ELSE 'ready' END, crashes = crashes + 1, lease_until = NULL, started_at = NULL,
        cancelled_at = CASE WHEN is_over THEN coalesce(cancelled_at, now()) END, finished_at = CASE WHEN is_over THEN now() END
    FROM lapsed WHERE (j.batch_id, j.id) = (lapsed.batch_id, lapsed.id)
)
INSERT INTO federation.events (batch_id, id, what, attempt, worker, started_at)
SELECT batch_id, id, CASE WHEN is_over THEN 'cancelled' ELSE 'lapsed' END, attempt, worker, started_at FROM lapsed RETURNING id

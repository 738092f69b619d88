-- Voids the ticket of a job that must not start now. A last step waits again.
UPDATE federation.jobs j
SET state = CASE WHEN is_over THEN 'cancelled' WHEN join_rule IS NOT NULL AND NOT is_paused THEN 'waiting' ELSE 'ready' END,
    cancelled_at = CASE WHEN is_over THEN coalesce(j.cancelled_at, now()) END, finished_at = CASE WHEN is_over THEN now() END
FROM (
    SELECT public_state = 'cancelled' AS is_over, (SELECT paused IS NOT NULL FROM federation.batches WHERE id = $1) AS is_paused
    FROM federation.job_states WHERE (batch_id, id) = ($1, $2)
) AS found
WHERE (j.batch_id, j.id) = ($1, $2) AND (j.state, j.epoch) IS NOT DISTINCT FROM ('queued', $3)

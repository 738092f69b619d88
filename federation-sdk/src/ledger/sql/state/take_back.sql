-- Voids the ticket of a job that must not start now. A batch's last step waits again.
UPDATE federation.jobs j
SET state = CASE WHEN is_over THEN 'cancelled' WHEN j.id = last_step THEN 'waiting' ELSE 'ready' END,
    cancelled_at = CASE WHEN is_over THEN coalesce(j.cancelled_at, now()) END, finished_at = CASE WHEN is_over THEN now() END
FROM (
    SELECT public_state = 'cancelled' AS is_over, (SELECT last_step FROM federation.batches WHERE id = $1)
    FROM federation.job_states WHERE (batch_id, id) = ($1, $2)
) AS found
WHERE (j.batch_id, j.id) = ($1, $2) AND (j.state, j.epoch) IS NOT DISTINCT FROM ('queued', $3)

-- Tells the last step of batch $1 of the batch's changes. One that has not started waits again.
-- Returns one that has, since it needs a successor.
WITH changes AS (
    DELETE FROM federation.batch_changes WHERE batch_id = $1 RETURNING 1
), step AS (
    UPDATE federation.jobs
    SET state = CASE WHEN state IN ('scheduled', 'ready', 'queued') THEN 'waiting' ELSE state END,
        epoch = epoch + (state = 'waiting')::int
    WHERE batch_id = $1 AND id = (SELECT last_step FROM federation.batches WHERE id = $1)
    RETURNING id, state, queue
)
SELECT id, state, queue, body, EXISTS (SELECT FROM changes) AS has_changes
FROM step, LATERAL (SELECT body FROM federation.job_bodies WHERE (batch_id, id) = ($1, step.id) LIMIT 1) AS b

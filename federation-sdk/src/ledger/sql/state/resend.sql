-- Voids the tickets of queue $1 that were sent before $2, or for urgent jobs before $3, and if $4
-- is set, of that batch alone. With an error $5 they count as lost, and loss number $7 is fatal.
WITH lost AS MATERIALIZED (
    SELECT batch_id, id, $5::text IS NOT NULL AND losses + 1 >= $7 AS is_fatal FROM federation.jobs
    WHERE state = 'queued' AND queue = $1 AND batch_id = coalesce($4, batch_id)
      AND coalesce(sent_at, 'epoch') < CASE WHEN is_urgent THEN $3::timestamptz ELSE $2::timestamptz END
    FOR NO KEY UPDATE SKIP LOCKED
), voided AS (
    UPDATE federation.jobs j
    SET state = CASE WHEN is_fatal THEN 'dead' ELSE 'ready' END, losses = losses + ($5 IS NOT NULL)::int,
        epoch = epoch + 1, needs_copy = is_fatal, finished_at = CASE WHEN is_fatal THEN now() END,
        reason = CASE WHEN is_fatal THEN 'lost' END, cause = CASE WHEN is_fatal THEN $6 END,
        error = CASE WHEN is_fatal THEN $5 ELSE error END
    FROM lost WHERE (j.batch_id, j.id) = (lost.batch_id, lost.id)
), noted AS (
    INSERT INTO federation.events (batch_id, id, what, error)
    SELECT batch_id, id, CASE WHEN is_fatal THEN 'dead' ELSE 'resent' END, CASE WHEN is_fatal THEN $5 END FROM lost
)
SELECT count(*) FROM lost

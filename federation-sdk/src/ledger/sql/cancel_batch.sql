-- Cancels batch $1 and returns true, unless it has ended.
UPDATE federation.batches SET cancelled_at = coalesce(cancelled_at, now()), paused = NULL
WHERE id = $1 AND (cancelled_at IS NOT NULL OR federation.has_pending(id) OR EXISTS (SELECT FROM federation.batch_changes WHERE batch_id = $1 AND last_step IS NOT NULL))
 RETURNING true

-- Marks the next pending rows of the cancelled batch $1. Returns whether there were any.
WITH sent AS (
    SELECT id FROM federation.jobs WHERE batch_id = $1 AND state IN ('queued', 'running') AND cancelled_at IS NULL
    LIMIT 1000 FOR UPDATE SKIP LOCKED
), not_due AS (
    SELECT id FROM federation.jobs WHERE batch_id = $1 AND state IN ('scheduled', 'waiting')
    ORDER BY state LIMIT 1000 FOR UPDATE SKIP LOCKED
), ready AS (
    SELECT id FROM federation.jobs WHERE batch_id = $1 AND state = 'ready'
    ORDER BY queue, is_urgent DESC, seq LIMIT 1000 FOR UPDATE SKIP LOCKED
)
SELECT count(federation.mark_cancelled($1, id)) > 0 FROM (TABLE sent UNION ALL TABLE not_due UNION ALL TABLE ready) AS next

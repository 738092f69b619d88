-- Ends the hand-offs of queue $1 that a relay left open: it was killed, so it may not have sent them.
-- A row with no `sent_at` was confirmed by the broker under schema 5.
UPDATE federation.jobs
SET state = CASE WHEN sent_at IS NULL THEN 'sent' ELSE 'ready' END, finished_at = CASE WHEN sent_at IS NULL THEN now() END
WHERE batch_id = 0 AND id = ANY(ARRAY(
    SELECT id FROM federation.jobs
    WHERE (batch_id, queue) = (0, $1) AND state = 'queued' AND coalesce(sent_at, 'epoch') < now() - interval '45 s'
      AND join_id IS NULL AND join_rule IS NULL
    FOR NO KEY UPDATE SKIP LOCKED
))

-- Ends the streak of queue $2 in batch $1. With $3 a success has ended it. If the stage was failing, its
-- jobs may simply need a second attempt, so the next streak must be longer.
UPDATE federation.streaks
SET failures = 0, try_at = now(), patience = CASE WHEN $3 AND failures >= patience THEN least(4 * patience, 640) ELSE patience END
WHERE (batch_id, queue) = ($1, $2) AND failures > 0

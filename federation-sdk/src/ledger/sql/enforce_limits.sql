-- Pauses batch $1 if it is at a limit, and then returns the reason.
UPDATE federation.batches SET paused = CASE WHEN cost >= budget THEN 'budget' ELSE 'max_dead' END
WHERE id = $1 AND paused IS NULL AND cancelled_at IS NULL AND (cost >= budget OR max_dead IS NOT NULL
    AND max_dead <= (SELECT count(*) FROM federation.jobs WHERE batch_id = $1 AND state = 'dead' AND cancelled_at IS NULL))
RETURNING paused

-- Stores the total $4 that run $3 of job $2 has cost outside its steps, and pauses batch $1 at its
-- budget. Storing a total again adds nothing. The batch is locked first, as `forget` does, so that
-- the two cannot deadlock.
WITH b AS (
    SELECT id FROM federation.batches WHERE id = $1 FOR KEY SHARE
), stored AS (
    INSERT INTO federation.job_costs AS known (batch_id, id, entry, amount, increase, queue, is_wasted, ended_at)
    SELECT id, $2, $3, $4::text::numeric, $4::text::numeric, $5, $6, now() FROM b
    ON CONFLICT (batch_id, id, entry) DO UPDATE
    SET amount = excluded.amount, increase = excluded.amount - known.amount, is_wasted = $6 OR known.is_wasted, ended_at = now()
    WHERE excluded.amount >= known.amount
    RETURNING increase
)
UPDATE federation.batches
SET cost = cost + increase, paused = federation.pause_at_budget(paused, cost + increase >= budget)
FROM stored WHERE id = $1 AND id <> 0 AND increase > 0

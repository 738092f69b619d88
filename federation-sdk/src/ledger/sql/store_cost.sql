-- Stores the total $4 of run $3 of job $2, and pauses batch $1 at its budget. Storing a total again
-- adds nothing. The batch is locked first, as `forget` does, so that the two cannot deadlock.
WITH b AS (
    SELECT id FROM federation.batches WHERE id = $1 FOR KEY SHARE
), stored AS (
    INSERT INTO federation.job_costs AS known (batch_id, id, run, amount, increase)
    SELECT id, $2, $3, $4::numeric, $4::numeric FROM b
    ON CONFLICT (batch_id, id, run) DO UPDATE
    SET amount = excluded.amount, increase = excluded.amount - known.amount WHERE excluded.amount > known.amount
    RETURNING increase
)
UPDATE federation.batches
SET cost = cost + increase, paused = coalesce(paused, CASE WHEN cost + increase >= budget THEN 'budget' END)
FROM stored WHERE id = $1 AND id <> 0

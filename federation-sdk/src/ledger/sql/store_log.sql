-- Stores the log of run $3 of job $2 in batch $1. The job keeps its first log, and its last 19.
WITH dropped AS (
    DELETE FROM federation.logs WHERE (batch_id, id) = ($1, $2) AND run = ANY((ARRAY(
        SELECT run FROM federation.logs WHERE (batch_id, id) = ($1, $2) AND run <> $3 ORDER BY ended_at
    ))[2:(SELECT count(*)::int - 18 FROM federation.logs WHERE (batch_id, id) = ($1, $2) AND run <> $3)])
)
INSERT INTO federation.logs (batch_id, id, run, attempt, outcome, output)
SELECT batch_id, id, $3, attempt, $4, $5 FROM federation.jobs
WHERE (batch_id, id) = ($1, $2) AND ($1 = 0 OR EXISTS (SELECT FROM federation.batches WHERE id = $1 FOR KEY SHARE))
ON CONFLICT DO NOTHING

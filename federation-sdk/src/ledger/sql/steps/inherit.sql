-- Gives job $2 of batch $1 the value that step $3 had in the batch that it reruns: the same job's, or else
-- any in queue $4.
INSERT INTO federation.steps AS known (batch_id, id, digest, queue, name, value, reuses)
SELECT $1, $2, $3, $4, name, value, 1 FROM (
    SELECT name, value FROM federation.inherited_steps WHERE (batch_id, id, digest) = ($1, $2, $3)
    UNION ALL
    SELECT name, value FROM federation.inherited_steps WHERE (batch_id, digest, queue) = ($1, $3, $4)
    LIMIT 1
) AS inherited WHERE EXISTS (SELECT FROM federation.batches WHERE id = $1 FOR KEY SHARE)
ON CONFLICT (batch_id, id, digest) DO UPDATE SET reuses = known.reuses + 1 RETURNING value

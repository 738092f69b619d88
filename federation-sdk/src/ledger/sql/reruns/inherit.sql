-- Lets batch $1 reuse the steps of batch $2, and those that it has inherited, for the jobs after $3 and up to $4.
INSERT INTO federation.inherited_steps
SELECT $1, id, digest, queue, name, value FROM federation.steps WHERE batch_id = $2 AND id > $3 AND id <= $4
UNION ALL
SELECT $1, id, digest, queue, name, value FROM federation.inherited_steps WHERE batch_id = $2 AND id > $3 AND id <= $4
ON CONFLICT DO NOTHING

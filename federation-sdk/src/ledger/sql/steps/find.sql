-- The value of step $3 of job $2 in batch $1, which then counts as reused $4 more times.
UPDATE federation.steps SET reuses = reuses + $4
WHERE (batch_id, id, digest) = ($1, $2, $3) AND set_config('synchronous_commit', 'off', true) IS NOT NULL
RETURNING value

-- Adds $3 failures, the last of them of job $4, to the streak of queue $2 in batch $1.
INSERT INTO federation.streaks AS s (batch_id, queue, failures, job)
SELECT id, $2, $3::float8::numeric, $4 FROM federation.batches WHERE id = $1 AND set_config('synchronous_commit', 'off', true) IS NOT NULL
ON CONFLICT (batch_id, queue) DO UPDATE
SET failures = s.failures + excluded.failures, job = $4, failed_at = now(), began_at = CASE WHEN s.failures = 0 THEN now() ELSE s.began_at END

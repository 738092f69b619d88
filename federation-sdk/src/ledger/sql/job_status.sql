-- Job $1, in the batch named $2 or in any.
SELECT id, queue, state, key, batch, parent_id, result::text, progress::text, error, runs, cost::float8,
       created_at, run_at, finished_at, last_steps, blocked_by
FROM federation.job_status WHERE id = $1 AND ($2::text IS NULL OR batch = $2) ORDER BY created_at

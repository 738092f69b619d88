SELECT id, queue, state, key, batch, parent_id, result::text, progress::text, error, runs, cost::float8,
       created_at, run_at, finished_at, last_steps, blocked_by
FROM federation.job_status WHERE queue = $1 AND key = $2 ORDER BY created_at

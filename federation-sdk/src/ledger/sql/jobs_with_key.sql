SELECT id FROM federation.job_keys WHERE key = $1 AND queue = coalesce($2, queue) ORDER BY queue

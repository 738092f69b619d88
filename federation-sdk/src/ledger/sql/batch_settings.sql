SELECT id, created_at, paused, cancelled_at IS NOT NULL AS is_cancelled, cost::float8, budget::float8, max_dead
FROM federation.batches WHERE name = $1
